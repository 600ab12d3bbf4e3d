"""Compiles one exported file, runs it on its sample, and measures the error and the time."""

from __future__ import annotations

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.real_weights.catalog import ENTRIES, LIMITS
from models.scoreboard.accuracy import relative_error

INGOT = os.environ.get("INGOT", Path(__file__).parents[2] / "build/bin/ingot")


class StepFailed(Exception):
    pass


def output_of(*command: str | Path) -> str:
    try:
        result = subprocess.run(command, capture_output=True, text=True, timeout=1800)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise StepFailed(str(error)) from None
    if result.returncode != 0:
        raise StepFailed(f"exit {result.returncode}: {(result.stdout + result.stderr)[-1500:]}")
    return result.stdout


def in_order_of(expected: NDArray[Any], rows: NDArray[Any]) -> NDArray[Any]:
    """Detections whose scores differ in the last digit may come in either order."""
    if rows.shape != expected.shape or len(rows) == 0:
        return rows
    return rows[np.abs(expected[:, None] - rows).sum(2).argmin(1)]


@dataclass
class Trial:
    name: str
    exporter: str
    precision: str
    folder: Path
    failure: str = ""
    error: float | None = None
    nodes: int | None = None
    kernels: int | None = None
    compile_seconds: float | None = None
    median_us: float | None = None

    @property
    def label(self) -> str:
        return f"{self.name}-{self.exporter}-{self.precision}"

    @property
    def program(self) -> Path:
        return self.folder / self.precision

    def check(self, flags: list[str]) -> None:
        sample, actual = self.folder / "sample", self.folder / f"{self.precision}-outputs"
        command: list[str | Path] = [INGOT, "compile", self.folder / "model.onnx", "-q", "--json"]
        command += ["-o", self.program, "--data", sample, "--precision", self.precision, *flags]
        try:
            summary = json.loads(output_of(*command))
            self.nodes, self.kernels = summary["nodes"], summary["kernels"]
            self.compile_seconds = summary["seconds"]
            output_of(self.program, "--data", sample, "--output", actual)
        except StepFailed as failure:
            self.failure = str(failure)
            return
        files = sorted(sample.glob("output_*.npy"))
        pairs = [(np.load(actual / file.name), np.load(file)) for file in files]
        if ENTRIES[self.name].detects:
            found, expected = pairs.pop()
            # In 16 bits, a score near the threshold or near another's changes what is detected.
            pairs += [(in_order_of(expected, found), expected)] * (self.precision == "model")
        self.error = max(relative_error(*pair) for pair in pairs)
        limit, own_limit = LIMITS[self.precision], self.folder / "limit.txt"
        if own_limit.exists():
            limit = max(limit, float(own_limit.read_text()))
        if not self.error <= limit:
            self.failure = f"the relative error is above {limit:.1e}"

    def time(self, profiles: Path | None) -> None:
        command = self.program, "--data", self.folder / "sample"
        try:
            self.median_us = json.loads(output_of(*command, "--bench", "--json"))["median_us"]
            if profiles:
                text = output_of(*command, "--profile", "--profile-seconds", "0.2")
                (profiles / f"{self.label}.txt").write_text(text)
        except StepFailed as failure:
            self.failure = str(failure)

    def line(self) -> str:
        text = f"{'FAIL' if self.failure else 'ok':4} {self.label:36}"
        if self.error is not None:
            text += f" error {self.error:7.1e}  {self.nodes:5} nodes {self.kernels:4} kernels"
            text += f"  compiled in {self.compile_seconds:5.1f} s"
        if self.median_us is not None:
            text += f"  {self.median_us:9.1f} us"
        return f"{text}  {self.failure}".rstrip()
