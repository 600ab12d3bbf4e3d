"""Layers of which few rows are read."""

from __future__ import annotations

from functools import partial

import numpy as np

from models.harness.sketch import Builders, Sketch
from tests.support.kernels.attention import attend, make_mask
from tests.support.kernels.convolutions import layer
from tests.support.kernels.layers import layer_norm


def one_token(c: Sketch, batch: int, token: int, mask: str) -> None:
    """A transformer's last layer, with its rows flattened as Gemm has them."""
    length, heads, width = 37, 2, 128
    x = c.random(batch * length, width)
    q, k, v = (
        c.transpose(c.reshape(c.linear(x, width, width), batch, length, heads, 64), 0, 2, 1, 3)
        for _ in range(3)
    )
    terms = make_mask(c, mask, batch, heads, length, length)
    mixed = attend(c, q, k, v, (batch, heads, length, 64), terms, guard=True)
    mixed = c.reshape(c.transpose(mixed, 0, 2, 1, 3), batch * length, width)
    x = layer_norm(c, c.op("Add", c.linear(mixed, width, width), x), width)
    x = c.op("Add", c.linear(c.op("Relu", c.linear(x, width, 200)), 200, width), x)
    c.out("Gather", c.reshape(x, batch, length, width), c.const(np.int64(token)), axis=1)


def cropped(c: Sketch) -> None:
    """One part takes in the border, and the other every third pixel."""
    x = c.op("Relu", layer(c, c.random(2, 32, 30, 34), 32, 64, (3, 3)))
    x = layer(c, x, 64, 40, (3, 3))
    c.out("Identity", c.slice(c.slice(x, 2, 0, 9), 3, 20, 31))
    x = layer(c, c.random(2, 64, 19, 23), 64, 24, (3, 3))
    c.out("Identity", c.slice(c.slice(x, 2, 1, 19, 3), 3, 22, 0, -3))


LAYERS: Builders = {
    "first_token": partial(one_token, batch=9, token=0, mask="padding"),
    "last_token": partial(one_token, batch=1, token=-1, mask="causal"),
    "inner_token": partial(one_token, batch=3, token=20, mask="causal"),
    "cropped": cropped,
}
