"""Times a program while nothing else uses the GPU."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from models.harness.gpu_lock import GpuLock
from models.harness.ingot import execute


def report_of(program: Path, *flags: str) -> dict[str, Any]:
    with GpuLock().hold(exclusive=True):
        report: dict[str, Any] = json.loads(execute("bench", [program, *flags, "--json"], 60))
    return report
