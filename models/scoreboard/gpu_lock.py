"""Keeps other processes' work off the GPU while an autotuner measures."""

from __future__ import annotations

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class GpuLock:
    """A readers-writer lock between processes. Entering it again inside it does nothing."""

    def __init__(self, work: Path) -> None:
        self.path = work / "gpu.lock"
        self.held = False

    @contextmanager
    def hold(self, *, exclusive: bool) -> Iterator[None]:
        if self.held:
            yield
            return
        with self.path.open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
            self.held = True
            try:
                yield
            finally:
                self.held = False
