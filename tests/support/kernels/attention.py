"""Attention, in the form that PyTorch exports."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
from onnx import TensorProto

from models.harness.compare import Array
from models.harness.sketch import Builders, Sketch
from tests.support.kernels.convolutions import layer


def lowest(c: Sketch) -> float:
    """The lowest finite value, which exporters use to hide a key."""
    return -65504.0 if c.element == TensorProto.FLOAT16 else -3.3895313892515355e38


def hide(c: Sketch, visible: str, value: float) -> str:
    return c.op("Where", visible, c.const(0.0), c.const(value))


def query_kinds(c: Sketch, queries: int, keys: int) -> Array:
    """Masks whose rows differ: bands, packed texts, holes, biases, and rows that see nothing."""
    query, key = np.indices((queries, keys))
    causal, near = key <= query, abs(key - query) <= 40
    return np.stack(
        [
            np.where(causal & (key < keys - 75), 0, lowest(c)),
            np.where(causal & (key >= 70), 0, -np.inf),
            np.where(near & (query != 200), 0, lowest(c)),
            np.where(key // 150 == query // 150, 0, -np.inf),
            np.where(near | (key < 4) | (key == 131), 0, -np.inf),
            np.where((query == 77) & (key == 140), 9, np.where(key >= query, 0, -np.inf)),
            np.where(causal, c.rng.standard_normal(causal.shape), lowest(c)),
            np.where(key == (query * 7) % keys, 0, -np.inf),
        ]
    )


def make_mask(c: Sketch, kind: str, batch: int, heads: int, queries: int, keys: int) -> str:
    distance = np.arange(keys) - np.arange(queries)[:, None] - (keys - queries)
    match kind:
        case "causal":
            ones = c.op("Expand", c.const(np.float32(1)), c.const([queries, keys]))
            lower = c.op("Trilu", ones, c.const(keys - queries), upper=0)
            hidden = c.op("Equal", lower, c.const(np.float32(0)))
            return c.op("Where", hidden, c.const(lowest(c)), c.const(0.0))
        case "window":
            return c.const(np.where((distance <= 0) & (distance > -70), 0.0, -np.inf))
        case "padding":
            lengths = c.rng.integers(1, keys, (batch, 1, 1, 1))
            given = c.feed((np.arange(keys) < lengths).astype(np.int64))
            rows = c.const(np.ones((1, 1, queries, 1), bool))
            return hide(c, c.op("And", rows, c.op("Cast", given, to=TensorProto.BOOL)), lowest(c))
        case "key_kinds":  # Rows that are whole, cut short, with holes, biased, and all hidden.
            lengths = c.rng.integers(1, keys, (batch, 1, 1, 1))
            lengths[0] = keys
            terms = np.where(np.arange(keys) < lengths, 0.0, -np.inf)
            terms[1, ..., ::5] = -np.inf
            terms[2, ..., keys // 2 :] = c.rng.standard_normal(keys - keys // 2)
            terms[3] = -np.inf
            terms[4, ..., :-1] = np.where(np.arange(keys - 1) < 3, 0, lowest(c))
            terms[4, ..., -1] = 0
            terms[5] = np.where(np.arange(keys) < keys - 70, lowest(c), 0)
            terms[6] = np.where(np.arange(keys) % 200 < 150, -10000, 0)
            terms[7] = c.rng.standard_normal(keys) - 40
            terms[8] = c.rng.standard_normal(keys) + 400
            return c.feed(terms.astype(c.dtype))
        case "query_kinds":
            return c.feed(query_kinds(c, queries, keys)[:batch, None].astype(c.dtype))
        case "causal_padding":
            given = c.feed(np.arange(keys) < c.rng.integers(1, keys, (batch, 1, 1, 1)))
            return hide(c, c.op("And", c.const(distance <= 0), given), lowest(c))
        case "holes":
            return hide(c, c.feed(c.rng.random((batch, 1, 1, keys)) < 0.5), lowest(c))
        case "late_keys":  # Whole tiles are hidden before the first visible key.
            return hide(c, c.feed(np.arange(keys) >= keys - 5), -np.inf)
        case "hidden_rows":
            visible = c.rng.random((batch, 1, queries, keys)) < 0.5
            visible[:, :, ::3] = False
            return hide(c, c.feed(visible), -np.inf)
        case "bias":
            return c.random(1, heads, queries, keys)
        case "table":
            return c.const(c.rng.standard_normal((heads, queries, keys)))
        case "turned_table":
            return c.transpose(c.const(c.rng.standard_normal((keys, heads, queries))), 1, 2, 0)
        case "table_and_input":  # The input has no room for a key beyond the last.
            table = make_mask(c, "table", batch, heads, queries, keys)
            return c.op("Add", table, c.random(batch, 1, 1, keys))
        case "causal_table":
            table = make_mask(c, "table", batch, heads, queries, keys)
            return c.op("Add", table, c.const(np.where(distance <= 0, 0.0, -np.inf)))
    raise ValueError(kind)


def share_heads(c: Sketch, x: str, shape: tuple[int, ...], share: int) -> str:
    batch, heads, keys, size = shape
    if share == 1:
        return x
    spread = c.const([batch, heads, share, keys, size])
    expanded = c.op("Expand", c.op("Unsqueeze", x, c.const([2])), spread)
    return c.reshape(expanded, batch, heads * share, keys, size)


def attend(
    c: Sketch, q: str, k: str, v: str, shape: tuple[int, ...], mask: str | None, *, guard: bool
) -> str:
    """`shape` is that of k."""
    batch, heads, keys, size = shape
    flipped = c.transpose(c.reshape(k, batch * heads, keys, size), 0, 2, 1)
    scale = c.const(size**-0.25)
    scaled_k = c.op("Mul", c.reshape(flipped, batch, heads, size, keys), scale)
    scores = c.op("MatMul", c.op("Mul", q, scale), scaled_k)
    weights = c.op("Softmax", c.op("Add", scores, mask) if mask else scores, axis=-1)
    if guard:
        weights = c.op("Where", c.op("IsNaN", weights), c.const(0.0), weights)
    return c.op("MatMul", weights, v)


def attention(
    c: Sketch,
    queries: int,
    keys: int | None = None,
    *,
    size: int = 64,
    value_size: int | None = None,
    batch: int = 1,
    heads: int = 2,
    share: int = 1,
    mask: str | None = None,
) -> None:
    keys = keys or queries
    q = c.random(batch, heads, queries, size)
    shapes = [(batch, heads // share, keys, depth) for depth in (size, value_size or size)]
    k, v = (share_heads(c, c.random(*shape), shape, share) for shape in shapes)
    bias = mask and make_mask(c, mask, batch, heads, queries, keys)
    guard = mask in ("padding", "hidden_rows", "key_kinds", "query_kinds")
    c.out("Identity", attend(c, q, k, v, (batch, heads, keys, size), bias, guard=guard))


def selected_keys(c: Sketch) -> None:
    """Where drops the scores of hidden keys, which are infinite or NaN, in holes and at the end."""
    batch, heads, length = 4, 8, 400
    visible = np.arange(length) < c.rng.integers(100, length, (batch, 1, 1, 1))
    visible[::2, ..., 3::7] = False
    keys = np.where(visible, c.normal(batch, heads, 32, length), np.inf).astype(c.dtype)
    q, v = (c.random(batch, heads, length, 32) for _ in range(2))
    k = c.transpose(c.feed(keys.swapaxes(2, 3).copy()), 0, 1, 3, 2)
    scores = c.op("Mul", c.op("MatMul", q, k), c.const(0.25))
    c.out("MatMul", c.op("Softmax", c.op("Where", c.feed(visible), scores, c.const(-np.inf))), v)


def shifted_windows(c: Sketch) -> None:
    """As in Swin: one bias for each head, and one mask for each window of every image."""
    images, windows, heads, length = 2, 4, 3, 49
    q, k, v = (c.random(images * windows, heads, length, 32) for _ in range(3))
    scores = c.op("MatMul", c.op("Mul", q, c.const(32**-0.5)), c.transpose(k, 0, 1, 3, 2))
    scores = c.op("Add", scores, make_mask(c, "table", images, heads, length, length))
    apart = c.const(np.where(c.rng.random((windows, 1, length, length)) < 0.3, -100.0, 0.0))
    scores = c.op("Add", c.reshape(scores, images, windows, heads, length, length), apart)
    scores = c.reshape(scores, images * windows, heads, length, length)
    c.out("MatMul", c.op("Softmax", scores), v)


def capped_scores(c: Sketch) -> None:
    q, k, v = (c.random(1, 2, 90, 64) for _ in range(3))
    scores = c.op("Div", c.op("MatMul", q, c.transpose(k, 0, 1, 3, 2)), c.const(16.0))
    c.out("MatMul", c.op("Softmax", c.op("Mul", c.op("Tanh", scores), c.const(2.0))), v)


def rising_scores(c: Sketch) -> None:
    """Scores rise along the keys, by little in the first head and by much in the last."""
    q, k, v = (c.random(1, 40, 520, 32) for _ in range(3))
    rise = c.const(np.linspace(0, 1, 520) * np.linspace(0, 60, 40)[:, None, None])
    c.out("Identity", attend(c, q, k, v, (1, 40, 520, 32), rise, guard=False))


def infinite_key(c: Sketch) -> None:
    """Its scores are minus infinity, though the queries that meet it are large."""
    q, k = c.normal(1, 2, 40, 32), c.normal(1, 2, 50, 32)
    q[..., 0], k[..., 0] = c.uniform(40, low=1e4, high=3e4), 0
    k[:, :, 7, 0] = -np.inf
    scores = c.op("MatMul", c.feed(q), c.transpose(c.feed(k), 0, 1, 3, 2))
    c.out("MatMul", c.op("Softmax", c.op("Mul", scores, c.const(0.125))), c.random(1, 2, 50, 32))


def channels_first(c: Sketch) -> None:
    """As convolutional networks write it."""
    qkv = c.reshape(layer(c, c.random(2, 32, 9, 10), 32, 128, (1, 1)), 2, 2, 64, 90)
    q, k, v = c.multi("Split", [qkv, c.const([16, 16, 32])], 3, axis=2)
    scores = c.op("Mul", c.op("MatMul", c.transpose(q, 0, 1, 3, 2), k), c.const(0.25))
    mixed = c.op("MatMul", v, c.transpose(c.op("Softmax", scores, axis=-1), 0, 1, 3, 2))
    c.out("Identity", layer(c, c.reshape(mixed, 2, 64, 9, 10), 64, 32, (1, 1)))


def self_attention(c: Sketch, batch: int, length: int, heads: int) -> None:
    """With its projections, so that the heads are strided views of one product."""
    width, shape = heads * 64, (batch, heads, length, 64)
    x = c.random(batch, length, width)
    q, k, v = (
        c.transpose(c.reshape(c.linear(x, width, width), batch, length, heads, 64), 0, 2, 1, 3)
        for _ in range(3)
    )
    mask = make_mask(c, "padding", batch, heads, length, length)
    mixed = c.transpose(attend(c, q, k, v, shape, mask, guard=True), 0, 2, 1, 3)
    c.out("Add", c.linear(c.reshape(mixed, batch, length, width), width, width), x)


def rotary(c: Sketch, length: int, size: int) -> Callable[[str], str]:
    angle = c.rng.uniform(0, 6, (length, size))
    cos, sin = (c.feed(f(angle).astype(c.dtype)) for f in (np.cos, np.sin))

    def rotate(x: str) -> str:
        low, high = c.multi("Split", [x], 2, axis=3, num_outputs=2)
        swapped = c.op("Concat", c.op("Neg", high), low, axis=-1)
        return c.op("Add", c.op("Mul", x, cos), c.op("Mul", swapped, sin))

    return rotate


def decode(
    c: Sketch, cached: int, heads: int, share: int, size: int, new: int = 1, masks: bool = False
) -> None:
    """Rotates the new queries and keys, and appends to a cache."""
    rotate = rotary(c, new, size)
    groups, keys = heads // share, cached + new
    past = c.random(2, 1, groups, cached, size)
    q = rotate(c.random(1, heads, new, size))
    rows = rotate(c.random(1, groups, new, size)), c.random(1, groups, new, size)
    joined = [
        c.op("Concat", c.op("Gather", past, c.const(index)), row, axis=2)
        for index, row in enumerate(rows)
    ]
    k, v = (share_heads(c, x, (1, groups, keys, size), share) for x in joined)
    mask = make_mask(c, "causal", 1, heads, new, keys) if new > 1 else None
    mask = c.random(1, heads, new, keys) if masks else mask
    c.out("Identity", attend(c, q, k, v, (1, heads, keys, size), mask, guard=False))
    c.outputs.append(rows[0])


def normed_rotary(c: Sketch, length: int, size: int) -> None:
    """As Qwen3 prepares its queries: each head is normalised, and then rotated."""
    x = c.random(2, length, 3, size)
    squares = c.op("ReduceMean", c.op("Mul", x, x), c.const([-1]))
    normed = c.op("Div", x, c.op("Sqrt", c.op("Add", squares, c.const(1e-6))))
    gained = c.op("Mul", normed, c.const(c.rng.uniform(0.5, 1.5, size)))
    c.out("Identity", rotary(c, length, size)(c.transpose(gained, 0, 2, 1, 3)))


SIZES: Builders = {
    "head_32": partial(attention, queries=128, size=32),
    "head_40": partial(attention, queries=70, size=40),
    "head_64": partial(attention, queries=197, heads=3),
    "head_80": partial(attention, queries=65, keys=129, size=80),
    "head_96": partial(attention, queries=100, size=96, batch=2),
    "head_128": partial(attention, queries=256, size=128),
    "head_256": partial(attention, queries=130, size=256, heads=1),
    "head_odd": partial(attention, queries=17, size=13),
    "narrow_values": partial(attention, queries=96, size=192, value_size=128),
    "channels_first": channels_first,
    "few_keys": partial(attention, queries=300, keys=7),
    "normed_rotary": partial(normed_rotary, length=37, size=128),
    "normed_rotary_odd": partial(normed_rotary, length=5, size=20),
}
MASKS: Builders = {
    "one_masked_tile": partial(attention, queries=64, batch=6, mask="padding"),
    "causal": partial(attention, queries=384, size=128, mask="causal"),
    "causal_odd": partial(attention, queries=203, mask="causal"),
    "causal_offset": partial(attention, queries=70, keys=333, mask="causal"),
    "window": partial(attention, queries=400, mask="window"),
    "padding": partial(attention, queries=131, batch=3, mask="padding"),
    "late_keys": partial(attention, queries=40, keys=300, mask="late_keys"),
    "hidden_rows": partial(attention, queries=77, batch=2, mask="hidden_rows"),
    "bias": partial(attention, queries=49, size=32, batch=2, heads=3, mask="bias"),
    "table": partial(attention, queries=70, keys=136, batch=2, mask="table"),
    "turned_table": partial(attention, queries=24, keys=131, mask="turned_table"),
    "table_and_input": partial(attention, queries=37, size=32, batch=2, mask="table_and_input"),
    "causal_table": partial(attention, queries=135, mask="causal_table"),
    "shifted_windows": shifted_windows,
    "grouped_heads": partial(attention, queries=150, batch=2, heads=6, share=3, mask="causal"),
    "capped_scores": capped_scores,
    "self_attention": partial(self_attention, batch=2, length=100, heads=3),
}
DECODE: Builders = {
    "decode": partial(decode, cached=511, heads=32, share=4, size=64),
    "decode_short": partial(decode, cached=2, heads=3, share=1, size=80),
    "decode_biased": partial(decode, cached=141, heads=2, share=2, size=32, masks=True),
    "decode_biased_odd": partial(decode, cached=600, heads=2, share=1, size=64, masks=True),
    "decode_first_token": partial(decode, cached=0, heads=4, share=2, size=32),
    "decode_long": partial(decode, cached=4100, heads=4, share=4, size=128),
    "decode_four_tokens": partial(decode, cached=97, heads=4, share=2, size=256, new=4),
    "decode_many": partial(
        attention, queries=1, keys=77, batch=9, heads=8, share=4, mask="padding"
    ),
    "decode_many_odd": partial(
        attention, queries=3, keys=290, size=40, heads=42, share=7, mask="causal"
    ),
    "decode_many_deep": partial(
        attention, queries=1, keys=33, size=256, batch=17, heads=2, share=2
    ),
    "decode_padding": partial(attention, queries=1, keys=301, batch=3, mask="padding"),
    "decode_hidden_rows": partial(attention, queries=2, keys=200, mask="hidden_rows"),
}
LARGE: Builders = {
    "many_heads": partial(attention, queries=197, batch=16, heads=12),
    "long_causal": partial(attention, queries=2048, size=128, heads=10, mask="causal"),
    "key_spans": partial(attention, queries=333, size=40, batch=10, heads=4, mask="key_kinds"),
    "short_texts_with_holes": partial(
        attention, queries=126, size=32, batch=24, heads=12, mask="holes"
    ),
    "query_spans": partial(attention, queries=333, size=40, batch=8, heads=5, mask="query_kinds"),
    "causal_padding": partial(
        attention, queries=256, size=128, batch=4, heads=16, share=4, mask="causal_padding"
    ),
    "selected_keys": selected_keys,
    "one_wide_tile": partial(attention, queries=4096, keys=256, size=32, batch=4),
    "rising_scores": rising_scores,
    "many_sequences": partial(self_attention, batch=16, length=384, heads=4),
}
