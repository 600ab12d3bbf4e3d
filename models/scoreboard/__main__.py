"""Export, compile, check and time the workloads. Exits 1 if any step of any of them fails."""

from __future__ import annotations

import argparse
import os
import shlex
import shutil
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from itertools import product
from pathlib import Path

from models.scoreboard import report
from models.scoreboard.catalog import GROUPS, RECIPES
from models.scoreboard.entry import Entry, Settings
from models.scoreboard.processes import ROOT, StepFailed, run, stop_all

PEERS = ("eager", "compile", "autotune")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m models.scoreboard", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", default=["models", "patterns"], help=" ".join([*GROUPS, *RECIPES]))
    add("--work", type=Path, default=ROOT / "build/scoreboard/work", help="exports and programs")
    add("--out", type=Path, default=ROOT / "build/scoreboard", help="results and logs")
    add("--ingot", default=os.environ.get("INGOT", ROOT / "build/bin/ingot"), help="the compiler")
    add("--flags", default="", help="more compiler options, as in --flags='--target sm_80'")
    add("--also", default="", help="more targets to build, check and time: a comma list")
    add("--peers", default="", help=f"PyTorch modes to time: a comma list of {', '.join(PEERS)}")
    add("--tune", type=Path, metavar="DIR", help="tune too, into DIR/NAME.tuning and DIR/NAME.tsv")
    add("--tune-candidates", type=int, default=16, help="candidates to try for each kernel")
    add("--tune-jobs", type=int, default=3, help="workloads tuned at once, each on every core")
    add("--profile", action="store_true", help="write each kernel's time to profiles.txt")
    add("--repeat", type=int, default=1, help="runs that must give the same bits")
    add("--seconds", type=float, default=1, help="for timing each of Ingot's programs")
    add("--jobs", type=int, default=os.cpu_count(), help="workloads prepared at once")
    add("--deadline", type=float, default=900, help="seconds after which compiling is given up")
    arguments = parser.parse_args()

    names = [member for name in arguments.names for member in GROUPS.get(name, [name])]
    arguments.names = list(dict.fromkeys(names))
    arguments.peers = [peer for peer in arguments.peers.split(",") if peer]
    for given, known in ((arguments.names, RECIPES), (arguments.peers, PEERS)):
        if unknown := [name for name in given if name not in known]:
            parser.error(f"unknown: {', '.join(unknown)}; choose from {', '.join(known)}")
    if not (ingot := shutil.which(arguments.ingot)):
        parser.error(f"no compiler at {arguments.ingot}; run ./dev build, or pass --ingot")
    arguments.ingot = Path(ingot).resolve()
    return arguments


def device_name() -> str:
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    try:
        return run("nvidia-smi", query, 20).splitlines()[0]
    except (StepFailed, IndexError):
        return "CPU"


def main() -> int:
    arguments, now = parse_arguments(), time.monotonic()
    settings = Settings(
        ingot=arguments.ingot,
        work=arguments.work.resolve(),
        out=arguments.out.resolve(),
        flags=shlex.split(arguments.flags),
        peers=arguments.peers,
        also=[target for target in arguments.also.split(",") if target],
        repeat=arguments.repeat,
        seconds=arguments.seconds,
        tune=arguments.tune and arguments.tune.resolve(),
        tune_candidates=arguments.tune_candidates,
        started=now,
        deadline=now + arguments.deadline,
    )
    settings.work.mkdir(parents=True, exist_ok=True)
    (settings.out / "logs").mkdir(parents=True, exist_ok=True)
    (settings.out / "profiles.txt").unlink(missing_ok=True)
    entries = [Entry(name, settings) for name in arguments.names]
    results, device = [entry.result for entry in entries], device_name()

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    pool = ThreadPoolExecutor(max(1, arguments.jobs))
    tuners = ThreadPoolExecutor(max(1, arguments.tune_jobs))
    try:
        list(pool.map(Entry.prepare, entries))
        for step, entry in product((Entry.time, Entry.time_other_targets), entries):
            step(entry)
            report.write(settings.out, device, settings.flags, results)
        if settings.tune:
            settings.tune.mkdir(parents=True, exist_ok=True)
            for done in as_completed([tuners.submit(entry.tune) for entry in entries]):
                done.result()
                report.write(settings.out, device, settings.flags, results)
        if arguments.profile:
            with (settings.out / "profiles.txt").open("w", buffering=1) as file:
                for entry in entries:
                    file.write(entry.profile())
    except KeyboardInterrupt:
        for result in results:
            if not (result.tuned_us if settings.tune else result.ingot_us) and not result.failures:
                result.failures.append("interrupted")
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        tuners.shutdown(wait=False, cancel_futures=True)
        stop_all()
    report.write(settings.out, device, settings.flags, results)
    print(f"\n{report.markdown(device, results)}", end="", flush=True)
    return int(any(result.failures for result in results))


if __name__ == "__main__":
    sys.exit(main())
