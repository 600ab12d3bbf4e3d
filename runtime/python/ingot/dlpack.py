"""Reads where a tensor is from its DLPack capsule."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from typing import Any

from ingot.errors import InputError
from ingot.library import Shape, c_struct

# DLDeviceType: memory of a GPU, and managed memory. A run reads the host's through numpy.
ON_GPU = (2, 13)
LEGACY_DEFAULT_STREAM = 1
TYPE_CODES = {0: "int", 1: "uint", 2: "float", 4: "bfloat"}
OTHER_CODES = {
    6: "bool",
    10: "float8e4m3fn",
    11: "float8e4m3fnuz",
    12: "float8e5m2",
    13: "float8e5m2fnuz",
    14: "float8e8m0",
}
DLTensor = c_struct(
    data=c_void_p,
    device_type=c_int32,
    device_id=c_int32,
    ndim=c_int32,
    code=c_uint8,
    bits=c_uint8,
    lanes=c_uint16,
    shape=POINTER(c_int64),
    strides=POINTER(c_int64),
    byte_offset=c_uint64,
)
capsule_pointer = ctypes.PYFUNCTYPE(POINTER(DLTensor), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def read_capsule(capsule: Any) -> tuple[int, str, Shape]:
    """The address, type and shape. The capsule stays unused, and so keeps the memory alive."""
    tensor = capsule_pointer(capsule, b"dltensor").contents
    shape = tuple(tensor.shape[: tensor.ndim])
    dense = 1
    for axis in reversed(range(tensor.ndim if tensor.strides and 0 not in shape else 0)):
        if shape[axis] > 1 and tensor.strides[axis] != dense:
            raise InputError("a tensor that comes by DLPack from a GPU must be dense and row-major")
        dense *= shape[axis]
    kind = TYPE_CODES.get(tensor.code, f"DLPack type {tensor.code} of ")
    dtype = OTHER_CODES.get(tensor.code, f"{kind}{tensor.bits}")
    lanes = f"x{tensor.lanes}" if tensor.lanes != 1 else ""
    return (tensor.data or 0) + tensor.byte_offset, dtype + lanes, shape
