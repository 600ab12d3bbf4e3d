"""Long chains and deep nests, on which a compiler's time or its indices can explode."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from models.harness.sketch import Sketch
from tests.support.random_flow import BOOL, INTEGER, NestedSketch, declared

SHAPES = ((10, 21), (14, 15), (6, 35))
END = 2**62


def shuffled(c: Sketch, x: str, i: int) -> str:
    return c.reshape(c.transpose(x, 1, 0), *SHAPES[i % 3])


def shifted(c: Sketch, x: str, i: int) -> str:
    padded = c.op("Pad", shuffled(c, x, i), c.const([0, 1, 0, 0]), c.const(float(i % 2)))
    return c.slice(padded, 1, 0, -1)


def rolled(c: Sketch, x: str, i: int) -> str:
    y = c.reshape(x, *SHAPES[i % 2])
    return c.op("Concat", c.slice(y, 1, 3, END), c.slice(y, 1, 0, 3), axis=1)


def row(c: Sketch, x: str, i: int) -> str:
    return c.slice(x, 0, i % 6, i % 6 + 1)


def scattered_at_run_time(c: Sketch, x: str, i: int) -> str:
    place = c.feed(c.rng.integers(6, size=(1, 1)))
    return c.op("ScatterND", x, place, c.random(1, 35), reduction="add")


# Each takes 210 values, at first as 6 x 35, and the link's number.
LINKS: dict[str, Callable[[Sketch, str, int], str]] = {
    "views": shuffled,
    "views_and_maps": lambda c, x, i: c.op("Add", shuffled(c, x, i), c.weight(SHAPES[i % 3][1])),
    "views_and_casts": lambda c, x, i: c.op(
        "Cast", c.op("Cast", shuffled(c, x, i), to=TensorProto.DOUBLE), to=TensorProto.FLOAT
    ),
    "views_and_pads": shifted,
    "rolls": rolled,
    "strides": lambda c, x, i: c.slice(c.op("Tile", x, c.const([1, 3])), 1, 1, 71, 2),
    "interleavings": lambda c, x, i: c.op(
        "Concat", c.slice(x, 1, 0, END, 2), c.slice(x, 1, 1, END, 2), axis=1
    ),
    "diamonds": lambda c, x, i: c.op("Max", x, c.reshape(c.transpose(c.op("Neg", x), 1, 0), 6, 35)),
    "gathers": lambda c, x, i: c.op("Gather", x, c.const(c.rng.permutation(35)), axis=1),
    "scatters": lambda c, x, i: c.op("ScatterND", x, c.const([[i % 5, i % 35]]), c.weight(1)),
    "scatters_of_inputs": lambda c, x, i: c.op("ScatterND", x, c.const([[i % 5]]), c.random(1, 35)),
    "scatters_at_run_time": scattered_at_run_time,
    "scatters_of_itself": lambda c, x, i: c.op(
        "ScatterND", x, c.const([[i % 6]]), c.op("Neg", row(c, x, i + 1))
    ),
}


def chain(name: str, links: int) -> Sketch:
    """Between two products, since those look through views for their operands."""
    c = Sketch(name)
    x = c.linear(c.random(6, 8), 8, 35)
    for i in range(links):
        x = LINKS[name](c, x, i)
    c.out("Gather", x := c.reshape(x, 6, 35), c.feed(np.arange(6)))
    c.out("MatMul", x, c.weight(35, 8, terms=35))
    return c


def shared_scores(links: int) -> Sketch:
    """Each step between an attention's scores and its softmax reads the one before it twice."""
    c = Sketch("shared_scores", "fp16")
    scores = c.op("MatMul", c.random(32, 16), c.random(16, 32))
    for i in range(links):
        scores = c.op("Add" if i % 2 else "Mul", scores, scores)
    c.out("MatMul", c.op("Softmax", scores), c.random(32, 16))
    return c


def many_parts(links: int) -> Sketch:
    c = Sketch("many_parts")
    parts = [c.op("Tanh", c.random(3, 2 if i % 50 else 5, 4)) for i in range(links)]
    c.out("Neg", c.op("Concat", *parts, axis=1))
    return c


def nest(kind: str, depth: int, trips: int = 1, innermost: str = "Neg") -> Sketch:
    """A product at each level of If, of Loop with a fixed or a run-time count, or of Scan.

    The value of a shrinking or a growing loop also loses or gains a row in each step.
    """
    c = NestedSketch(f"nested_{kind}")
    w, items = c.weight(4, 4, terms=4), c.random(trips, 1)
    count = c.feed(np.array(trips)) if kind in ("while", "shrinking", "growing") else c.const(trips)

    def graph(inputs: list[Any], make: Callable[[], list[Any]]) -> Any:
        outside, c.nodes = c.nodes, []
        outputs = make()
        inside, c.nodes = c.nodes, outside
        return helper.make_graph(inside, next(c.names), inputs, outputs)

    def level(x: str, left: int) -> str:
        if left == 0:
            return c.op(innermost, x)
        y, (step, goes, carried) = c.op("MatMul", x, w), (next(c.names) for _ in range(3))
        if kind == "if":
            yes = graph([], lambda: [declared(level(y, left - 1), (4, 4))])
            no = graph([], lambda: [declared(c.op("Abs", y), (4, 4))])
            test = c.op("Less", c.op("ReduceMin", y, keepdims=0), c.const(100.0))
            return c.op("If", test, then_branch=yes, else_branch=no)
        state = [declared(carried, (None, 4))]

        def result() -> list[Any]:
            rows = c.slice(carried, 0, 1, END) if kind == "shrinking" else carried
            if kind == "growing":
                rows = c.op("Concat", carried, c.slice(w, 0, 0, 1), axis=0)
            return [declared(level(rows, left - 1), (None, 4))]

        if kind == "scan":
            body = graph([*state, declared(step, (1,))], result)
            return c.op("Scan", y, items, num_scan_inputs=1, body=body)
        inputs = [declared(step, (), INTEGER), declared(goes, (), BOOL), *state]
        body = graph(inputs, lambda: [declared(c.op("Identity", goes), (), BOOL), *result()])
        return c.op("Loop", count, c.const(True), y, body=body)

    c.out("Tanh", level(c.random(4, 4), depth))
    return c
