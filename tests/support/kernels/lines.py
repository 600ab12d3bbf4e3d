"""Running sums, scatters with many updates, and non-maximum suppression."""

from __future__ import annotations

from functools import partial

import numpy as np
from onnx import TensorProto

from models.harness.lines import count, scatter
from models.harness.sketch import Builders, Sketch
from tests.support.kernels.movement import Shape, scan


def scan_past_infinity(c: Sketch) -> None:
    """What comes later must not reach an earlier sum."""
    terms = c.normal(3, 300, scale=0.25)
    terms[0, 130], terms[1, 37], terms[2, 299] = np.inf, np.nan, -np.inf
    c.out("CumSum", c.feed(terms), c.const(1))


def scatter_points(c: Sketch) -> None:
    c.exact = True
    points = np.stack([c.rng.integers(-size, size, 500) for size in (16, 32)], 1)
    c.out("ScatterND", c.random(16, 32, 3), c.feed(points), c.random(500, 3), reduction="min")


def histogram(c: Sketch) -> None:
    c.exact = True
    bins = c.op(
        "Cast",
        c.op("Mul", c.feed(c.uniform(400, low=0, high=1)), c.const(16.0)),
        to=TensorProto.INT64,
    )
    c.out("ScatterElements", c.const(np.zeros(17)), bins, c.const(np.ones(400)), reduction="add")


def suppress(
    c: Sketch,
    shape: Shape,
    field: int,
    most: int = 2**62,
    least_score: float | None = None,
    centred: int = 0,
) -> None:
    """Small whole numbers give tied scores, overlaps of exactly the threshold, and empty boxes."""
    c.exact = True
    images, _, boxes = shape
    first = c.rng.integers(field, size=(images, boxes, 2))
    sides = c.rng.integers(0 if centred else -6, 7, (images, boxes, 2))
    corners = np.concatenate([first, sides if centred else first + sides], 2)
    scores = c.rng.integers(-50, 50, shape) / 50
    inputs = [c.feed(corners.astype(np.float32)), c.feed(scores.astype(np.float32))]
    inputs += [c.const([most]), c.const(np.array([0.25], np.float32))]
    inputs += [] if least_score is None else [c.const(np.array([least_score], np.float32))]
    c.out("NonMaxSuppression", *inputs, center_point_box=centred)


SUMS_AND_SCATTERS: Builders = {
    "scan_one_warp": partial(scan, shape=(5, 33), axis=1),
    "scan_odd_warps": partial(scan, shape=(2, 3, 700), axis=2, reverse=1),
    "scan_in_turns": partial(scan, shape=(19001,), axis=0),
    "scan_in_pieces": partial(scan, shape=(40001,), axis=0, exclusive=1),
    "scan_past_infinity": scan_past_infinity,
    "count_int32": partial(count, shape=(2, 4097), dtype=np.int32),
    "count_int64": partial(count, shape=(8, 128), dtype=np.int64),
    "scatter_last_wins": partial(
        scatter, places=200, updates=(777,), indices=(777,), reduction="none"
    ),
    "scatter_shared_indices": partial(
        scatter, places=300, updates=(515, 40), indices=(515, 1), reduction="add"
    ),
    "scatter_own_indices": partial(
        scatter, places=64, updates=(130, 5), indices=(130, 5), reduction="add"
    ),
    "scatter_one_place": partial(
        scatter, places=1, updates=(90, 3), indices=(90, 1), reduction="max"
    ),
    "histogram": histogram,
    "scatter_points": scatter_points,
}
SUPPRESSION: Builders = {
    "suppress_one_box": partial(suppress, shape=(1, 1, 1), field=4),
    "suppress_classes": partial(suppress, shape=(2, 3, 101), field=12, least_score=0.1),
    "suppress_centred": partial(suppress, shape=(1, 2, 300), field=16, centred=1),
    "suppress_few_wanted": partial(suppress, shape=(1, 2, 500), field=40, most=37),
    "suppress_few_candidates": partial(suppress, shape=(1, 2, 5000), field=9, least_score=0.95),
    "suppress_no_candidate": partial(suppress, shape=(1, 2, 40), field=9, least_score=2.0),
    "suppress_beyond_shared_memory": partial(suppress, shape=(1, 1, 2501), field=70),
}
