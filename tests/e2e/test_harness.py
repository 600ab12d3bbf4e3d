"""The harness itself: it has to notice small faults and accept honest rounding."""

import numpy as np
import pytest
from onnx import numpy_helper

from models.harness.case import merge
from models.harness.compare import ROUNDING, difference
from models.harness.reference import run_as_written, run_with_rounding
from models.pipelines.__main__ import error_of
from tests.support.kernels import Program

VALUES = np.random.default_rng(0).standard_normal((64, 64))


@pytest.mark.parametrize("fault", [np.nan, np.inf, VALUES[5, 7] + 0.05])
def test_one_wrong_element_is_located(fault):
    actual = VALUES.copy()
    actual[5, 7] = fault
    assert "1 of [64, 64] differ, from [5, 7]" in difference(actual, VALUES, ROUNDING["fp16"])


def test_detections_of_one_box_are_told_apart_by_their_classes():
    boxes = np.array([[1, 2, 30, 40], [1, 2, 30, 40], [5, 6, 70, 80]], np.float32)
    expected = [boxes, np.array([0.9, 0.5, 0.4], np.float32), np.array([3, 7, 3])]
    assert error_of([output[::-1] for output in expected], expected, detects=True) == 0
    assert error_of([*expected[:2], np.array([3, 8, 3])], expected, detects=True) > 0.1


def test_a_small_bias_is_noticed():
    assert "L2 error" in difference(VALUES * 1.004, VALUES, ROUNDING["fp16"])


def test_fp16_digits_do_not_pass_for_fp32():
    assert difference(VALUES.astype(np.float16), VALUES, ROUNDING["fp32"])


def test_large_integers_are_compared_exactly():
    assert difference(np.array([2**60 + 1]), np.array([2**60]), ROUNDING["fp32"])


@pytest.mark.parametrize("element", ["fp16", "bf16"])
def test_rounding_after_each_node_is_within_tolerance(element):
    for case in Program("mixed", element).cases():
        feeds = {tensor.name: numpy_helper.to_array(tensor) for tensor in case.inputs}
        rounded = run_with_rounding(case.model, feeds)[0]
        assert not np.array_equal(rounded, case.expected[0])
        assert difference(rounded, case.expected[0], case.tolerance) is None


def test_a_merged_model_keeps_each_case_apart():
    cases = Program("indexed", "fp32").cases()
    model = merge(cases)
    values = [numpy_helper.to_array(tensor) for case in cases for tensor in case.inputs]
    feeds = {declared.name: x for declared, x in zip(model.graph.input, values, strict=True)}
    expected = [y for case in cases for y in case.expected]
    for actual, wanted in zip(run_as_written(model, feeds), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted)
