"""Exports known networks with both PyTorch exporters and checks them against ONNX Runtime.

It needs torch, torchvision, transformers, timm, onnxscript and onnxruntime, and without --seeded
the network. `prepare DIR` and `check DIR` run the sentence check instead; see docs/models.md.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import shlex
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from dataclasses import asdict
from pathlib import Path

from models.real_weights import sentences
from models.real_weights.catalog import ENTRIES, EXPORTERS, LIMITS
from models.real_weights.trial import Trial


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m models.real_weights", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"all of these by default: {' '.join(ENTRIES)}")
    add("--seeded", action="store_true", help="seeded weights throughout; nothing is downloaded")
    add("--target", default="cpu", help="a GPU target also gets larger inputs (default: cpu)")
    add("--precision", default="model", metavar="LIST", help="such as model,fp16 (default: model)")
    add("--exporter", choices=EXPORTERS, help="only this one")
    add("--bench", action="store_true", help="then time each program, one at a time")
    add("--profile", action="store_true", help="with --bench, write each kernel's time to --out")
    add("--flags", default="", help="more options for `ingot compile`, as --flags='...'")
    add("--jobs", type=int, default=os.cpu_count(), help="files prepared at once (one a core)")
    add("--work", type=Path, default=Path("build/models"), help="exports, which are reused")
    add("--out", type=Path, help="where results.json goes (default: --work)")
    arguments = parser.parse_args()
    arguments.precision = arguments.precision.split(",")
    for given, known in (arguments.names, ENTRIES), (arguments.precision, LIMITS):
        if unknown := set(given) - set(known):
            parser.error(f"{', '.join(sorted(unknown))}: choose from {', '.join(known)}")
    return arguments


def check_file(name: str, exporter: str, arguments: argparse.Namespace) -> list[Trial]:
    """Runs in a process of its own, whose output goes to the folder's log."""
    from models.real_weights.exports import Setting, prepare

    entry = ENTRIES[name]
    setting = Setting(arguments.seeded or not entry.published, large=arguments.target != "cpu")
    kind = ("seeded" if setting.seeded else "published") + ("-large" if setting.large else "")
    folder = (arguments.work / kind / f"{name}-{exporter}").resolve()
    trials = [Trial(name, exporter, precision, folder) for precision in arguments.precision]
    if not (folder / "sample").exists():
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "export.log").open("w") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        try:
            prepare(entry, exporter, setting, folder)
        except Exception as error:
            traceback.print_exc()
            for trial in trials:
                trial.failure = f"not exported: {error!r:.300}; see {folder / 'export.log'}"
            return trials
    for trial in trials:
        trial.check(["--target", arguments.target, *shlex.split(arguments.flags)])
        if not arguments.bench:
            trial.program.unlink(missing_ok=True)
    return trials


def check_all(arguments: argparse.Namespace) -> list[Trial]:
    # Imported before forking, so that the seconds it takes are spent once.
    import torch.onnx  # noqa: F401

    import models.real_weights.exports  # noqa: F401

    files = [
        (name, exporter)
        for exporter in ([arguments.exporter] if arguments.exporter else EXPORTERS)
        for name in arguments.names or ENTRIES
    ]
    trials: list[Trial] = []
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("fork")) as pool:
        for done in as_completed(pool.submit(check_file, *file, arguments) for file in files):
            trials += done.result()
            print(*(trial.line() for trial in done.result()), sep="\n", flush=True)
    return sorted(trials, key=lambda trial: trial.label)


def main() -> int:
    if sys.argv[1:2] in (["prepare"], ["check"]):
        return sentences.main(sys.argv[1:])
    arguments = parse_arguments()
    if arguments.seeded:
        os.environ["HF_HUB_OFFLINE"] = "1"
    out: Path = arguments.out or arguments.work
    out.mkdir(parents=True, exist_ok=True)
    try:
        trials = check_all(arguments)
    except BrokenProcessPool:
        sys.exit("an export was killed, perhaps for lack of memory; try a lower --jobs")
    for trial in trials if arguments.bench else []:
        if trial.error is not None:
            trial.time(out if arguments.profile else None)
            print(trial.line(), flush=True)
    results = {"version": 1, "trials": [asdict(trial) for trial in trials]}
    (out / "results.json").write_text(json.dumps(results, indent=1, default=str))
    failed = [trial.label for trial in trials if trial.failure]
    print(f"{len(trials) - len(failed)} of {len(trials)} pass", *failed, sep="\nFAIL ")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
