"""Attention with a bias for each distance from the query to the key, as in T5 and MPNet."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto

from models.harness.sketch import Builders, Sketch
from tests.support.kernels.attention import lowest, make_mask

BUCKETS = 48


def buckets(c: Sketch, queries: int, keys: int) -> str:
    """Each near distance has its own, and far ones share."""
    distance = c.op("Sub", c.const(np.arange(keys)), c.const(np.arange(queries)[:, None]))
    size = c.op("Abs", distance)
    far = c.op("Min", c.op("Add", c.op("Div", size, c.const(37)), c.const(11)), c.const(23))
    later = c.op("Cast", c.op("Greater", distance, c.const(0)), to=TensorProto.INT64)
    own = c.op("Where", c.op("Less", size, c.const(11)), size, far)
    return c.op("Add", own, c.op("Mul", later, c.const(BUCKETS // 2)))


def bias(c: Sketch, heads: int, queries: int, keys: int, turned: bool, largest: float) -> str:
    table = 2 * c.rng.standard_normal((BUCKETS, heads))
    table[:2] = largest
    if turned:
        return c.transpose(c.op("Gather", c.const(table), buckets(c, keys, queries)), 2, 1, 0)
    return c.transpose(c.op("Gather", c.const(table), buckets(c, queries, keys)), 2, 0, 1)


def attend(
    c: Sketch,
    q: str,
    k: str,
    v: str,
    shape: tuple[int, int, int, int],
    mask: str = "",
    turned: bool = False,
    largest: float = 3,
) -> str:
    """`shape` is that of the scores. A mask may "replace" the bias, or "drop" the whole score."""
    batch, heads, queries, keys = shape
    terms = bias(c, heads, queries, keys, turned, largest)
    scores = c.op("Mul", c.op("MatMul", q, c.transpose(k, 0, 1, 3, 2)), c.const(0.125))
    visible = np.arange(keys) < c.rng.integers(1, keys + 1, (batch, 1, 1, 1))
    visible[::2, ..., 3::7] = False
    if mask == "replace":
        terms = c.op("Where", c.feed(visible), terms, c.const(lowest(c)))
    scores = c.op("Add", scores, terms)
    if mask == "drop":
        scores = c.op("Where", c.feed(visible), c.op("Mul", scores, c.const(0.5)), c.const(-np.inf))
    elif mask not in ("", "replace"):
        scores = c.op("Add", scores, make_mask(c, mask, batch, heads, queries, keys))
    weights = c.op("Softmax", scores)
    return c.op("MatMul", c.op("Where", c.op("IsNaN", weights), c.const(0.0), weights), v)


def attention(c: Sketch, shape: tuple[int, int, int, int], size: int = 32, **options: Any) -> None:
    q, k, v = (c.random(*shape[:2], rows, size) for rows in (shape[2], shape[3], shape[3]))
    c.out("Identity", attend(c, q, k, v, shape, **options))


def sequences(c: Sketch, batch: int, length: int, mask: str) -> None:
    x = c.random(batch, length, 72)
    q, k, v = (
        c.transpose(c.reshape(c.linear(x, 72, 128), batch, length, 4, 32), 0, 2, 1, 3)
        for _ in range(3)
    )
    results = c.transpose(attend(c, q, k, v, (batch, 4, length, length), mask), 0, 2, 1, 3)
    c.out("Identity", c.reshape(results, batch, length, 128))


def chosen_scores(c: Sketch) -> None:
    """As in DeBERTa, the distance chooses among values that each query has at run time."""
    q, k, v = (c.random(1, 2, 75, 32) for _ in range(3))
    places = c.op("Expand", buckets(c, 75, 75), c.const([1, 2, 75, 75]))
    terms = c.op("GatherElements", c.random(1, 2, 75, BUCKETS), places, axis=3)
    scores = c.op("Mul", c.op("MatMul", q, c.transpose(k, 0, 1, 3, 2)), c.const(0.125))
    c.out("MatMul", c.op("Softmax", c.op("Add", scores, terms)), v)


def looked_up_bias(c: Sketch, batch: int) -> None:
    """As in BEiT: too many values to fold, which no one distance decides."""
    heads, length = 6, 421
    places = c.const(c.rng.integers(0, 900, length * length))
    terms = c.reshape(c.op("Gather", c.weight(900, heads), places), length, length, heads)
    q, k, v = (c.random(batch, heads, length, 32) for _ in range(3))
    scores = c.op("Mul", c.op("MatMul", q, c.transpose(k, 0, 1, 3, 2)), c.const(0.125))
    # A power of two, since the table holds the graph's type and the reference rounds nothing.
    terms = c.op("Mul", c.transpose(terms, 2, 0, 1), c.const(2.0))
    c.out("MatMul", c.op("Softmax", c.op("Add", scores, terms)), v)


SMALL: Builders = {
    "relative": partial(attention, shape=(2, 3, 70, 136)),
    "relative_turned": partial(attention, shape=(1, 2, 131, 45), turned=True),
    "relative_causal": partial(attention, shape=(1, 2, 135, 135), mask="causal"),
    "relative_replaced": partial(attention, shape=(2, 2, 33, 33), mask="replace"),
    "chosen_scores": chosen_scores,
}
# From four million scores on, the mask beside the bias gets spans.
WITH_SPANS: Builders = {
    "bias_and_key_kinds": partial(attention, shape=(10, 4, 333, 333), size=40, mask="key_kinds"),
    "bias_and_query_kinds": partial(attention, shape=(8, 5, 330, 335), mask="query_kinds"),
    "replaced_bias": partial(attention, shape=(8, 2, 512, 512), size=64, mask="replace"),
    "dropped_bias": partial(attention, shape=(6, 4, 400, 450), mask="drop", turned=True),
    "short_texts_with_a_bias": partial(sequences, batch=101, length=107, mask="key_kinds"),
}
LARGE: Builders = {
    **WITH_SPANS,
    "looked_up_bias": partial(looked_up_bias, batch=1),
    "looked_up_shared_bias": partial(looked_up_bias, batch=8),
    "unfolded_distances": partial(attention, shape=(1, 2, 1100, 1030)),
    "bias_beyond_its_mask": partial(
        attention, shape=(6, 4, 400, 450), mask="padding", largest=-30000
    ),
}
