"""Float32 graphs with constants, fills or inputs that 16 bits cannot hold."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from onnx import TensorProto

from models.harness.case import Case
from models.harness.compare import Tolerance
from models.harness.sketch import Sketch

LOWEST = float(np.finfo(np.float32).min)


def layer(c: Sketch) -> str:
    """From 1 to 4, with no terms that cancel, so that each element can be judged by itself."""
    return c.op("MatMul", c.feed(c.uniform(8, 16, low=0.5, high=1)), positive_weights(c, 16))


def positive_weights(c: Sketch, depth: int, scale: float = 1) -> str:
    return c.const(c.uniform(depth, 8, low=2 * scale / depth, high=4 * scale / depth))


def some(c: Sketch) -> str:
    return c.feed(c.rng.random((8, 8)) < 0.5)


def attention(c: Sketch, masked: Callable[[str], str]) -> None:
    weights = c.op("Softmax", masked(c.op("MatMul", c.random(8, 16, scale=0.2), c.random(16, 8))))
    c.out("MatMul", weights, c.feed(c.uniform(8, 16, low=1, high=2)))


def mask_inputs(c: Sketch) -> None:
    """The first rows are hidden entirely, as in a batch that is padded on the left."""
    visible = np.tri(8, dtype=bool) & (np.arange(8) >= 3)
    mask = np.where(visible, 0, LOWEST).astype(np.float32)
    attention(c, lambda s: c.op("Add", s, c.feed(mask)))
    attention(c, lambda s: c.op("Add", c.op("Mul", s, c.const(0.3)), c.op("Neg", c.feed(-mask))))
    attention(c, lambda s: c.op("Where", c.feed(visible), s, c.feed(np.array(-1e30, np.float32))))
    halves = [c.feed(half) for half in np.split(mask, 2)]
    attention(c, lambda s: c.op("Add", s, c.op("Concat", *halves, axis=0)))


def large_constants(c: Sketch) -> None:
    c.out("Add", c.op("Add", layer(c), c.const(1.7e9)), layer(c))
    far = c.op("Where", some(c), layer(c), c.const(1e10))
    c.out("Less", far, c.const(1e9))
    c.out("ReduceMax", c.op("Min", c.op("Mul", far, layer(c)), c.const(1e12)), c.const([0]))
    c.out("MatMul", far, positive_weights(c, 8))
    c.out("Max", layer(c), c.const(1e20))
    c.out("Concat", layer(c), c.const(np.full((1, 8), LOWEST)), axis=0)
    c.out("Mul", c.op("Mul", layer(c), c.const(3000.0)), c.const(3000.0))


def large_ranges(c: Sketch) -> None:
    c.out("Add", layer(c), c.op("Range", c.const(70000.0), c.const(70008.0), c.const(1.0)))


def fills(c: Sketch) -> None:
    for fill in (1e10, LOWEST / 8, 1e-12):
        padded = c.op("Pad", layer(c), c.const([1, 0, 0, 0]), c.const(fill))
        c.out("Mul", padded, c.op("ReduceMax", layer(c), c.const([0])))
    whole = c.op("Expand", c.const(3e9), c.const([2, 8]))
    c.out("ScatterND", layer(c), c.feed(np.array([[1], [5]])), whole)


def markers(c: Sketch) -> None:
    marked = c.op("Where", some(c), layer(c), c.const(-9999.0))
    c.out("Equal", c.op("Where", some(c), marked, layer(c)), c.const(-9999.0))


def tiny_constants(c: Sketch) -> None:
    tiny = c.op("Mul", layer(c), c.const(1e-10))
    c.out("Mul", tiny, layer(c))
    c.out("Mul", c.op("MatMul", tiny, positive_weights(c, 8)), layer(c))
    c.out("Mul", c.op("Mul", layer(c), c.const(1e-4)), c.const(1e-4))
    c.out("Mul", c.op("Sigmoid", layer(c)), c.const(np.geomspace(1e-12, 1, 8)))
    c.out("Log", c.op("Where", some(c), c.op("Exp", layer(c)), c.const(1e-20)))


def epsilons(c: Sketch) -> None:
    y = c.op("Where", some(c), layer(c), c.const(0.0))
    c.out("Div", y, c.op("Add", y, c.const(1e-12)))
    c.out("Mul", y, c.op("Reciprocal", c.op("Max", y, c.const(1e-12))))


def extreme_weights(c: Sketch) -> None:
    for scale in (1e8, 1e-12):
        y = c.op("Relu", c.op("MatMul", layer(c), positive_weights(c, 8, scale)))
        c.out("Mul", c.op("MatMul", y, positive_weights(c, 8)), layer(c))
        table = c.const(c.uniform(512, 8, low=scale, high=2 * scale))
        c.out("Mul", c.op("Gather", table, c.feed(np.arange(8))), layer(c))


def extreme_inputs(c: Sketch) -> None:
    for size in (1.7e9, 1e-12):
        given = c.feed(c.uniform(8, low=size, high=2 * size))
        c.out("Mul", c.op("Mul", layer(c), given), layer(c))
        c.out("Div", layer(c), given)
        c.out("Concat", layer(c), c.reshape(given, 1, 8), axis=0)
        c.out("Add", c.op("Where", some(c), layer(c), given), layer(c))
    c.out("Add", layer(c), c.op("Cast", c.feed(np.full(8, 1700000000)), to=TensorProto.FLOAT))


def extreme_cases(relative: float) -> list[Case]:
    builders = [mask_inputs, large_constants, fills, markers, tiny_constants, epsilons]
    cases = []
    for build in (*builders, extreme_weights, extreme_inputs, large_ranges):
        build(c := Sketch(build.__name__))
        cases.append(c.finish(Tolerance(relative=relative)))
    return cases
