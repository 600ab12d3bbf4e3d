"""Takes one workload from its export to its time."""

from __future__ import annotations

import json
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from models.harness.gpu_lock import GpuLock
from models.scoreboard.accuracy import ALLOWED_RATIO, relative_error
from models.scoreboard.catalog import RECIPES
from models.scoreboard.processes import StepFailed, Worker, run
from models.scoreboard.report import OtherTarget, Result

RUN_SECONDS = 40
REPEAT_SECONDS = 0.2  # Each repeat copies and compares all the outputs.


@dataclass(frozen=True)
class Settings:
    ingot: Path
    work: Path
    out: Path
    flags: list[str]
    peers: list[str]
    also: list[str]
    repeat: int
    seconds: float
    tune: Path | None
    tune_candidates: int
    started: float
    deadline: float

    def yardstick(self, name: str) -> str:
        """The type PyTorch runs in: the one that Ingot was asked for. tf32 has fp16's digits."""
        words = [word for flag in self.flags for word in flag.split("=")]
        asked = dict(pairwise(words)).get("--precision", "model")
        return {"model": RECIPES[name].precision, "tf32": "fp16"}.get(asked, asked)


class Entry:
    def __init__(self, name: str, settings: Settings, suffix: str = "") -> None:
        self.settings = settings
        self.result = Result(name)
        self.folder = settings.work / name
        self.program = self.folder / f"program{suffix}"
        self.actual = self.folder / f"actual{suffix}"
        self.log = settings.out / "logs" / f"{name}{suffix}.ingot.txt"
        self.waiting_peers: Worker | None = None
        self.their_errors: list[float] = []
        self.waiting_targets: dict[str, tuple[Entry, float]] = {}  # With their distances.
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

    def execute(self, step: str, *arguments: str | Path, runs: int = 1) -> str:
        command: list[str | Path] = [self.program, "--data", self.folder / "sample", *arguments]
        return run(step, command, RUN_SECONDS + runs * REPEAT_SECONDS, self.log)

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
            self.their_errors = worker.receive("reference", self.seconds_left())["errors"]
            if self.result.compile_s is not None:
                with self.surviving_failure():
                    self.check()
                with self.surviving_failure():
                    self.inspect_machine_code()
                for target in settings.also if self.runs else ():
                    with self.surviving_failure():
                        self.try_target(target)
            if settings.peers:
                worker.receive("peers", self.seconds_left())
                self.waiting_peers = worker
            else:
                worker.close()

    def run_compiler(self, step: str, *arguments: str | Path) -> str:
        command: list[str | Path] = [self.settings.ingot, "compile", self.folder / "model.onnx"]
        command += ["-o", self.program, "--json", *self.settings.flags, *arguments]
        return run(step, command, self.seconds_left(), self.log)

    def compile(self) -> None:
        began = time.monotonic()
        output = self.run_compiler("compile")
        result, summary = self.result, json.loads(output)
        result.compile_s = round(time.monotonic() - began, 1)
        result.target, result.kernels = summary["target"], summary["kernels"]
        result.code_bytes = self.program.stat().st_size - summary["weight_bytes"]
        self.say(f"compiled in {result.compile_s} s, {result.kernels} kernels")

    def errors(self) -> tuple[float, float, bool]:
        """Ingot's and PyTorch's error in the output nearest to failing, and whether all pass."""
        actual = self.actual
        shutil.rmtree(actual, ignore_errors=True)
        repeat = ["--repeat", str(self.settings.repeat)] if self.settings.repeat > 1 else []
        with GpuLock().hold(exclusive=False):
            self.execute("run", "--output", actual, *repeat, runs=self.settings.repeat)
        self.runs = True
        pairs = []
        for index, theirs in enumerate(self.their_errors):
            file = f"output_{index}.npy"
            reference = np.load(self.folder / "reference" / file, mmap_mode="r")
            pairs.append((relative_error(np.load(actual / file, mmap_mode="r"), reference), theirs))
        accurate = all(ours <= ALLOWED_RATIO * theirs < np.inf for ours, theirs in pairs)
        return *max(pairs, key=lambda p: p[0] / max(p[1], 1e-30)), accurate

    def check(self) -> None:
        result = self.result
        result.error, result.pytorch_error, result.accurate = self.errors()
        message = f"error {result.error:.2e}, PyTorch's {result.pytorch_error:.2e}"
        if not result.accurate:
            raise StepFailed(f"accuracy: {message}")
        self.say(message)

    def try_target(self, target: str) -> None:
        """A program for another GPU meets the accuracy rule too, and so agrees with the first."""
        flags = [*self.settings.flags, "--target", target]
        other = Entry(self.result.name, replace(self.settings, flags=flags, repeat=1), f"-{target}")
        other.their_errors = self.their_errors
        try:
            other.compile()
            other.check()
            files = sorted(path.name for path in self.actual.iterdir())
            distance = max(
                relative_error(np.load(other.actual / f), np.load(self.actual / f)) for f in files
            )
            self.waiting_targets[target] = other, distance
            self.say(f"{target} is {distance:.1e} from {self.result.target}")
        except StepFailed as error:
            raise StepFailed(f"{target}: {error}") from error
        finally:
            shutil.rmtree(other.actual, ignore_errors=True)

    def inspect_machine_code(self) -> None:
        if self.result.target != "cpu" and shutil.which("cuobjdump"):
            sass = run("cuobjdump", ["cuobjdump", "-sass", self.program], RUN_SECONDS)
            self.result.hgmma = sass.count("HGMMA")

    def bench(self) -> tuple[float, float]:
        """The median and the 99th percentile."""
        seconds = ["--bench-seconds", str(self.settings.seconds)]
        with GpuLock().hold(exclusive=True):
            times = json.loads(self.execute("bench", "--bench", *seconds, "--json"))
        return times["median_us"], times["p99_us"]

    def time(self) -> None:
        result = self.result
        if self.runs:
            with self.surviving_failure():
                result.ingot_us, result.p99_us = self.bench()
                self.say(f"{result.ingot_us:.1f} us")
        if self.waiting_peers:
            with self.surviving_failure(), GpuLock().hold(exclusive=True):
                self.waiting_peers.proceed()
                result.peers_us = self.waiting_peers.receive("peers", RUN_SECONDS)
                self.say(", ".join(f"{mode} {us} us" for mode, us in result.peers_us.items()))
            self.waiting_peers.close()

    def time_other_targets(self) -> None:
        for target, (other, distance) in self.waiting_targets.items():
            with self.surviving_failure():
                self.result.other_targets[target] = OtherTarget(other.bench()[0], distance)
            other.program.unlink()

    def tune(self) -> None:
        """Replaces the program by a tuned one, and checks and times that."""
        folder, result = self.settings.tune, self.result
        if not folder or not self.runs:
            return
        with self.surviving_failure():
            began = time.monotonic()
            flags: list[str | Path] = ["--tune", "--tuning", folder / f"{result.name}.tuning"]
            flags += ["--tune-log", folder / f"{result.name}.tsv"]
            flags += ["--tune-candidates", str(self.settings.tune_candidates)]
            self.run_compiler("tune", *flags)
            result.tune_s = round(time.monotonic() - began, 1)
            result.tuned_error, theirs, accurate = self.errors()
            message = f"error {result.tuned_error:.2e}, PyTorch's {theirs:.2e}"
            if not accurate:
                raise StepFailed(f"tuned accuracy: {message}")
            result.tuned_us, _ = self.bench()
            self.say(f"tuned in {result.tune_s} s to {result.tuned_us:.1f} us, {message}")

    def profile(self) -> str:
        if self.runs:
            with self.surviving_failure(), GpuLock().hold(exclusive=True):
                return f"== {self.result.name}\n{self.execute('profile', '--profile')}\n"
        return ""
