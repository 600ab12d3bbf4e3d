"""Child processes with time limits. Each has a process group, so that its children end with it."""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
RUNNING: set[subprocess.Popen[str]] = set()


class StepFailed(Exception):
    """One step of one workload failed. The message is a single line."""


def start(command: Sequence[str | Path], **options: Any) -> subprocess.Popen[str]:
    try:
        process = subprocess.Popen(
            command, text=True, errors="replace", start_new_session=True, **options
        )
    except OSError as error:
        raise StepFailed(f"cannot run {command[0]}: {error.strerror}") from error
    RUNNING.add(process)
    return process


def stop(process: subprocess.Popen[str]) -> None:
    if process.poll() is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(10)
    RUNNING.discard(process)


@atexit.register
def stop_all() -> None:
    for process in list(RUNNING):
        stop(process)


def telling_line(log: str) -> str:
    lines = [line.strip() for line in log.splitlines() if line.strip()] or ["no message"]
    return next((line for line in lines if "error:" in line.lower()), lines[-1])[:300]


def run(step: str, command: Sequence[str | Path], seconds: float, log: Path | None = None) -> str:
    """The command's standard output. Its standard error is added to the log."""
    process = start(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    try:
        output, errors = process.communicate(timeout=max(seconds, 1))
    except subprocess.TimeoutExpired:
        raise StepFailed(f"{step}: not finished in {seconds:.0f} s") from None
    finally:
        stop(process)
    if log:
        with log.open("a") as file:
            file.write(f"== {step}\n{errors}")
    if process.returncode != 0:
        raise StepFailed(f"{step}: exit {process.returncode}: {telling_line(errors or output)}")
    return output


class Worker:
    """The coordinator's end of `models.scoreboard.worker`."""

    def __init__(self, arguments: Sequence[str | Path], log: Path) -> None:
        self.log = log
        self.lines: queue.Queue[str] = queue.Queue()
        threads = {"OMP_NUM_THREADS": "2", "TORCHINDUCTOR_COMPILE_THREADS": "3"}
        with log.open("w") as file:
            self.process = start(
                [sys.executable, "-m", "models.scoreboard.worker", *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=file,
                cwd=ROOT,
                env=threads | dict(os.environ),
            )
        threading.Thread(target=self.forward_lines, daemon=True).start()

    def forward_lines(self) -> None:
        assert self.process.stdout
        for line in self.process.stdout:
            self.lines.put(line)
        self.lines.put("")

    def receive(self, step: str, seconds: float) -> Any:
        try:
            line = self.lines.get(timeout=max(seconds, 1))
        except queue.Empty:
            self.close()
            raise StepFailed(f"{step}: not finished before the deadline") from None
        if not line:
            raise StepFailed(f"{step}: {telling_line(self.log.read_text(errors='replace'))}")
        return json.loads(line)

    def proceed(self) -> None:
        assert self.process.stdin
        print(file=self.process.stdin, flush=True)

    def close(self) -> None:
        stop(self.process)
