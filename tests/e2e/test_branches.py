"""Branches that an exporter has unrolled run as one batch."""

import numpy as np
import onnx
import pytest

from models.harness.compare import ROUNDING
from models.harness.sketch import Sketch
from tests.support.random_branches import random_branches

COUNT = 16


def best_of_each_class(c, count):
    """As torchvision's SSD filters and sorts its scores."""
    scores, boxes, parts = c.random(40, count + 1), c.random(40, 4), []
    for label in range(1, count + 1):
        score = c.op("Gather", scores, c.const(label), axis=1)
        at = c.transpose(c.op("NonZero", c.op("Greater", score, c.const(label / 10))), 1, 0)
        kept = c.op("GatherND", score, at)
        most = c.op("Min", c.op("Shape", kept), c.const([5]))
        best, order = c.multi("TopK", [kept, most], 2)
        parts.append((best, c.op("Gather", c.op("GatherND", boxes, at), order)))
    for each in zip(*parts, strict=True):
        c.out("Concat", *each, axis=0)


def branch_on_all_classes(c, count):
    """As torchvision's batched_nms does nothing if no box is left."""
    best_of_each_class(c, count)
    scores = c.outputs[0]
    bodies = {
        "then_branch": f"a () => (float[n] same) {{ same = Identity({scores}) }}",
        "else_branch": f"b () => (float[n] best) {{ at = ArgMax({scores})  "
        f"best = Gather({scores}, at) }}",
    }
    is_empty = c.op("Equal", c.op("Size", scores), c.const(0))
    c.out("If", is_empty, **{key: onnx.parser.parse_graph(text) for key, text in bodies.items()})


def suppression_of_each_class(c, count):
    scores, boxes = c.random(1, count, 30), c.random(1, 30, 4)
    for label in range(count):
        score = c.slice(scores, 1, label, label + 1)
        c.out("NonMaxSuppression", boxes, score, c.const([6]), c.const([0.3]))


def heads(c, count):
    """Each has its own weights, and one is an output by itself too."""
    x, results = c.random(6, 8 * count), []
    for part in c.multi("Split", [x], count, axis=1, num_outputs=count):
        weights = c.op("Softmax", c.op("MatMul", c.linear(part, 8, 8), c.transpose(part, 1, 0)))
        results.append(c.op("MatMul", weights, part))
    c.outputs.append(results[3])
    c.out("Concat", c.random(6, 2), *results, axis=1)


def thresholds(c, count):
    """They differ in a constant alone, and end in another order."""
    x, place, results = c.random(5, 12), c.feed(np.array([[2]])), []
    for level in np.linspace(-1, 1.1, count):
        cut = c.op("Max", x, c.const(level))
        updated = c.op("ScatterND", x, place, c.op("ReduceMean", cut, c.const([0])))
        both = c.op("Concat", c.op("CumSum", updated, c.const(1)), cut, axis=0)
        results.append(c.op("Gather", both, c.op("ArgMax", both, axis=0, keepdims=0)))
    c.out("Concat", *results[::-1], axis=1)


def not_quite_alike(c, count):
    """The slices are unevenly spaced, one branch has a node more, and one reads another."""
    x, y, results = c.random(count**2, 6), c.random(count, 6), []
    for i in range(count):
        part = c.op("Softmax", c.slice(y, 0, i, i + 1))
        part = c.op("Neg", part) if i == 7 else c.op("Add", part, results[0]) if i == 9 else part
        results.append(c.op("CumSum", part, c.const(1)))
        results.append(c.op("Softmax", c.slice(x, 0, i * i, i * i + 1)))
    c.out("Concat", *results, axis=0)


ALIKE = [branch_on_all_classes, suppression_of_each_class, heads, thresholds]


def sketched(build, count=COUNT):
    build(c := Sketch(build.__name__), count)
    return c


def test_their_values(ingot, check_cases):
    cases = [sketched(build).finish(ROUNDING["fp32"]) for build in (*ALIKE, not_quite_alike)]
    check_cases(ingot, cases, "Unrolled branches")


@pytest.mark.parametrize("build", [branch_on_all_classes, heads, thresholds])
def test_they_share_their_kernels(compiler, tmp_path, build):
    onnx.save(sketched(build, 60).model(), tmp_path / "model.onnx")
    assert compiler.emit(tmp_path / "model.onnx", tmp_path / "tree")["kernels"] < 40


def test_random_branches(pytestconfig, ingot, check_cases):
    first, count = map(pytestconfig.getoption, ("random_seed", "random_graphs"))
    cases = [random_branches(seed) for seed in range(first, first + max(1, count // 8))]
    check_cases(ingot, cases, "Random unrolled branches")
