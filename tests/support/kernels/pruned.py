"""Layers whose widths fill no whole packets, as in pruned networks."""

from __future__ import annotations

from functools import partial

import numpy as np

from models.harness.sketch import Builders, Sketch
from tests.support.kernels.convolutions import layer


def silu(c: Sketch, x: str) -> str:
    return c.op("Mul", x, c.op("Sigmoid", x))


def inverted_residual(c: Sketch, wide: int, size: int, *, excites: bool) -> None:
    x = silu(c, layer(c, c.random(2, 16, 15, 14), 16, wide, (1, 1)))
    x = silu(c, layer(c, x, wide, wide, (size, size), group=wide))
    if excites:
        few = c.op("Relu", layer(c, c.op("GlobalAveragePool", x), wide, 6, (1, 1)))
        x = c.op("Mul", x, c.op("Sigmoid", layer(c, few, 6, wide, (1, 1))))
    c.outputs.append(layer(c, x, wide, 24, (1, 1)))


def residual_stream(c: Sketch) -> None:
    x = layer(c, c.random(2, 8, 13, 12), 8, 18, (3, 3))
    for inner in (11, 21):
        y = c.op("Relu", layer(c, x, 18, inner, (3, 3)))
        x = c.op("Relu", c.op("Add", x, layer(c, y, inner, 18, (3, 3))))
    c.outputs += [x, layer(c, c.op("MaxPool", x, kernel_shape=[2, 2]), 18, 16, (1, 1))]


def gated_mlp(c: Sketch, rows: int) -> None:
    x = c.random(rows, 64)
    gate, up = (c.linear(x, 64, 171, bias=False) for _ in range(2))
    c.outputs.append(c.linear(c.op("Mul", silu(c, gate), up), 171, 64))


def infinite_input(c: Sketch) -> None:
    """Every real channel recovers from it, but zero times infinity would not."""
    x = c.normal(40, 16)
    x[3, 5] = np.inf
    c.outputs.append(c.linear(c.op("Tanh", c.linear(c.feed(x), 16, 13)), 13, 8))


def ghost(c: Sketch, width: int) -> None:
    """Both results are joined, so neither gets spare channels."""
    x = c.op("Relu", layer(c, c.random(2, 16, 14, 12), 16, width, (1, 1)))
    both = c.op("Concat", x, layer(c, x, width, width, (3, 3), group=width), axis=1)
    c.outputs.append(layer(c, both, 2 * width, 16, (1, 1)))


def mixed_windows(c: Sketch) -> None:
    """Each depthwise convolution reads a part of one activated Concat."""
    image = c.random(2, 16, 12, 14)
    x = silu(c, c.op("Concat", *(layer(c, image, 16, 20, (1, 1)) for _ in range(2)), axis=1))
    for start, end, size in ((0, 14, 3), (14, 27, 5), (27, 40, 7)):
        part, width = c.slice(x, 1, start, end), end - start
        c.outputs.append(layer(c, part, width, width, (size, size), group=width))


def colour_filters(c: Sketch) -> None:
    c.out("Relu", layer(c, c.random(2, 3, 50, 46), 3, 24, (1, 1), strides=[2, 2]))


LAYERS: Builders = {
    "pruned_block": partial(inverted_residual, wide=58, size=3, excites=False),
    "pruned_excited_block": partial(inverted_residual, wide=75, size=5, excites=True),
    "pruned_stream": residual_stream,
    "pruned_mlp": partial(gated_mlp, rows=70),
    "pruned_vector": partial(gated_mlp, rows=1),
    "infinite_input": infinite_input,
    "ghost_of_12": partial(ghost, width=12),
    "ghost_of_9": partial(ghost, width=9),
    "mixed_windows": mixed_windows,
    "colour_filters": colour_filters,
}
