"""Runs a library made by `ingot compile --lib`, through ctypes and numpy alone.

With the `ingot` package, use `ingot.load` instead: it takes a renamed or recompiled library too.

python ingot_model.py ./libdigits.so input_0.npy
"""

from __future__ import annotations

import ctypes
import math
import re
import sys
from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Tensor(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("dtype", c_char_p),
        ("rank", c_size_t),
        ("shape", POINTER(c_int64)),
        ("bytes", c_size_t),
    )

    def numpy_type(self) -> np.dtype[Any]:
        """A float type that numpy lacks is given as its bits, and a narrow integer as a byte."""
        name = re.sub(r"^float[48]e.*", "uint8", self.dtype.decode().replace("bfloat16", "uint16"))
        return np.dtype(re.sub(r"int[24]$", "int8", name))

    def empty(self) -> NDArray[Any]:
        return np.empty(self.shape[: self.rank], self.numpy_type())


class Description(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("hash", c_char_p),
        ("target", c_char_p),
        ("precision", c_char_p),
        ("input_count", c_size_t),
        ("inputs", POINTER(Tensor)),
        ("output_count", c_size_t),
        ("outputs", POINTER(Tensor)),
        ("weight_bytes", c_size_t),
        ("arena_bytes", c_size_t),
    )


class Offer(ctypes.Structure):
    _fields_ = (
        ("variant_count", c_size_t),
        ("variants", POINTER(Description)),
        ("any_size", c_char_p),
        ("any_size_axes", POINTER(c_int)),
        ("state_count", c_size_t),
        ("states", POINTER(Tensor)),
    )


class Shape(ctypes.Structure):
    _fields_ = (("rank", c_size_t), ("sizes", POINTER(c_int64)))


def pointers(addresses: Sequence[int | None]) -> ctypes.Array[c_void_p]:
    return (c_void_p * len(addresses))(*addresses)


class Model:
    """One context. Make one for each thread: they share the weights, and runs release the GIL."""

    def __init__(self, path: str | Path, device: int = 0, threads: int = 0) -> None:
        self._library = ctypes.CDLL(str(Path(path).absolute()))
        self._prefix = re.sub(r"\W", "_", Path(path).stem.removeprefix("lib"))
        self.offer = self._function("offer", POINTER(Offer))().contents
        description = self.offer.variants[0]
        self.inputs: list[Tensor] = description.inputs[: description.input_count]
        self.outputs: list[Tensor] = description.outputs[: description.output_count]
        self.context = c_void_p()
        self.call("create", (c_int * 2)(device, threads), ctypes.byref(self.context))

    def _function(self, name: str, result: Any) -> Any:
        function = getattr(self._library, f"{self._prefix}_{name}")
        function.restype = result
        return function

    def call(self, name: str, *arguments: Any) -> None:
        """Calls a function of the interface that returns a status."""
        if self._function(name, c_int)(*arguments) != 0:
            raise RuntimeError(self._function("last_error", c_char_p)().decode(errors="replace"))

    def run(self, *inputs: NDArray[Any]) -> list[NDArray[Any]]:
        """The inputs' shapes choose the variant."""
        arrays = [np.asarray(given, order="C") for given in inputs]
        for tensor, array in zip(self.inputs, arrays, strict=True):
            if array.dtype != tensor.numpy_type():
                raise ValueError(f"{tensor.name.decode()} must be {tensor.numpy_type()}")
        shapes = [Shape(array.ndim, (c_int64 * array.ndim)(*array.shape)) for array in arrays]
        chosen = POINTER(Description)()
        self.call("set_shapes", self.context, (Shape * len(shapes))(*shapes), ctypes.byref(chosen))
        outputs = [tensor.empty() for tensor in chosen.contents.outputs[: len(self.outputs)]]
        addresses = [pointers([each.ctypes.data for each in side]) for side in (arrays, outputs)]
        self.call("run", self.context, *addresses)
        return [self._trimmed(index, output) for index, output in enumerate(outputs)]

    def _trimmed(self, index: int, output: NDArray[Any]) -> NDArray[Any]:
        """An output whose size depends on data may fill only the front of its room."""
        sizes = (c_int64 * output.ndim)()
        self.call("output_shape", self.context, c_size_t(index), sizes)
        return output.ravel()[: math.prod(sizes)].reshape(tuple(sizes))

    def seed(self, seed: int) -> None:
        self.call("seed", self.context, ctypes.c_uint64(seed))

    def reset(self) -> None:
        self.call("reset", self.context)

    def state(self, index: int) -> NDArray[Any]:
        values: NDArray[Any] = self.offer.states[: self.offer.state_count][index].empty()
        self.call("get_state", self.context, c_size_t(index), c_void_p(values.ctypes.data))
        return values

    def set_state(self, index: int, given: NDArray[Any]) -> None:
        values = self.offer.states[: self.offer.state_count][index].empty()
        np.copyto(values, given, casting="no")
        self.call("set_state", self.context, c_size_t(index), c_void_p(values.ctypes.data))

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *_: object) -> None:
        self._function("destroy", None)(self.context)
        self.context = c_void_p()


if __name__ == "__main__":
    with Model(sys.argv[1]) as model:
        results = model.run(*map(np.load, sys.argv[2:]))
        for output, result in zip(model.outputs, results, strict=True):
            print(f"{output.name.decode()}: {result.shape}, largest at {result.argmax()}")
