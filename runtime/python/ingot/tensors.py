"""Finds the memory of a caller's tensors, and makes outputs of the same framework."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ingot import dlpack
from ingot.errors import InputError
from ingot.library import Shape, Tensor

# Ingot's names, and those of ml_dtypes and PyTorch.
MINIFLOATS = {
    "float8e4m3fn": "float8_e4m3fn",
    "float8e4m3fnuz": "float8_e4m3fnuz",
    "float8e5m2": "float8_e5m2",
    "float8e5m2fnuz": "float8_e5m2fnuz",
    "float8e8m0": "float8_e8m0fnu",
    "float4e2m1": "float4_e2m1fn",
}
# A compiled model holds these as ordinary bytes.
NARROW_INTEGERS = {"int4": "int8", "int2": "int8", "uint4": "uint8", "uint2": "uint8"}


@functools.cache
def name_of(dtype: Any) -> str:
    name = str(dtype).removeprefix("torch.")
    return next((ours for ours, theirs in MINIFLOATS.items() if theirs == name), name)


@functools.cache
def numpy_type(name: str) -> np.dtype[Any]:
    if hasattr(np, name):
        return np.dtype(name)
    import ml_dtypes

    return np.dtype(getattr(ml_dtypes, MINIFLOATS.get(name, name)))


class Operand(NamedTuple):
    """A dense, row-major tensor."""

    owner: Any  # Keeps the memory alive.
    address: int
    dtype: str
    shape: Shape
    gpu: int | None
    framework: Numpy


class Numpy:
    """Also takes the outputs for frameworks that come by DLPack alone."""

    def operand(self, value: Any) -> Operand:
        array = np.asarray(value, value.dtype.newbyteorder("="), order="C")
        dtype = name_of(array.dtype)
        if dtype in NARROW_INTEGERS:
            array = array.astype(NARROW_INTEGERS[dtype])
        return Operand(array, array.ctypes.data, dtype, array.shape, None, self)

    def empty(self, room: Tensor, gpu: int | None) -> tuple[Any, int]:
        """A new tensor, and its address."""
        array = np.empty(room.shape, numpy_type(NARROW_INTEGERS.get(room.dtype, room.dtype)))
        return array, array.ctypes.data

    def finished(self, output: Any, dtype: str) -> Any:
        return output.astype(numpy_type(dtype)) if dtype in NARROW_INTEGERS else output

    def stream(self, gpu: int) -> int:
        """The caller's present CUDA stream."""
        return 0


class Torch(Numpy):
    def operand(self, value: Any) -> Operand:
        if not (value.is_cuda or value.is_cpu) or value.layout != sys.modules["torch"].strided:
            raise InputError("a PyTorch tensor must be dense, and on the CPU or an NVIDIA GPU")
        dense = value.resolve_neg().contiguous()
        gpu = dense.get_device() if dense.is_cuda else None
        return Operand(dense, dense.data_ptr(), name_of(dense.dtype), tuple(dense.shape), gpu, self)

    def dtype(self, room: Tensor) -> Any:
        torch = sys.modules["torch"]
        name = MINIFLOATS.get(room.dtype) or NARROW_INTEGERS.get(room.dtype, room.dtype)
        return getattr(torch, name, torch.uint8)

    def empty(self, room: Tensor, gpu: int | None) -> tuple[Any, int]:
        device = "cpu" if gpu is None else gpu
        tensor = sys.modules["torch"].empty(room.shape, dtype=self.dtype(room), device=device)
        return tensor, tensor.data_ptr()

    def finished(self, output: Any, dtype: str) -> Any:
        return output

    def stream(self, gpu: int) -> int:
        return int(sys.modules["torch"]._C._cuda_getCurrentRawStream(gpu))


class Cupy(Numpy):
    def operand(self, value: Any) -> Operand:
        with value.device:
            dense = value if value.flags.c_contiguous else value.copy(order="C")
        return Operand(
            dense, dense.data.ptr, name_of(dense.dtype), dense.shape, dense.device.id, self
        )

    def empty(self, room: Tensor, gpu: int | None) -> tuple[Any, int]:
        cupy = sys.modules["cupy"]
        with cupy.cuda.Device(gpu):
            array = cupy.empty(room.shape, numpy_type(NARROW_INTEGERS.get(room.dtype, room.dtype)))
        return array, array.data.ptr

    def finished(self, output: Any, dtype: str) -> Any:
        return output

    def stream(self, gpu: int) -> int:
        cupy = sys.modules["cupy"]
        with cupy.cuda.Device(gpu):
            return int(cupy.cuda.get_current_stream().ptr)


NUMPY, TORCH, CUPY = Numpy(), Torch(), Cupy()


def framework_of(value: Any) -> Numpy | None:
    if isinstance(value, np.ndarray | np.generic):
        return NUMPY
    for module, kind, framework in (("torch", "Tensor", TORCH), ("cupy", "ndarray", CUPY)):
        if isinstance(value, getattr(sys.modules.get(module), kind, ())):
            return framework
    return None


def from_lists(value: Any, wanted: Tensor) -> NDArray[Any]:
    """Python's numbers have no width of their own, so they take the input's."""
    try:
        given = np.asarray(value)
        array = given.astype(numpy_type(wanted.dtype))
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"input '{wanted.name}' is not a tensor: {error}") from None
    if given.dtype.kind not in "biuf" or ("float" not in wanted.dtype and (array != given).any()):
        raise InputError(f"input '{wanted.name}' holds values that do not fit in {wanted.dtype}")
    return array


def operand_for(value: Any, wanted: Tensor) -> Operand:
    """Copies only a tensor that is not dense."""
    if framework := framework_of(value):
        operand = framework.operand(value)
    elif hasattr(value, "__ingot_operand__"):
        operand = value.__ingot_operand__()
    elif not hasattr(value, "__dlpack__"):
        operand = NUMPY.operand(from_lists(value, wanted))
    elif (place := value.__dlpack_device__())[0] in dlpack.ON_GPU:
        capsule = value.__dlpack__(stream=dlpack.LEGACY_DEFAULT_STREAM)
        operand = Operand((value, capsule), *dlpack.read_capsule(capsule), place[1], NUMPY)
    else:
        operand = NUMPY.operand(np.from_dlpack(value))
    if operand.dtype != wanted.dtype:
        raise InputError(f"input '{wanted.name}' must be {wanted.dtype}, not {operand.dtype}")
    return operand


def leader(operands: Sequence[Operand]) -> tuple[Numpy, int | None]:
    """The framework and the GPU of the outputs: those of the first input on a GPU, or the first."""
    for operand in operands:
        if operand.gpu is not None:
            return operand.framework, operand.gpu
    return operands[0].framework if operands else NUMPY, None


def to_numpy(value: Any) -> NDArray[Any]:
    framework = framework_of(value)
    if framework is TORCH:
        return np.asarray(value.numpy(force=True))
    return np.asarray(value.get() if framework is CUPY else value)
