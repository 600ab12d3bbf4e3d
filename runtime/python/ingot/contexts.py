"""A library's contexts, each of which is the memory for one run at a time."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import os
import queue
import weakref
from collections.abc import Sequence
from ctypes import POINTER, c_int, c_int64, c_size_t, c_void_p
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ingot.errors import ModelError
from ingot.library import SETUP, CDescription, CShape, Library, Shape, Tensor, tensors


def destroy(library: Library, handle: c_void_p, owner: int) -> None:
    if os.getpid() == owner:  # A forked child has none of the context's threads to wait for.
        with SETUP:
            library.function("destroy", None)(handle)


class Context:
    def __init__(self, library: Library, device: int, threads: int) -> None:
        self._library, self._handle = library, c_void_p()
        with SETUP:
            create = library.function("create")
            library.check(
                create((c_int * 2)(device, threads), ctypes.byref(self._handle)), ModelError
            )
        # Not at exit, when another thread may still be running.
        cleanup: Any = weakref.finalize(self, destroy, library, self._handle, os.getpid())
        cleanup.atexit = False
        self._run, self._enqueue = library.function("run"), library.function("enqueue")
        self._inputs: Any = (c_void_p * len(library.inputs))()
        self._outputs: Any = (c_void_p * len(library.outputs))()
        self._shapes: Sequence[Shape] | None = None
        self._rooms: list[Tensor] = []

    def call(self, name: str, *arguments: Any) -> None:
        self._library.check(self._library.function(name)(self._handle, *arguments))

    def set_shapes(self, shapes: Sequence[Shape]) -> list[Tensor]:
        """Gives the room that each output needs."""
        if shapes != self._shapes:
            self._shapes = None
            given = [CShape(len(shape), (c_int64 * len(shape))(*shape)) for shape in shapes]
            chosen = POINTER(CDescription)()
            self.call("set_shapes", (CShape * len(given))(*given), ctypes.byref(chosen))
            self._shapes = shapes
            self._rooms = tensors(chosen.contents.outputs, chosen.contents.output_count)
        return self._rooms

    def start(self, inputs: list[int], outputs: list[int], stream: int | None) -> None:
        """Queues a run on a CUDA stream or, with none, does it and waits."""
        self._inputs[:], self._outputs[:] = inputs, outputs
        if stream is None:
            status = self._run(self._handle, self._inputs, self._outputs)
        else:
            status = self._enqueue(self._handle, self._inputs, self._outputs, c_void_p(stream))
        self._library.check(status)

    def watch(self, places: NDArray[np.int64], values: NDArray[np.int32]) -> None:
        """Later runs compare the words at these addresses with `values`."""
        with SETUP:
            arrays = (c_void_p(each.ctypes.data) for each in (places, values))
            self.call("watch", *arrays, c_size_t(len(places)))
        self._confirm, self._changed = self._library.function("confirm"), (c_int * 1)()

    def confirm(self) -> bool:
        """Waits until the last run can no longer fail. False if a watched word has changed."""
        status = self._confirm(self._handle, self._changed)
        if self._changed[0]:
            return False
        self._library.check(status)
        return True

    def output_shape(self, index: int) -> Shape:
        sizes = (c_int64 * len(self._rooms[index].shape))()
        self.call("output_shape", c_size_t(index), sizes)
        return tuple(sizes)


class ContextPool:
    """Makes a context only when all the others are in use, and at most `most`."""

    def __init__(self, library: Library, device: int, threads: int, most: int) -> None:
        self._settings = library, device, threads
        self._idle: list[Context] = []
        self._seeds = itertools.count()
        self._turns: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(most):
            self._turns.put(None)

    def lend(self) -> Loan:
        """Waits for a turn."""
        self._turns.get()
        try:
            with contextlib.suppress(IndexError):
                return Loan(self, self._idle.pop())
            context = Context(*self._settings)
            if seed := next(self._seeds):  # Or threads would draw each other's random numbers.
                with contextlib.suppress(AttributeError):  # An older library cannot.
                    context.call("seed", ctypes.c_uint64(seed))
            return Loan(self, context)
        except BaseException:
            self._turns.put(None)
            raise

    def withdraw(self) -> Context:
        """A context that is the caller's for good."""
        context = self.lend().context
        self._turns.put(None)
        return context

    def take_back(self, context: Context) -> None:
        self._idle.append(context)
        self._turns.put(None)

    def clear(self) -> None:
        self._idle.clear()


class Loan(NamedTuple):
    pool: ContextPool
    context: Context

    def __enter__(self) -> Context:
        return self.context

    def __exit__(self, *_: object) -> None:
        self.pool.take_back(self.context)
