"""Checks and times running sums, scatters and non-maximum suppression at the sizes models use.

usage: python -m models.irregular DIR [--target T]
"""

from __future__ import annotations

import argparse
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from models.harness import batch
from models.harness.compare import EXACT
from models.harness.ingot import Ingot
from models.harness.lines import count, scatter
from models.harness.sketch import Builders, Sketch
from models.real_weights.trial import INGOT


def detect(c: Sketch, classes: int, candidates: int, boxes: int = 8400) -> None:
    """Boxes in a 640 x 640 image, of which at most 300 are kept for each class."""
    centres, sides = (
        c.uniform(1, boxes, 2, low=0, high=640),
        c.uniform(1, boxes, 2, low=30, high=160),
    )
    inputs = [c.feed(np.concatenate([centres, sides], 2))]
    inputs += [c.feed(c.uniform(1, classes, boxes, low=0, high=1))]
    inputs += [c.const([300]), c.const([0.45]), c.const([1 - candidates / boxes])]
    c.out("NonMaxSuppression", *inputs, center_point_box=1)


WORKLOADS: Builders = {
    "sum_8x512": partial(count, shape=(8, 512), dtype=np.int64),
    "sum_1000000": partial(count, shape=(1_000_000,), dtype=np.int32),
    "scatter_100000": partial(
        scatter, places=50_000, updates=(100_000,), indices=(100_000,), reduction="none"
    ),
    "scatter_add_100000x64": partial(
        scatter, places=20_000, updates=(100_000, 64), indices=(100_000, 1), reduction="add"
    ),
    "suppress_80x100": partial(detect, classes=80, candidates=100),
    "suppress_1x1000": partial(detect, classes=1, candidates=1000),
    "suppress_1x8400": partial(detect, classes=1, candidates=8400),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--target", default="auto")
    arguments = parser.parse_args()
    ingot = Ingot(Path(INGOT), arguments.target)

    def check(name: str) -> batch.Failures:
        sketch = Sketch(name)
        WORKLOADS[name](sketch)
        return batch.check(ingot, [sketch.finish(EXACT)], arguments.work / name)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        failures = {
            name: why for found in pool.map(check, WORKLOADS) for name, why in found.items()
        }
    for name in WORKLOADS:
        if name in failures:
            print(f"{name:24} FAIL {failures[name]}")
            continue
        folder = arguments.work / name
        bench = json.loads(
            ingot.run(folder / "program", "--data", folder / "sample", "--bench", "--json")
        )
        print(f"{name:24} {bench['median_us']:9.1f} us, {bench['kernels']} kernels", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
