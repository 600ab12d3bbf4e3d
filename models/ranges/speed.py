"""One program for the ranges, against a static build for each of some sizes."""

from __future__ import annotations

import json
import os
import resource
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from models.harness.timing import report_of
from models.ranges.accuracy import worst_row_error
from models.ranges.trial import Sizes, Trial, dim_flags, sizes_text

MOST_AT_RANDOM, MOST_AT_CAPACITY, MOST_CODE_BYTES = 1.20, 1.05, 15e6
# Two 16-bit builds with other kernels round differently.
MOST_DISTANCE = 1e-2


@dataclass
class Timing:
    """How many sizes of each kind, how long and how often each is timed, and kernels to show."""

    sizes: int
    capacities: int
    seconds: float
    rounds: int
    kernels: int


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def compare_at(trial: Trial, sizes: Sizes, static: Path, timing: Timing) -> tuple[float, bool]:
    """Prints a row. Returns the ratio of the times, and whether the outputs agree."""
    given: dict[str, Any] = trial.inputs(sizes, 0)
    for name in given:
        if "mask" in name:
            given[name][:] = 1  # So that hidden keys save neither program any work.
    np.savez(trial.work / "inputs.npz", **given)
    reports = []
    outputs: list[list[Any]] = []
    # In turn, since a card at its power limit changes its clock from run to run.
    for program in (trial.work / "ranged", static) * timing.rounds:
        files = ["--input", str(trial.work / "inputs.npz"), "--output", str(trial.work / "out.npz")]
        reports.append(report_of(program, *files, "--bench-seconds", str(timing.seconds)))
        if len(outputs) < 2:
            outputs.append(list(np.load(trial.work / "out.npz").values()))
    ranged, alone = (median(run["median_us"] for run in reports[side::2]) for side in (0, 1))
    distance = max(worst_row_error(*pair) for pair in zip(*outputs, strict=True))
    pieces = " + ".join(
        f"{piece['runs']} of {'x'.join(map(str, piece['dims'].values()))}"
        for piece in reports[0]["pieces"]
    )
    times = f"{ranged:10.1f} {alone:10.1f} {ranged / alone:6.3f} {distance:9.1e}"
    print(f"{times}  {sizes_text(sizes)}: {pieces}", flush=True)
    return ranged / alone, distance <= MOST_DISTANCE


def compare_kernels(trial: Trial, static: Path, count: int) -> None:
    """On the inputs of the last row. Kernels are matched by their kind and their first node."""
    times: dict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for side, program in enumerate((trial.work / "ranged", static)):
        flags = ["--input", str(trial.work / "inputs.npz"), "--profile-seconds", "1"]
        for step in report_of(program, *flags)["profile"]:
            nodes = [node for node in step["nodes"].split(", ") if node not in trial.input_names]
            times[f"{step['kernel'].rpartition('_')[0]} {''.join(nodes[:1])}"][side] += step["us"]
    for name, (ranged, alone) in sorted(times.items(), key=lambda x: x[1][1] - x[1][0])[:count]:
        print(f"{ranged:10.1f} {alone:10.1f}   {name}")


def measure(trial: Trial, timing: Timing, seed: int) -> bool:
    before = children_seconds()
    summary = trial.ingot.compile(trial.model, trial.work / "ranged", *trial.range_flags())
    code = summary["file_bytes"] - summary["weight_bytes"]
    print(
        f"{summary['variants']} rungs, compiled in {summary['seconds']:.0f} s "
        f"({children_seconds() - before:.0f} s of processor time); "
        f"{code / 1e6:.1f} MB beside {summary['weight_bytes'] / 1e6:.1f} MB of weights",
        flush=True,
    )
    info = json.loads(trial.ingot.run(trial.work / "ranged", "--info", "--json"))
    rungs = [variant["dims"] for variant in info["variants"]]
    count, capacities = timing.sizes, timing.capacities
    # Largest last, and spread over the work that they do.
    rungs.sort(key=lambda dims: int(np.prod(list(dims.values()))))
    full = [rungs[(i + 1) * len(rungs) // capacities - 1] for i in range(capacities)]
    every = trial.random_sizes(count, seed) + full
    programs = [trial.work / f"static_{number}" for number in range(len(every))]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        builds = [
            pool.submit(trial.ingot.compile, trial.model, program, *dim_flags(sizes))
            for sizes, program in zip(every, programs, strict=True)
        ]
    print(" ranged us  static us  ratio  distance  sizes: pieces")
    results = []
    for sizes, program, build in zip(every, programs, builds, strict=True):
        build.result()
        results.append(compare_at(trial, sizes, program, timing))
        if timing.kernels > 0 and program == programs[-1]:
            compare_kernels(trial, program, timing.kernels)
        program.unlink()
    ratios, agreements = zip(*results, strict=True)
    at_random, at_capacity = np.mean(ratios[:count] or 1), max(ratios[count:], default=1)
    print(f"At {count} random sizes, the mean ratio is {at_random:.3f}.")
    print(f"At {capacities} capacities, the largest ratio is {at_capacity:.3f}.")
    quick = at_random <= MOST_AT_RANDOM and at_capacity <= MOST_AT_CAPACITY
    return bool(quick and all(agreements) and code <= MOST_CODE_BYTES)
