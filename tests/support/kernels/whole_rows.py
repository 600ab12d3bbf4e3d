"""Row kernels that the product before takes in."""

from __future__ import annotations

from functools import partial

import numpy as np

from models.harness.sketch import Builders, Sketch
from tests.support.kernels.convolutions import layer
from tests.support.kernels.layers import layer_norm
from tests.support.kernels.levels import E4M3, coarse, float8_input, float8_weights
from tests.support.kernels.products import rms_norm
from tests.support.kernels.quantized import levels

# More than one tile for each multiprocessor, and no whole number of them.
MANY = 17011


def with_residual(c: Sketch, rows: int, k: int, n: int) -> str:
    return c.op("Add", c.linear(c.random(rows, k), k, n), c.random(rows, n))


def norm_in_place(c: Sketch, rows: int, k: int, n: int) -> None:
    c.out("Identity", layer_norm(c, with_residual(c, rows, k, n), n))


def norm_beside(c: Sketch, rows: int, k: int, n: int) -> None:
    """The norm's input is needed too, as the next residual is."""
    c.out("Identity", rms_norm(c, c.out("Identity", with_residual(c, rows, k, n)), n))


def plain_norm_beside(c: Sketch) -> None:
    """Shallow enough for three consumers, which have the fewest registers."""
    c.out("Identity", layer_norm(c, c.out("Identity", c.linear(c.random(25088, 96), 96, 192)), 192))


def two_layers(c: Sketch) -> None:
    """The first norm is the second product's residual."""
    x = c.op("Tanh", c.random(9001, 320))
    for k in (40, 104):
        x = layer_norm(c, c.op("Add", c.linear(c.random(9001, k), k, 320), x), 320)
    c.out("ReduceMax", x, c.const([0]))


def softmax_rows(c: Sketch) -> None:
    c.out("Softmax", c.linear(c.random(3 * MANY, 64), 64, 96))


def norm_of_levels(c: Sketch) -> None:
    x = coarse(c, c.random(2 * MANY - 999, 208), 2**-5, np.int8(-7))
    weights = c.op("DequantizeLinear", c.const(levels(c, np.int8, 208, 384)), c.const(2**-10))
    total = c.op("Add", c.op("MatMul", x, weights), c.random(2 * MANY - 999, 384))
    c.out("Identity", layer_norm(c, total, 384))


def norm_of_float8(c: Sketch) -> None:
    x = float8_input(c, E4M3, 2 * MANY - 999, 272)
    product = c.op("MatMul", x, float8_weights(c, E4M3, 272, 128, axis=1))
    c.out("Identity", layer_norm(c, product, 128))


def only_extremes(c: Sketch) -> None:
    x = c.linear(c.random(MANY, 48), 48, 160)
    c.out("Sub", c.op("ReduceMax", x, c.const([1])), c.op("ReduceMin", x, c.const([1])))


def norm_of_channels(c: Sketch) -> None:
    x = layer(c, c.op("Tanh", c.random(3, 128, 160, 154)), 128, 128, (2, 2), strides=[2, 2])
    c.out("Identity", layer_norm(c, c.transpose(x, 0, 2, 3, 1), 128))


FOLDED: Builders = {
    "longest_rows": partial(norm_in_place, rows=33011, k=200, n=384),
    "one_tile_each": partial(norm_in_place, rows=12800, k=72, n=256),
    "norm_beside": partial(norm_beside, rows=2 * MANY, k=96, n=192),
    "plain_norm_beside": plain_norm_beside,
    "two_layers": two_layers,
    "softmax_rows": softmax_rows,
    "norm_of_levels": norm_of_levels,
    "norm_of_float8": norm_of_float8,
    "only_extremes": only_extremes,
    "norm_of_channels": norm_of_channels,
}
