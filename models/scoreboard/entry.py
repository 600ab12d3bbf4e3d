"""Takes one workload from its export to its time."""

from __future__ import annotations

import json
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from models.scoreboard.accuracy import ALLOWED_RATIO, relative_error
from models.scoreboard.catalog import RECIPES
from models.scoreboard.gpu_lock import GpuLock
from models.scoreboard.processes import StepFailed, Worker, run
from models.scoreboard.report import Result

RUN_SECONDS = 40


@dataclass(frozen=True)
class Settings:
    ingot: Path
    work: Path
    out: Path
    flags: list[str]
    peers: list[str]
    repeat: int
    started: float
    deadline: float

    def yardstick(self, name: str) -> str:
        """The type PyTorch runs in: the one that Ingot was asked for. tf32 has fp16's digits."""
        words = [word for flag in self.flags for word in flag.split("=")]
        asked = dict(pairwise(words)).get("--precision", "model")
        return {"model": RECIPES[name].precision, "tf32": "fp16"}.get(asked, asked)


class Entry:
    def __init__(self, name: str, settings: Settings) -> None:
        self.settings = settings
        self.result = Result(name)
        self.folder = settings.work / name
        self.program = self.folder / "program"
        self.log = settings.out / "logs" / f"{name}.ingot.txt"
        self.waiting_peers: Worker | None = None
        self.runs = False

    def say(self, message: str) -> None:
        elapsed = time.monotonic() - self.settings.started
        print(f"[{elapsed:4.0f} s] {self.result.name}: {message}\n", end="", flush=True)

    def seconds_left(self) -> float:
        return self.settings.deadline - time.monotonic()

    @contextmanager
    def surviving_failure(self) -> Iterator[None]:
        try:
            yield
        except (StepFailed, OSError, ValueError, KeyError) as error:
            message = str(error) if isinstance(error, StepFailed) else repr(error)
            self.result.failures.append(message)
            self.say(f"FAILED {message}")

    def execute(self, step: str, *arguments: str | Path) -> str:
        command: list[str | Path] = [self.program, "--data", self.folder / "sample", *arguments]
        return run(step, command, RUN_SECONDS, self.log)

    def prepare(self) -> None:
        """Everything that may share the machine with other workloads."""
        settings, name = self.settings, self.result.name
        self.log.unlink(missing_ok=True)
        with self.surviving_failure():
            worker = Worker(
                [settings.work, name, settings.yardstick(name), *settings.peers],
                settings.out / "logs" / f"{name}.pytorch.txt",
            )
            self.result.seed = worker.receive("export", self.seconds_left())["seed"]
            self.say("exported")
            with self.surviving_failure():
                self.compile()
            their_errors = worker.receive("reference", self.seconds_left())["errors"]
            if self.result.compile_s is not None:
                with self.surviving_failure():
                    self.check(their_errors)
                with self.surviving_failure():
                    self.inspect_machine_code()
            if settings.peers:
                worker.receive("peers", self.seconds_left())
                self.waiting_peers = worker
            else:
                worker.close()

    def compile(self) -> None:
        command: list[str | Path] = [self.settings.ingot, "compile", self.folder / "model.onnx"]
        command += ["-o", self.program, "--json", *self.settings.flags]
        began = time.monotonic()
        output = run("compile", command, self.seconds_left(), self.log)
        result, summary = self.result, json.loads(output)
        result.compile_s = round(time.monotonic() - began, 1)
        result.target, result.kernels = summary["target"], summary["kernels"]
        result.code_bytes = self.program.stat().st_size - summary["weight_bytes"]
        self.say(f"compiled in {result.compile_s} s, {result.kernels} kernels")

    def check(self, their_errors: list[float]) -> None:
        """Applies the accuracy rule to each output, and records the output nearest to failing."""
        actual, result = self.folder / "actual", self.result
        shutil.rmtree(actual, ignore_errors=True)
        repeat = ["--repeat", str(self.settings.repeat)] if self.settings.repeat > 1 else []
        with GpuLock(self.settings.work).hold(exclusive=False):
            self.execute("run", "--output", actual, *repeat)
        self.runs = True
        pairs = []
        for index, theirs in enumerate(their_errors):
            file = f"output_{index}.npy"
            reference = np.load(self.folder / "reference" / file, mmap_mode="r")
            pairs.append((relative_error(np.load(actual / file, mmap_mode="r"), reference), theirs))
        result.error, result.pytorch_error = max(pairs, key=lambda p: p[0] / max(p[1], 1e-30))
        result.accurate = all(ours <= ALLOWED_RATIO * theirs < np.inf for ours, theirs in pairs)
        message = f"error {result.error:.2e}, PyTorch's {result.pytorch_error:.2e}"
        if not result.accurate:
            raise StepFailed(f"accuracy: {message}")
        self.say(message)

    def inspect_machine_code(self) -> None:
        if self.result.target != "cpu" and shutil.which("cuobjdump"):
            sass = run("cuobjdump", ["cuobjdump", "-sass", self.program], RUN_SECONDS)
            self.result.hgmma = sass.count("HGMMA")

    def time(self) -> None:
        """Needs the GPU to itself."""
        result = self.result
        if self.runs:
            with self.surviving_failure():
                bench = json.loads(self.execute("bench", "--bench", "--json"))
                result.ingot_us, result.p99_us = bench["median_us"], bench["p99_us"]
                self.say(f"{result.ingot_us:.1f} us")
        if self.waiting_peers:
            with self.surviving_failure():
                self.waiting_peers.proceed()
                result.peers_us = self.waiting_peers.receive("peers", RUN_SECONDS)
                self.say(", ".join(f"{mode} {us} us" for mode, us in result.peers_us.items()))
            self.waiting_peers.close()

    def profile(self) -> str:
        if self.runs:
            with self.surviving_failure():
                return f"== {self.result.name}\n{self.execute('profile', '--profile')}\n"
        return ""
