"""A running sum and a scatter of any size."""

from __future__ import annotations

import numpy as np

from models.harness.sketch import Sketch


def count(c: Sketch, shape: tuple[int, ...], dtype: type) -> None:
    c.exact = True
    c.out("CumSum", c.feed(c.rng.integers(-1000, 1000, shape).astype(dtype)), c.const(-1))


def scatter(
    c: Sketch, places: int, updates: tuple[int, ...], indices: tuple[int, ...], reduction: str
) -> None:
    """Duplicates combine in the order of their updates, so even a sum has the reference's bits."""
    c.exact = reduction != "add" or c.dtype == np.float32
    chosen = c.op("Expand", c.feed(c.rng.integers(-places, places, indices)), c.const(updates))
    data = c.random(places, *updates[1:])
    c.out("ScatterElements", data, chosen, c.random(*updates), reduction=reduction)
