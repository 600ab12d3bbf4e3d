"""--keep-fp32, and how `ingot check` finds the nodes that need it."""

import json
import shlex

import numpy as np
import pytest

from models.harness.case import write
from models.harness.commands import run
from models.harness.compare import EXACT, ROUNDING
from models.harness.sketch import Sketch
from tests.support.extremes import extreme_cases


def growing_residuals():
    """As in T5: feed-forward layers add more than 65504 to a stream that only norms read."""
    c = Sketch("residuals")

    def norm(x):
        size = c.op("ReduceMean", c.op("Pow", x, c.const(2.0)), c.const([-1]))
        return c.op("Div", x, c.op("Sqrt", size))

    x = c.random(4, 16)
    for name in ("first/wo", "second's $(wo)"):
        hidden = c.op("Relu", c.op("MatMul", norm(x), c.const(c.normal(16, 16, scale=30))))
        x = c.op("Add", x, c.op("MatMul", hidden, c.const(c.normal(16, 16, scale=300)), out=name))
    c.out("MatMul", norm(x), c.weight(16, 8, terms=16))
    return c.finish(ROUNDING["fp16"])


def test_check_gives_the_flags_that_mend_an_overflow(ingot, tmp_path):
    case = growing_residuals()
    write([case], tmp_path)
    np.save(tmp_path / "sample/output_0.npy", case.expected[0])
    command = [ingot.path, "check", tmp_path / "model.onnx", "--data", tmp_path / "sample"]
    command += ["--target", ingot.target, "--precision", "fp16", "--json"]
    verdict = json.loads(run(*command, status=1).stdout)
    assert verdict["keep_fp32"] == ["first/wo", "second's $(wo)"]
    *_, promise, flags = verdict["diagnosis"].splitlines()
    assert "every output passes" in promise
    run(*command, *shlex.split(flags))
    assert "'wi*' matches no node" in run(*command, "--keep-fp32", "wi*", status=2).stderr


def test_boxes_that_are_suppressed_keep_their_digits(ingot, check_cases):
    """Detectors move each class's boxes far apart, and a box's area is beyond float16."""
    c = Sketch("boxes")
    corners = c.rng.integers(20, size=(1, 60, 2)) * 32
    boxes = np.concatenate([corners, corners + 320], 2).reshape(1, 30, 8).astype(np.float32)
    decoded = c.reshape(c.op("MatMul", c.feed(boxes), c.const(np.eye(8))), 1, 60, 4)
    apart = c.op("Add", decoded, c.const(c.rng.integers(4, size=(1, 60, 1)) * 20001.0))
    c.out("NonMaxSuppression", apart, c.random(1, 1, 60), c.const([60]), c.const([0.45]))
    check_cases(ingot.with_flags("--precision", "fp16"), [c.finish(EXACT)], "Precision cases")


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_values_that_16_bits_cannot_hold(ingot, check_cases, precision):
    cases = extreme_cases(ROUNDING[precision].relative)
    check_cases(ingot.with_flags("--precision", precision), cases, "Precision cases")
