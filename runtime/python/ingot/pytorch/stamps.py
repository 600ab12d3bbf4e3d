"""Reads the addresses and versions of all a call's weights at once.

From Python, each read waits for its own cache miss, and hundreds take longer than a small model.
"""

from __future__ import annotations

import ctypes
import functools
import os
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from ingot import cache

# It is built against the installed PyTorch, whose layouts change from release to release.
SOURCE = """
#include <c10/core/TensorImpl.h>

extern "C" char* PyTuple_GetItem(void* tuple, ssize_t position);  // Python.h may be missing.

extern "C" bool stamp(void* tuple, size_t field, const size_t* positions, size_t count,
                      size_t* stamps) try {
  for (size_t i = 0; i < count; ++i) {
    const c10::TensorImpl* tensor;
    std::memcpy(&tensor, PyTuple_GetItem(tuple, positions[i]) + field, sizeof(tensor));
    const c10::VariableVersion& version = tensor->version_counter();
    stamps[2 * i] = reinterpret_cast<size_t>(tensor->data());
    stamps[2 * i + 1] = version.enabled() ? version.current_version() : 0;
  }
  return true;
} catch (const c10::Error&) {
  return false;
}
"""
BUILD_SECONDS = 120


def build(library: Path) -> None:
    home = Path(torch.__file__).parent
    command = [*shlex.split(os.environ.get("CXX") or "g++"), "-std=c++20", "-O2", "-DNDEBUG"]
    command += [f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"]
    command += ["-shared", "-fPIC", f"-I{home}/include", "-xc++", "-", f"-L{home}/lib", "-lc10"]
    with tempfile.TemporaryDirectory(prefix=".", dir=library.parent) as folder:
        built = Path(folder, library.name)
        subprocess.run(
            [*command, "-o", built],
            input=SOURCE.encode(),
            capture_output=True,
            timeout=BUILD_SECONDS,
            check=True,
        )
        built.replace(library)


def implementation_field() -> int:
    """Where a tensor's Python object points to its TensorImpl."""
    tensor, word = torch.empty(0), ctypes.sizeof(ctypes.c_size_t)
    words = (ctypes.c_size_t * (torch._C.TensorBase.__basicsize__ // word)).from_address(id(tensor))
    return list(words).index(tensor._cdata) * word


@functools.cache
def native_reader() -> Any:
    """None where it cannot be built, as without PyTorch's headers. That costs only time."""
    name = cache.digest(SOURCE, torch.__version__, torch.version.git_version, torch.__file__)
    library = cache.root() / f"{name}.so"
    try:
        field = ctypes.c_size_t(implementation_field())
        if not library.exists():
            build(library)
        stamp = ctypes.PyDLL(str(library)).stamp
    except (OSError, ValueError, subprocess.SubprocessError):
        return None
    stamp.restype = ctypes.c_bool
    return stamp, field


class Stamps:
    """Of the tensors at some positions among a graph's arguments."""

    def __init__(self, positions: Sequence[int]) -> None:
        count = len(positions)
        self._reader = native_reader() if count else None
        self._found = (ctypes.c_size_t * (2 * count))()
        self._rest = (ctypes.c_size_t * count)(*positions), ctypes.c_size_t(count), self._found

    def read(self, arguments: tuple[Any, ...]) -> bytes | None:
        """Equal for calls with the same weights, unchanged. None if that cannot be told."""
        if self._reader is None:
            return None if len(self._found) else b""
        stamp, field = self._reader
        return (
            bytes(self._found) if stamp(ctypes.py_object(arguments), field, *self._rest) else None
        )
