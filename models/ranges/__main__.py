"""Checks and times programs that are compiled once, for ranges of sizes.

    python -m models.ranges check minilm convolutional --sizes 200 --target h100
    python -m models.ranges speed bert yolo --target h100

`check` compares with ONNX Runtime, and `speed` with a static build for each size.

    minilm          Xenova/all-MiniLM-L6-v2; with --seeded, a network like it and no download
    convolutional   a small seeded network whose height and width are both ranges
    bert            a seeded BERT-base; needs torch, transformers and onnxscript
    yolo            a seeded YOLO11n; needs torch, transformers and ultralytics

A file NAME.onnx in the --work folder is used as it is. The exit status is 1 if a result is wrong
or a limit is passed.
"""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path

import onnx

from models.harness.ingot import ROOT, Ingot
from models.ranges import accuracy, networks, speed
from models.ranges.trial import Trial
from models.real_weights.catalog import LIMITS

TEXTS = {"batch_size": range(1, 65), "sequence_length": range(1, 513)}
RANGES = {
    "minilm": TEXTS,
    "convolutional": {"batch": range(1, 9), "height": range(16, 513), "width": range(16, 513)},
    "bert": TEXTS,
    "yolo": {"batch": range(1, 17), "height": range(320, 641, 32), "width": range(320, 641, 32)},
}


def model_file(name: str, work: Path, seeded: bool) -> Path:
    path = work / f"{name}{'-seeded' if seeded and name == 'minilm' else ''}.onnx"
    if path.exists():
        return path
    if name == "minilm" and not seeded:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    if name in ("minilm", "convolutional"):
        onnx.save(networks.encoder() if name == "minilm" else networks.convolutional(), path)
    else:
        from models.ranges.exports import export

        export(name, path)
    return path


def named_range(text: str) -> tuple[str, range]:
    name, sizes = text.split("=")
    low, high, *step = map(int, sizes.replace("..", ":").split(":"))
    return name, range(low, high + 1, *step)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("task", choices=["check", "speed"])
    add("names", nargs="+", choices=RANGES)
    add("--target", default="auto")
    add("--precision", choices=LIMITS, help="model for check, and fp16 for speed")
    add("--sizes", type=int, default=8, help="how many random ones")
    add("--capacities", type=int, default=2, help="how many rungs to time when full")
    add("--seconds", type=float, default=1, help="for timing each program at each size")
    add("--rounds", type=int, default=3, help="how often; the median counts")
    add("--kernels", type=int, default=0, help="how many of those that lose most time to show")
    add("--distinct-rows", type=int, default=64, help="in a batch that is checked")
    add("--dim", type=named_range, action="append", default=[], metavar="NAME=LOW..HIGH[:STEP]")
    add("--rungs", type=int, help="as for ingot compile")
    add("--seed", type=int, default=0)
    add("--seeded", action="store_true")
    add("--work", type=Path, default=ROOT / "build/ranges")
    options = parser.parse_args()
    work = options.work.resolve()
    precision = options.precision or ("model" if options.task == "check" else "fp16")
    compiler = Path(os.environ.get("INGOT", ROOT / "build/bin/ingot"))
    ingot = Ingot(compiler, options.target, (f"--precision={precision}",), {}, 1800, 600)
    failed = []
    for name in options.names:
        print(name, flush=True)
        (work / name).mkdir(parents=True, exist_ok=True)
        ranges = {dim: dict(options.dim).get(dim, sizes) for dim, sizes in RANGES[name].items()}
        model = model_file(name, work, options.seeded)
        trial = Trial(ingot, model, ranges, work / name, options.rungs)
        if options.task == "check":
            passed = accuracy.check(
                trial, options.sizes, options.seed, LIMITS[precision], options.distinct_rows
            )
        else:
            timing = speed.Timing(
                options.sizes, options.capacities, options.seconds, options.rounds, options.kernels
            )
            passed = speed.measure(trial, timing, options.seed)
        failed += [] if passed else [name]
    sys.exit(f"failed: {' '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
