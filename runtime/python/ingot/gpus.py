"""Asks the NVIDIA driver what the machine has, which starts no context, and for memory."""

from __future__ import annotations

import ctypes
import functools
import weakref
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from typing import Any, NamedTuple

from ingot.errors import MachineError
from ingot.library import SETUP

MULTIPROCESSOR_COUNT, CAPABILITY_MAJOR, CAPABILITY_MINOR = 16, 75, 76
OLDEST_ARCHITECTURE = 75


class Gpu(NamedTuple):
    architecture: int
    multiprocessors: int


@functools.cache
def find_gpu(number: int) -> Gpu | None:
    """None if there is no such GPU, or it is too old."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    device = c_int()
    if driver.cuInit(0) != 0 or driver.cuDeviceGet(byref(device), number) != 0:
        return None

    def attribute(key: int) -> int:
        value = c_int()
        driver.cuDeviceGetAttribute(byref(value), key, device)
        return value.value

    architecture = 10 * attribute(CAPABILITY_MAJOR) + attribute(CAPABILITY_MINOR)
    gpu = Gpu(architecture, attribute(MULTIPROCESSOR_COUNT))
    return gpu if architecture >= OLDEST_ARCHITECTURE else None


def target_for(number: int) -> str:
    """The --target for that GPU. The compiler's own search looks at the first."""
    gpu, first = find_gpu(number), find_gpu(0)
    if gpu is not None and gpu != first:
        return f"sm_{gpu.architecture}"
    return "cpu" if first is None else "auto"


@functools.cache
def primary_context(number: int) -> tuple[Any, c_void_p]:
    if find_gpu(number) is None:
        raise MachineError(f"there is no GPU {number} that Ingot can use")
    driver, device, context = ctypes.CDLL("libcuda.so.1"), c_int(), c_void_p()
    driver.cuDeviceGet(byref(device), number)
    if status := driver.cuDevicePrimaryCtxRetain(byref(context), device):
        raise MachineError(f"CUDA failed with status {status} while starting on GPU {number}")
    return driver, context


def call_driver(number: int, function: str, *arguments: Any) -> None:
    driver, context = primary_context(number)
    driver.cuCtxPushCurrent_v2(context)
    status = getattr(driver, function)(*arguments)
    driver.cuCtxPopCurrent_v2(byref(c_void_p()))
    if status != 0:
        raise MachineError(f"CUDA's {function} failed with status {status} on GPU {number}")


def copy_with_gpu(number: int, to: int, source: int, size: int) -> None:
    """Between the GPU and the host, either way. Runs on the default stream come after it."""
    call_driver(number, "cuMemcpy", c_uint64(to), c_uint64(source), c_size_t(size))


def free(number: int, address: int) -> None:
    with SETUP:
        call_driver(number, "cuMemFree_v2", c_uint64(address))


class GpuMemory:
    def __init__(self, number: int, size: int) -> None:
        address = c_uint64()
        with SETUP:
            call_driver(number, "cuMemAlloc_v2", byref(address), c_size_t(max(size, 1)))
        self.address = address.value
        cleanup: Any = weakref.finalize(self, free, number, self.address)
        cleanup.atexit = False
