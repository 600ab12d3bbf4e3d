"""Times the CPU target beside ONNX Runtime, on the same files and in the same run.

usage: python -m models.cpu [NAME...] [--threads 1,2] [--rounds N] [--work DIR]

The two take turns, and each keeps its best round. A wrong result gets no time.
"""

from __future__ import annotations

import argparse
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from models.cpu.networks import EXPORTS, QUANTIZERS, prepare
from models.cpu.timing import DecoderTrial, Times, Trial, open_session
from models.harness.ingot import ROOT, Ingot

DEFAULTS = ["minilm", "minilm-int8", "resnet18", "ssdlite", "smollm2", "smollm2-int4"]
# Relative L2 error against ONNX Runtime. A last digit can move an activation to the next level.
MOST_ERROR, MOST_8_BIT_ERROR = 1e-4, 3e-2
# ONNX Runtime's threads spin for a while after a run.
SETTLING_SECONDS = 0.2


def trial_of(name: str, work: Path) -> Trial:
    ingot = Ingot(Path(os.environ.get("INGOT", ROOT / "build/bin/ingot")))
    sample = work / name.partition("-")[0] / "inputs.npz"
    return (Trial if sample.exists() else DecoderTrial)(ingot, work / name, sample)


def compare(name: str, trial: Trial, threads: int, rounds: int) -> bool:
    model = trial.folder / "model.onnx"
    error = trial.error(open_session(model, threads, exact=True), threads)
    if not error <= (MOST_8_BIT_ERROR if name.endswith(("-int8", "-qdq")) else MOST_ERROR):
        print(f"| {name} | {threads} | wrong | | | {error:.1e} |", flush=True)
        return False
    session = open_session(model, threads)
    ours: list[Times] = []
    theirs: list[Times] = []
    for _ in range(rounds):
        time.sleep(SETTLING_SECONDS)
        ours.append(trial.time_ingot(threads))
        theirs.append(trial.time_rival(session))
    for part in ours[0]:
        ingot, rival = (min(times[part] for times in side) for side in (ours, theirs))
        label = f"{name}, {part}" if part else name
        figures = f"{ingot:.2f} | {rival:.2f} | {ingot / rival:.2f} | {error:.1e}"
        print(f"| {label} | {threads} | {figures} |", flush=True)
    return True


def main() -> int:
    names = [*EXPORTS, *(f"{network}-{form}" for network in EXPORTS for form in QUANTIZERS)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(names))
    parser.add_argument("--threads", default="1,2", help="counts, with commas between them")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--work", type=Path, default=Path("build/cpu"), help="exports are reused")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in names]:
        parser.error(f"there is no model '{unknown[0]}'; give some of: {', '.join(names)}")
    counts = arguments.threads.split(",")
    if not all(count.isdecimal() and int(count) > 0 for count in counts) or arguments.rounds < 1:
        parser.error("--threads and --rounds take whole numbers above 0")

    trials, builds = {}, []
    with ThreadPoolExecutor(2) as pool:
        for name in arguments.names or DEFAULTS:
            prepare(name, arguments.work)
            trials[name] = trial_of(name, arguments.work)
            builds.append(pool.submit(trials[name].compile))
    for build in builds:
        build.result()
    print("| Model | Threads | Ingot, ms | ONNX Runtime, ms | Ratio | Error |\n" + "|---" * 6 + "|")
    right = [
        compare(name, trial, int(count), arguments.rounds)
        for name, trial in trials.items()
        for count in counts
    ]
    return 0 if all(right) else 1


if __name__ == "__main__":
    sys.exit(main())
