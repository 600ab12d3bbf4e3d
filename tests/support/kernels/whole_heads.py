"""Attention over short sequences, which the product before takes in."""

from __future__ import annotations

from functools import partial

import numpy as np

from models.harness.sketch import Builders, Sketch
from tests.support.kernels.attention import attend, make_mask


def self_attention(
    c: Sketch,
    x: str,
    shape: tuple[int, int, int, int],
    width: int,
    mask: str | None = None,
    packed: str = "",
) -> str:
    """`shape` is that of the keys. One layer gives all three if they are `packed`, "by_kind" as in
    GPT-2, with the values first, or "by_head" as in GPT-NeoX."""
    batch, heads, length, size = shape
    if packed:
        parts = (3, heads) if packed == "by_kind" else (heads, 3)
        every = c.reshape(c.linear(x, width, 3 * heads * size), batch, length, *parts, size)
        axis = 2 if packed == "by_kind" else 3
        v, q, k = (c.slice(every, axis, part, part + 1) for part in range(3))
    else:
        q, k, v = (c.linear(x, width, heads * size) for _ in range(3))
    q, k, v = (c.transpose(c.reshape(y, batch, length, heads, size), 0, 2, 1, 3) for y in (q, k, v))
    bias = mask and make_mask(c, mask, batch, heads, length, length)
    guard = mask in ("padding", "key_kinds", "hidden_rows")
    results = attend(c, q, k, v, shape, bias, guard=guard)
    return c.reshape(c.transpose(results, 0, 2, 1, 3), batch, length, heads * size)


def sequences(c: Sketch, shape: tuple[int, int, int, int], width: int = 72, **options: str) -> None:
    x = c.random(shape[0], shape[2], width)
    c.out("Identity", self_attention(c, x, shape, width, **options))


def windows(c: Sketch, images: int = 15, heads: int = 3) -> None:
    """As in Swin, the product gathers the rows of each window."""
    x = c.reshape(c.random(images, 14, 21, 96), images, 2, 7, 3, 7, 96)
    x = c.reshape(c.transpose(x, 0, 1, 3, 2, 4, 5), 6 * images, 49, 96)
    c.out("Identity", self_attention(c, x, (6 * images, heads, 49, 32), 96, "table"))


def beside_nan(c: Sketch) -> None:
    """A tile also holds the first tokens of the next sequence."""
    x = c.normal(150, 41, 40)
    x[7::9, :3] = np.nan
    c.out("Identity", self_attention(c, c.feed(x), (150, 2, 41, 32), 40))


def gated_results(c: Sketch) -> None:
    results = self_attention(c, c.random(140, 64, 64), (140, 2, 64, 64), 64)
    c.out("Mul", results, c.op("Sigmoid", c.random(140, 64, 128)))


# From four million scores on, a mask gets spans.
ATTENDED: Builders = {
    "padded_texts": partial(sequences, shape=(67, 4, 128, 32), mask="padding"),
    "kinds_of_padding": partial(sequences, shape=(101, 4, 107, 32), mask="key_kinds"),
    "causal_texts": partial(sequences, shape=(91, 3, 120, 64), mask="causal", packed="by_kind"),
    "causal_padded_texts": partial(sequences, shape=(99, 4, 122, 32), mask="causal_padding"),
    "few_hidden_rows": partial(sequences, shape=(71, 2, 33, 32), mask="hidden_rows"),
    "head_after_head": partial(sequences, shape=(75, 4, 50, 32), packed="by_head"),
    "deep_rows": partial(sequences, shape=(65, 2, 128, 64), width=776),
    "windows": windows,
    "beside_nan": beside_nan,
    "gated_results": gated_results,
}
