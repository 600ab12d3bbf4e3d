"""Runs the compiler and the programs it makes."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from models.harness.gpu_lock import GpuLock

Word = str | Path
ROOT = Path(__file__).resolve().parents[2]


class CommandFailed(Exception):
    """Prints as one line. `log` has everything that the command wrote."""

    def __init__(self, step: str, status: int | None, log: str) -> None:
        lines = [line.strip() for line in log.splitlines() if line.strip()] or ["no message"]
        errors = [line for line in lines if "error" in line.lower()]
        # A tool's own diagnostic says more than the report that the tool failed.
        line = next((e for e in errors if ": error" in e), errors[0] if errors else lines[-1])
        ending = "timed out" if status is None else f"exit {status}"
        super().__init__(f"{step}: {ending}: {line[:300]}")
        self.status, self.log = status, log


def execute(
    step: str, command: Sequence[Word], seconds: float, env: Mapping[str, str] | None = None
) -> str:
    """The command's standard output. A command that runs too long ends with its children."""
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
        env={**os.environ, **(env or {})},
        start_new_session=True,
    ) as process:
        try:
            output, errors = process.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            raise CommandFailed(step, None, f"after {seconds:.0f} s") from None
        finally:
            if process.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
    if process.returncode != 0:
        raise CommandFailed(step, process.returncode, output + errors)
    return output


def has_gpu() -> bool:
    try:
        return "GPU" in execute("nvidia-smi", ["nvidia-smi", "-L"], 30)
    except (OSError, CommandFailed):
        return False


@dataclass(frozen=True)
class Ingot:
    """The compiler, with the options that every compilation gets."""

    path: Path
    target: str = "cpu"
    flags: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    compile_seconds: float = 600
    run_seconds: float = 60
    bisect_seconds: float = 300

    def with_flags(self, *flags: str) -> Ingot:
        return replace(self, flags=(*self.flags, *flags))

    def with_env(self, **env: str) -> Ingot:
        return replace(self, env={**self.env, **env})

    def for_target(self, target: str) -> Ingot:
        return replace(self, target=target)

    def compile(self, model: Path, program: Path, *options: Word) -> dict[str, Any]:
        """Returns the compiler's summary."""
        command: list[Word] = [self.path, "compile", model, "-o", program, "--json"]
        command += ["--target", self.target, *self.flags, *options]
        summary: dict[str, Any] = json.loads(
            execute("compile", command, self.compile_seconds, self.env)
        )
        return summary

    def emit(self, model: Path, tree: Path, *options: Word) -> dict[str, Any]:
        """Writes the source tree without building it."""
        return self.compile(model, tree.parent / "program", "--emit", tree, "--no-build", *options)

    def run(self, program: Path, *options: Word) -> str:
        with GpuLock().hold(exclusive=False):  # A timing beside the tests must not be disturbed.
            return execute("run", [program, *options], self.run_seconds, self.env)
