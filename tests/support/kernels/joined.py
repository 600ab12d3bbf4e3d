"""Products that share a kernel: two that are added, and two in a row."""

from __future__ import annotations

from functools import partial

import numpy as np

from models.harness.sketch import Builders, Sketch
from tests.support.kernels.convolutions import layer
from tests.support.kernels.levels import exact_weights, requantized


def added(c: Sketch, rows: int, first: int, second: int, n: int) -> None:
    terms = (c.linear(c.random(rows, depth), depth, n) for depth in (first, second))
    c.out("Relu", c.op("Add", *terms))


def added_to_residual(c: Sketch) -> None:
    """As where attention and an MLP run side by side. One term is added before the other exists."""
    x = c.random(3, 23, 128)
    partial_sum = c.op("Add", x, c.linear(c.op("Tanh", x), 128, 128))
    hidden = c.op("Relu", c.linear(x, 128, 192))
    c.out("Add", partial_sum, c.linear(hidden, 192, 128, bias=False))


def three_terms(c: Sketch) -> None:
    c.out("Sum", *(c.linear(c.random(50, 64), 64, 40) for _ in range(3)))


def term_that_is_read(c: Sketch) -> None:
    first, second = (c.linear(c.random(50, 64), 64, 32) for _ in range(2))
    c.out("Mul", c.op("Add", first, second), first)


def turned_term(c: Sketch) -> None:
    """The two have their rows in different orders."""
    turned = c.transpose(c.op("Tanh", c.random(7, 5, 64)), 1, 0, 2)
    c.out("Add", c.linear(c.random(5, 7, 128), 128, 72), c.linear(turned, 64, 72))


def shortcut(c: Sketch, batch: int, stride: int, *, comes_first: bool) -> None:
    x = c.op("Relu", layer(c, c.random(batch, 8, 13, 15), 8, 128, (1, 1)))
    strided = partial(layer, c, x, 128, strides=[stride] * 2)
    h = c.op("Relu", strided(64, (3, 3)))
    terms = [partial(layer, c, h, 64, 160, (1, 1)), partial(strided, 160, (1, 1))]
    c.out("Relu", c.op("Add", *(term() for term in terms[:: -1 if comes_first else 1])))


def mlp(c: Sketch, rows: int, k: int, hidden: int, n: int) -> None:
    between = c.op("Gelu", c.linear(c.random(rows, k), k, hidden))
    c.out("Add", c.linear(between, hidden, n), c.random(rows, n))


def residual_between(c: Sketch, rows: int, k: int, wide: int, n: int) -> None:
    """What lies between the two is an output too."""
    total = c.op("Add", c.linear(c.random(rows, k), k, wide), c.random(rows, wide))
    c.out("Relu", c.linear(c.out("Relu", total), wide, n))


def projected_block(c: Sketch, rows: int) -> None:
    """The first product is a sum of two, one of them with a stride."""
    x = c.op("Relu", layer(c, c.random(1, 8, rows // 25, 100), 8, 64, (1, 1)))
    h = c.op("Relu", layer(c, x, 64, 64, (3, 3), strides=[2, 2]))
    terms = layer(c, h, 64, 256, (1, 1)), layer(c, x, 64, 256, (1, 1), strides=[2, 2])
    c.out("Relu", layer(c, c.op("Relu", c.op("Add", *terms)), 256, 32, (1, 1)))


def levels_between(c: Sketch, rows: int, k: int, hidden: int, n: int) -> None:
    x = requantized(c, c.random(rows, k), 2**-5, np.int8(-7))
    y = c.op("Relu", c.op("MatMul", x, exact_weights(c, k, hidden, axis=1)))
    y = requantized(c, y, 2**-5, np.uint8(3))
    c.out("MatMul", y, exact_weights(c, hidden, n, axis=1))


def pairs(rows: int) -> Builders:
    return {
        "mlp": partial(mlp, rows=rows + 5, k=40, hidden=288, n=56),
        "residual_between": partial(residual_between, rows=rows, k=64, wide=256, n=64),
        "wide_between": partial(residual_between, rows=rows - 9, k=64, wide=448, n=32),
        "long_mlp": partial(mlp, rows=rows + 70, k=32, hidden=1920, n=32),
        "projected_block": partial(projected_block, rows=rows),
    }


# Their last tiles end within a consumer's rows, or before them.
WGMMA_PAIRS: Builders = {
    "kept_mlp": partial(mlp, rows=51011, k=96, hidden=384, n=96),
    "streamed_mlp": partial(mlp, rows=49160, k=136, hidden=704, n=184),
    "widest_mlp": partial(mlp, rows=33700, k=40, hidden=640, n=248),
}


def byte_pairs(rows: int) -> Builders:
    return {
        "levels_between": partial(levels_between, rows=rows + 3, k=80, hidden=256, n=40),
        "wide_levels": partial(levels_between, rows=rows, k=64, hidden=704, n=32),
    }


SUMS: Builders = {
    "added": partial(added, rows=150, first=64, second=192, n=136),
    "added_few_rows": partial(added, rows=19, first=1024, second=1536, n=48),
    "added_odd_columns": partial(added, rows=70, first=128, second=64, n=13),
    "added_to_residual": added_to_residual,
    "three_terms": three_terms,
    "term_that_is_read": term_that_is_read,
    "turned_term": turned_term,
    "shortcut": partial(shortcut, batch=2, stride=1, comes_first=False),
    "strided_shortcut": partial(shortcut, batch=3, stride=2, comes_first=False),
    "strided_shortcut_first": partial(shortcut, batch=1, stride=2, comes_first=True),
}
# So many rows make a pair worth it on a GPU with slow memory, and on any.
FEW_ROWS, MANY_ROWS = 6400, 64000
