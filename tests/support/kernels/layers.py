"""Norms and other short reductions between products, whose epilogues take them in."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from models.harness.sketch import Builders, Sketch
from tests.support.kernels.products import rms_norm
from tests.support.kernels.reductions import affine

Norm = Callable[[Sketch, str, int], str]


def layer_norm(c: Sketch, x: str, width: int) -> str:
    return c.op("LayerNormalization", x, *affine(c, width))


def spelled_out(c: Sketch, x: str, width: int) -> str:
    """As exporters write a layer norm before opset 17."""
    last, (gain, shift) = c.const([-1]), affine(c, width)
    centred = c.op("Sub", x, c.op("ReduceMean", x, last))
    variance = c.op("ReduceMean", c.op("Pow", centred, c.const(2.0)), last)
    unit = c.op("Div", centred, c.op("Sqrt", c.op("Add", variance, c.const(1e-5))))
    return c.op("Add", c.op("Mul", unit, gain), shift)


def norm_after(c: Sketch, rows: tuple[int, ...], width: int, norm: Norm = layer_norm) -> None:
    """As in BERT: the residual is the norm's result."""
    x = norm(c, c.linear(c.random(*rows, 64), 64, width), width)
    x = norm(c, c.op("Add", c.linear(x, width, 96), c.random(*rows, 96)), 96)
    wide = c.op("Relu", c.linear(x, 96, 200))
    x = norm(c, c.op("Add", c.linear(wide, 200, 96), x), 96)
    c.out("Identity", c.linear(x, 96, 40))


def norm_before(c: Sketch, rows: int, width: int, norm: Norm) -> None:
    """As in GPT and Llama, with a gate, and three products that become one."""
    x = c.op("Add", c.linear(c.random(rows, 72), 72, width), c.random(rows, width))
    normed = norm(c, x, width)
    gate, up = (c.linear(normed, width, 136, bias=False) for _ in range(2))
    x = c.op("Add", c.linear(c.op("Mul", c.op("Sigmoid", gate), up), 136, width), x)
    normed = norm(c, x, width)
    parts = [c.linear(normed, width, columns) for columns in (64, 32, 32)]
    c.out("Concat", *parts, axis=1)


def off_centre(c: Sketch) -> None:
    x = c.op("Add", c.linear(c.random(20, 64), 64, 256), c.const(3.0))
    c.out("Identity", c.linear(layer_norm(c, x, 256), 256, 48))


def constant_rows(c: Sketch) -> None:
    """Where the product adds nothing, the norm's result is its shift, however small epsilon is."""
    given = c.normal(12, 64)
    given[::2] = 0
    levels = c.feed(np.ones((12, 128), c.dtype) * np.arange(12, dtype=c.dtype)[:, None] / 8)
    x = c.op("Add", c.linear(c.feed(given), 64, 128, bias=False), levels)
    normed = c.op("LayerNormalization", x, *affine(c, 128), epsilon=1e-12)
    c.out("Identity", c.linear(normed, 128, 32))


def softmax_in_blocks(c: Sketch) -> None:
    c.out("Softmax", c.reshape(c.linear(c.random(37, 48), 48, 96), 37, 3, 32))


def blocks_of_other_rows(c: Sketch) -> None:
    """Blocks of 32 that do not lie along the product's columns."""
    flipped = c.transpose(c.linear(c.random(32, 48), 48, 64), 1, 0)
    c.out("ReduceMax", flipped, c.const([1]))


def scaled_rows(c: Sketch) -> None:
    top = c.op("ReduceMax", c.op("Cast", c.random(3, 21, 10), to=1), c.const([2]))
    c.out("Mul", c.linear(c.random(3, 21, 48), 48, 72), c.op("Cast", top, to=c.element))


BETWEEN_PRODUCTS: Builders = {
    "norm_after": partial(norm_after, rows=(2, 37), width=768),
    "norm_after_spelled_out": partial(norm_after, rows=(5,), width=32, norm=spelled_out),
    "norm_before": partial(norm_before, rows=130, width=160, norm=layer_norm),
    "rms_norm_before": partial(norm_before, rows=8, width=4608, norm=rms_norm),
    "norm_off_centre": off_centre,
    "constant_rows": constant_rows,
    "softmax_in_blocks": softmax_in_blocks,
    "blocks_of_other_rows": blocks_of_other_rows,
    "scaled_rows": scaled_rows,
}
