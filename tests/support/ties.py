"""Graphs that compare a computed value with a copy of itself, such as its row's maximum.

However the value is rounded, each row must find its maximum. Only that is an output.
"""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from models.harness.case import Case
from models.harness.compare import ROUNDING
from models.harness.sketch import Sketch

ROWS, COLUMNS = 24, 40


def pointwise(c: Sketch) -> str:
    return c.op("Mul", c.op("Exp", c.random(ROWS, COLUMNS)), c.op("Abs", c.random(ROWS, COLUMNS)))


def layer(c: Sketch) -> str:
    return c.op("Softplus", c.linear(c.random(ROWS, 16), 16, COLUMNS))


def scaled_output(c: Sketch) -> str:
    """A cheap function of a value that is in memory anyway."""
    c.outputs.append(stored := layer(c))
    return c.op("Mul", stored, c.const(0.3))


def transposed_sum(c: Sketch) -> str:
    """No kernel holds both terms, so every reader adds them itself."""
    turned = c.transpose(c.op("Abs", c.linear(c.random(COLUMNS, 16), 16, ROWS)), 1, 0)
    return c.op("Add", c.op("Mul", turned, c.const(0.3)), pointwise(c))


def softmax(c: Sketch) -> str:
    return c.op("Softmax", c.linear(c.random(ROWS, 16), 16, COLUMNS))


def also_floored(c: Sketch) -> str:
    """--precision fp16 keeps it in float32 for the sake of one reader."""
    x = c.op("Mul", layer(c), c.const(0.3))
    c.out("Min", c.op("Floor", x), c.const(0.0))
    return x


def maximum(c: Sketch, x: str, axis: int) -> str:
    return c.op("ReduceMax", x, c.const([axis]))


def equal(c: Sketch, x: str, axis: int) -> str:
    return c.op("Equal", x, maximum(c, x, axis))


def no_distance(c: Sketch, x: str, axis: int) -> str:
    return c.op("Equal", c.op("Abs", c.op("Sub", x, maximum(c, x, axis))), c.const(0.0))


def sign(c: Sketch, x: str, axis: int) -> str:
    signs = c.op("Sign", c.op("Sub", x, maximum(c, x, axis)))
    return c.op("Equal", signs, c.const(0.0))


def whole_share(c: Sketch, x: str, axis: int) -> str:
    """As an image is scaled to bytes."""
    least = c.op("ReduceMin", x, c.const([axis]))
    share = c.op("Div", c.op("Sub", x, least), c.op("Sub", maximum(c, x, axis), least))
    level = c.op("Cast", c.op("Mul", share, c.const(255.0)), to=TensorProto.INT32)
    return c.op("Equal", c.op("Cast", level, to=TensorProto.INT64), c.const(255))


def top_k(c: Sketch, x: str, axis: int) -> str:
    largest, _ = c.multi("TopK", [x, c.const([1])], 2, axis=axis)
    return c.op("Equal", c.op("Sub", largest, x), c.const(0.0))


def chosen(c: Sketch, x: str, axis: int) -> str:
    return c.op("Equal", x, c.op("GatherElements", x, c.op("ArgMax", x, axis=axis), axis=axis))


def peaks(c: Sketch, x: str, axis: int) -> str:
    """As a detector finds the peaks of a heat map."""
    heat = c.reshape(x, 1, 1, ROWS, COLUMNS)
    window, pads = ([3, 1], [1, 0, 1, 0]) if axis == 0 else ([1, 3], [0, 1, 0, 1])
    pooled = c.op("MaxPool", heat, kernel_shape=window, pads=pads)
    return c.reshape(c.op("Equal", c.op("Sub", pooled, heat), c.const(0.0)), ROWS, COLUMNS)


def root(c: Sketch, x: str, axis: int) -> str:
    """A distance below 0 would give NaN."""
    roots = c.op("Sqrt", c.op("Sub", maximum(c, x, axis), x))
    return c.op("Not", c.op("IsNaN", c.op("ReduceSum", roots, c.const([axis]))))


def cancels(c: Sketch, x: str, axis: int) -> str:
    negated = c.op("ReduceMin", c.op("Neg", x), c.const([axis]))
    return c.op("Equal", c.op("Add", x, negated), c.const(0.0))


def hidden_row(element: str) -> Case:
    """A softmax of equal scores so low that their rounding error would overflow Exp."""
    c = Sketch("hidden_row", element)
    lowest = -6e4 if element == "fp16" else -3e38
    scores = c.op("Where", c.feed(np.tri(ROWS, COLUMNS, -1, bool)), pointwise(c), c.const(lowest))
    c.out("Softmax", c.op("Mul", scores, c.feed(np.array(0.3, c.dtype))))
    return c.finish(ROUNDING[element])


SOURCES = (pointwise, layer, scaled_output, transposed_sum, softmax, also_floored)
TESTS = (equal, no_distance, sign, whole_share, top_k, chosen, peaks, root, cancels)


def tie_cases(element: str) -> list[Case]:
    cases = [hidden_row(element)]
    for source in SOURCES:
        for test in TESTS:
            for axis in (0, 1):
                c = Sketch(f"{source.__name__}_{test.__name__}_{axis}", element)
                hits = c.op("Cast", test(c, source(c), axis), to=TensorProto.INT32)
                c.out("ReduceMax", hits, c.const([axis]))
                cases.append(c.finish(ROUNDING["fp16"]))
    return cases
