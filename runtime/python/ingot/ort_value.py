"""ONNX Runtime's OrtValue: a dense tensor on the host or on a GPU, with no framework."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ingot.errors import InputError
from ingot.gpus import GpuMemory, copy_with_gpu
from ingot.library import Tensor
from ingot.program import NodeArg
from ingot.tensors import NARROW_INTEGERS, NUMPY, Operand, name_of, numpy_type

# By their numbers in ONNX's TensorProto.
ELEMENT_TYPES = {
    **dict(enumerate(("float32", "uint8", "int8", "uint16", "int16", "int32", "int64"), 1)),
    **dict(enumerate(("bool", "float16", "float64", "uint32", "uint64"), 9)),
    **dict(enumerate(("bfloat16", "float8e4m3fn", "float8e4m3fnuz", "float8e5m2"), 16)),
}


def dtype_named(element_type: Any) -> str:
    """From a type of numpy's, or ONNX's number for one."""
    if not isinstance(element_type, int):
        return name_of(np.dtype(element_type))
    if element_type not in ELEMENT_TYPES:
        raise InputError(f"the element type {element_type} is not supported; give numpy's type")
    return ELEMENT_TYPES[element_type]


def gpu_named(device_type: str, device_id: int) -> int | None:
    if device_type not in ("cpu", "cuda"):
        raise InputError(f"the device type must be 'cpu' or 'cuda', not '{device_type}'")
    return device_id if device_type == "cuda" else None


class OrtValue:
    """Made by its static methods, or by a run. Any input may be one."""

    def __init__(self, operand: Operand) -> None:
        self.operand = operand

    @staticmethod
    def empty(dtype: str, shape: Sequence[int], gpu: int | None) -> OrtValue:
        if gpu is None:
            array, address = NUMPY.empty(Tensor("", dtype, tuple(shape)), None)
            return OrtValue(Operand(array, address, dtype, array.shape, None, NUMPY))
        item = numpy_type(NARROW_INTEGERS.get(dtype, dtype)).itemsize
        memory = GpuMemory(gpu, math.prod(shape) * item)
        return OrtValue(Operand(memory, memory.address, dtype, tuple(shape), gpu, NUMPY))

    @staticmethod
    def ortvalue_from_numpy(
        numpy_obj: NDArray[Any], device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        """On the CPU it shares the memory of a dense array."""
        value = OrtValue(NUMPY.operand(numpy_obj))
        if (gpu := gpu_named(device_type, device_id)) is not None:
            value = OrtValue.empty(value.operand.dtype, value.operand.shape, gpu)
            value.update_inplace(numpy_obj)
        return value

    @staticmethod
    def ortvalue_from_shape_and_type(
        shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        """Its values are arbitrary."""
        return OrtValue.empty(dtype_named(element_type), shape, gpu_named(device_type, device_id))

    def update_inplace(self, data: NDArray[Any]) -> None:
        """Copies in an array of the same type and shape."""
        own, given = self.operand, NUMPY.operand(data)
        if (given.dtype, given.shape) != (own.dtype, own.shape):
            raise InputError(
                f"it holds {own.dtype} {list(own.shape)}, not {given.dtype} {list(given.shape)}"
            )
        self._copy(own.address, given.address, given.owner.nbytes)

    def numpy(self) -> NDArray[Any]:
        """A copy, on the host."""
        array, address = NUMPY.empty(Tensor("", self.operand.dtype, self.operand.shape), None)
        self._copy(address, self.operand.address, array.nbytes)
        return np.asarray(NUMPY.finished(array, self.operand.dtype))

    def _copy(self, to: int, source: int, size: int) -> None:
        if self.operand.gpu is None:
            ctypes.memmove(to, source, size)
        elif size > 0:
            copy_with_gpu(self.operand.gpu, to, source, size)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.numpy(), dtype)

    def __ingot_operand__(self) -> Operand:
        return self.operand._replace(owner=self)

    def shape(self) -> list[int]:
        """The size of each axis."""
        return list(self.operand.shape)

    def data_type(self) -> str:
        """Such as "tensor(float)"."""
        return NodeArg.of("", self.operand.dtype, []).type

    def device_name(self) -> str:
        """The device's type: cpu or cuda."""
        return "cpu" if self.operand.gpu is None else "cuda"

    def data_ptr(self) -> int:
        """The address of its first element."""
        return self.operand.address

    def is_tensor(self) -> bool:
        """It is never a sequence or a map."""
        return True

    has_value = is_tensor
