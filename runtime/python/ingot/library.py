"""The C interface of a library that `ingot compile --lib` made, through ctypes."""

from __future__ import annotations

import ctypes
import mmap
import os
import re
import shutil
import struct
import threading
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, NamedTuple

from ingot.errors import IngotError, InputError, MachineError, ModelError

Shape = tuple[int, ...]
BAD_INPUT = 2
# Making or freeing a context would spoil a CUDA graph that another thread is capturing.
SETUP = threading.RLock()


class Tensor(NamedTuple):
    name: str
    dtype: str
    shape: Shape


def c_struct(**fields: Any) -> Any:
    return type("Struct", (ctypes.Structure,), {"_fields_": list(fields.items())})


# As in runtime/library/api.h.
CTensor = c_struct(
    name=c_char_p, dtype=c_char_p, rank=c_size_t, shape=POINTER(c_int64), bytes=c_size_t
)
CShape = c_struct(rank=c_size_t, sizes=POINTER(c_int64))
CDescription = c_struct(
    **dict.fromkeys(("name", "hash", "target", "precision"), c_char_p),
    input_count=c_size_t,
    inputs=POINTER(CTensor),
    output_count=c_size_t,
    outputs=POINTER(CTensor),
    weight_bytes=c_size_t,
    arena_bytes=c_size_t,
)
COffer = c_struct(
    variant_count=c_size_t,
    variants=POINTER(CDescription),
    any_size=c_char_p,
    any_size_axes=POINTER(c_int),
    state_count=c_size_t,
    states=POINTER(CTensor),
)
CRange = c_struct(
    name=c_char_p,
    **dict.fromkeys(("low", "high", "step"), c_int64),
    listed_count=c_size_t,
    listed=POINTER(c_int64),
)
CRanges = c_struct(count=c_size_t, ranges=POINTER(CRange), input_axes=POINTER(POINTER(c_int)))


def text(raw: bytes) -> str:
    return raw.decode(errors="replace")


def tensors(array: Any, count: int) -> list[Tensor]:
    return [Tensor(text(t.name), text(t.dtype), tuple(t.shape[: t.rank])) for t in array[:count]]


def memory_file() -> int:
    """From the C library, since a Python built for old systems, as conda's is, lacks the call."""
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"ingot-library", 0)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    os.set_inheritable(descriptor, False)
    return descriptor


def find_prefix(file: BinaryIO, path: Path) -> str:
    """What the library's functions start with. Loading a truncated one could end the process."""
    header = file.read(64)
    if len(header) == 64 and header.startswith(b"\x7fELF"):
        start, size, count = struct.unpack_from("<Q10xHH", header, 40)  # Of the section table.
        with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as whole:
            if len(whole) < start + size * count:
                raise ModelError(f"{path} is truncated; copy it again")
            if found := re.search(rb"\0(\w+)_set_shapes\0", whole[: 1 << 20]):
                return text(found[1])
    raise ModelError(f"{path} is not a shared library from `ingot compile --lib`")


class Library:
    """Stays loaded until the process ends."""

    _loaded: ClassVar[dict[tuple[int, ...], Library]] = {}

    @classmethod
    def open(cls, path: Path, copy: bool) -> Library:
        """`copy` is for a file that may later be overwritten in place."""
        try:
            with SETUP, path.open("rb") as file:
                status = os.fstat(file.fileno())
                stamp = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)
                if stamp not in cls._loaded:
                    cls._loaded[stamp] = cls(file, path, copy)
                return cls._loaded[stamp]
        except OSError as error:
            raise ModelError(f"cannot load {path}: {error.strerror or error}") from None

    def __init__(self, file: BinaryIO, path: Path, copy: bool) -> None:
        self._prefix = find_prefix(file, path)
        # The loader gives back what it once loaded under a name, so each file gets a name of its
        # own: that of a descriptor, which stays open.
        descriptor = memory_file() if copy else os.dup(file.fileno())
        if copy:
            file.seek(0)
            with open(descriptor, "wb", closefd=False) as private:
                shutil.copyfileobj(file, private)
        self._handle = ctypes.CDLL(f"/proc/self/fd/{descriptor}")
        self.last_error = self.function("last_error", c_char_p)
        offer = self.function("offer", POINTER(COffer))().contents
        variants = offer.variants[: offer.variant_count]
        self.target = text(variants[0].target)
        self.variants = [
            (tensors(each.inputs, each.input_count), tensors(each.outputs, each.output_count))
            for each in variants
        ]
        self.inputs, self.outputs = self.variants[0]
        self.states = tensors(offer.states, offer.state_count)
        self.axis_names = self._axis_names(offer)

    def _axis_names(self, offer: Any) -> dict[tuple[int, int], str]:
        """The dimension of each input's axis that takes a range of sizes, or any size."""
        names = {}
        if offer.any_size:
            axes = enumerate(offer.any_size_axes[: len(self.inputs)])
            names = {(i, axis): text(offer.any_size) for i, axis in axes if axis >= 0}
        if self.has("ranges"):
            found = self.function("ranges", POINTER(CRanges))().contents
            for i, tensor in enumerate(self.inputs if found.count else ()):
                for axis, number in enumerate(found.input_axes[i][: len(tensor.shape)]):
                    if number >= 0:
                        names[i, axis] = text(found.ranges[number].name)
        return names

    def has(self, name: str) -> bool:
        """The first release's libraries lack some functions."""
        return hasattr(self._handle, f"{self._prefix}_{name}")

    def function(self, name: str, result: Any = c_int) -> Any:
        """Calls of it release the GIL."""
        function = getattr(self._handle, f"{self._prefix}_{name}")
        function.restype = result
        return function

    def check(self, status: int, bad_input: type[IngotError] = InputError) -> None:
        if status != 0:
            raise (bad_input if status == BAD_INPUT else MachineError)(text(self.last_error()))

    def verify(self) -> None:
        if not self.has("verify"):
            raise ModelError("this library holds no hash of its weights; compile it again")
        self.check(self.function("verify")(), ModelError)
