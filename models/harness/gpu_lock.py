"""Keeps other processes' work off the GPU while an autotuner measures."""

from __future__ import annotations

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class GpuLock:
    """A readers-writer lock between processes. Entering it again inside it does nothing.

    `ingot compile --tune` locks the same file.
    """

    def __init__(self) -> None:
        self.path = Path(os.environ.get("INGOT_GPU_LOCK") or f"/tmp/ingot-gpu-{os.getuid()}.lock")
        self.held = False

    @contextmanager
    def hold(self, *, exclusive: bool) -> Iterator[None]:
        if self.held:
            yield
            return
        with self.path.open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
            self.held = True
            try:
                yield
            finally:
                self.held = False
