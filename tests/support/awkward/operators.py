"""Operators whose corner cases are often misread."""

from __future__ import annotations

from typing import Any

import numpy as np

from models.harness.sketch import Sketch
from tests.support.awkward.formulas import softmax

INT64_MAX = 2**63 - 1
INT64_MIN = -(2**63)


def slice_open_ends_and_reverse(c: Sketch) -> None:
    """Slice clamps 64-bit sentinel ends and a negative step begins exactly at start."""
    x = c.input("x", c.normal(3, 11))
    for name, start, end, step in (
        ("tail", 2, INT64_MAX, 1),
        ("every_third", 1, INT64_MAX, 3),
        ("flipped", -1, INT64_MIN, -1),
        ("backwards", 8, 1, -3),
    ):
        c.result(name, "Slice", x, *(c.const([v]) for v in (start, end, -1, step)))


def resize_nearest_tensorflow_style(c: Sketch) -> None:
    """Resize-11 treats empty roi and scales as absent and picks floor((i + 0.5) / scale)."""
    c.opsets[""] = 11
    image = c.normal(1, 2, 4, 6)
    x, empty = c.input("x", image), c.const(np.zeros(0, np.float32))
    c.result(
        "y",
        "Resize",
        x,
        empty,
        empty,
        c.const([1, 2, 7, 15]),
        mode="nearest",
        nearest_mode="floor",
        coordinate_transformation_mode="tf_half_pixel_for_nn",
    )
    # onnx.reference does not implement this coordinate mode.
    rows = ((np.arange(7) + 0.5) * 4 / 7).astype(int)
    columns = ((np.arange(15) + 0.5) * 6 / 15).astype(int)
    c.by_formula = [image[:, :, rows][:, :, :, columns]]


def average_pool_ceil_overhang(c: Sketch) -> None:
    """With ceil_mode the divisor may count declared padding but never the overhang beyond it."""
    c.opsets[""] = 19
    image = c.uniform(1, 2, 8, 10, low=1, high=3)
    x = c.input("x", image)
    window: dict[str, Any] = {
        "kernel_shape": [3, 3],
        "strides": [2, 2],
        "pads": [1] * 4,
        "ceil_mode": 1,
    }
    c.result("with_padding", "AveragePool", x, count_include_pad=1, **window)
    c.result("without_padding", "AveragePool", x, count_include_pad=0, **window)
    # Some versions of onnx.reference count the overhang. NaN marks the cells that do not count.
    c.by_formula = []
    for fill in (0, np.nan):
        padded = np.pad(image, ((0, 0), (0, 0), (1, 1), (1, 1)), constant_values=fill)
        padded = np.pad(padded, ((0, 0), (0, 0), (0, 1), (0, 1)), constant_values=np.nan)
        windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
        c.by_formula.append(np.nanmean(windows[:, :, ::2, ::2], (-2, -1)))


def auto_pad_odd_totals(c: Sketch) -> None:
    """An odd SAME padding puts its extra cell last for UPPER and first for LOWER."""
    image = c.normal(1, 3, 8, 7)
    down, up = c.normal(4, 3, 3, 4, scale=0.2), c.normal(3, 2, 3, 3, scale=0.3)
    x, weight = c.input("x", image), c.const(down)
    c.result("upper", "Conv", x, weight, strides=[2, 2], auto_pad="SAME_UPPER")
    c.result("lower", "Conv", x, weight, strides=[2, 2], auto_pad="SAME_LOWER")
    c.result("doubled", "ConvTranspose", x, c.const(up), strides=[2, 2], auto_pad="SAME_UPPER")
    # onnx.reference sizes a strided SAME padding from the wrong axes, against the specification.
    c.by_formula = []
    for rows, columns in (((0, 1), (1, 2)), ((1, 0), (2, 1))):
        padded = np.pad(image, ((0, 0), (0, 0), rows, columns))
        windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 4), (2, 3))
        c.by_formula.append(np.einsum("nchwij,mcij->nmhw", windows[:, :, ::2, ::2], down))
    spread = np.zeros((1, 2, 17, 15))
    for i, j in np.ndindex(3, 3):
        tap = np.einsum("nchw,cm->nmhw", image, up[..., i, j])
        spread[:, :, i : i + 16 : 2, j : j + 14 : 2] += tap
    c.by_formula.append(spread[:, :, :16, :14])


def softmax_before_opset_13(c: Sketch) -> None:
    """Before opset 13 Softmax defaults to axis 1 and normalises over all axes from there on."""
    c.opsets[""] = 11
    logits = c.normal(2, 3, 4, 5, scale=2)
    x = c.input("x", logits)
    c.result("default_axis", "Softmax", x)
    c.result("log_from_axis_2", "LogSoftmax", x, axis=2)
    # onnx.reference applies the opset 13 rule to every opset, against the specification.
    c.by_formula = [softmax(logits, (1, 2, 3)), np.log(softmax(logits, (2, 3)))]


def gather_negative_indices(c: Sketch) -> None:
    """Negative Gather indices count from the end, whether constant or fed at run time."""
    table = c.const(c.normal(9, 6))
    ids = c.input("ids", np.array([[0, -1, 4, -9], [-3, 8, -2, 1]], np.int64))
    rows = c.result("rows", "Gather", table, ids)
    c.result("last_token", "Gather", rows, c.const(-1), axis=1)
    c.result("columns", "Gather", rows, c.const(np.array([-2, 0, -6], np.int32)), axis=-1)


def empty_key_value_cache(c: Sketch) -> None:
    """A zero-length cache is a valid input that adds nothing to Concat and 0 to shape sums."""
    past = c.input("past", c.normal(1, 2, 0, 8), [1, 2, "past_length", 8])
    keys = c.input("keys", c.normal(1, 2, 3, 8), [1, 2, "length", 8])
    present = c.result("present", "Concat", past, keys, axis=2)
    first, end = (c.op("Gather", c.op("Shape", t), c.const(2)) for t in (past, present))
    c.result("positions", "Range", first, end, c.const(1))
    c.result("scores", "MatMul", keys, c.op("Transpose", present, perm=[0, 1, 3, 2]))
    c.result("still_empty", "Relu", past)


def rank_zero_tensors(c: Sketch) -> None:
    """Scalars work as inputs, indices and outputs, and a scalar index drops its axis."""
    x = c.input("x", c.normal(4, 5))
    temperature = c.input("temperature", np.array(0.7, np.float32))
    row = c.result("row", "Gather", c.op("Div", x, temperature), c.input("index", np.array(2)))
    total = c.result("total", "ReduceSum", row, keepdims=0)
    c.result("filled", "Expand", total, c.op("Shape", x))
    c.result("is_larger", "Greater", total, temperature)


def reshape_zero_meanings(c: Sketch) -> None:
    """A 0 in a Reshape target copies that dimension unless allowzero makes it a real zero."""
    x = c.input("x", c.normal(2, 3, 8))
    heads = c.op("Transpose", c.op("Reshape", x, c.const([0, 0, 4, -1])), perm=[0, 2, 1, 3])
    merged = c.op("Reshape", heads, c.const([0, 0, -1]))
    bias = c.op("Reshape", c.const(c.normal(4, 2, 3)), c.const([0, 6]))
    c.result("copied", "Add", merged, bias)
    c.result("inferred", "Reshape", x, c.const([-1, 12]), allowzero=1)
    c.result("empty", "Reshape", c.input("nothing", c.normal(3, 0)), c.const([0, 5]), allowzero=1)


def integer_division_of_negatives(c: Sketch) -> None:
    """Integer Div truncates, Mod follows the divisor's sign, fmod the dividend's, in 64 bits."""
    a = c.input("a", np.array([11, -11, 11, -11, -1, 0, -12, 2**40 + 3, -(2**55) - 1], np.int64))
    b = c.input("b", np.array([4, 4, -4, -4, 5, -3, 4, 7, 3], np.int64))
    c.result("quotient", "Div", a, b)
    c.result("by_power_of_two", "Div", a, c.const(8))
    c.result("modulo", "Mod", a, b)
    small = c.op("Slice", a, c.const([0]), c.const([7]))
    c.result("remainder", "Mod", small, c.const(4), fmod=1)
    folded = c.op("Div", c.const([-7, 7]), c.const([2, -2]))
    c.result("folded", "Add", folded, c.op("Mod", c.const([-7, 7]), c.const([3, -3])))


BUILDERS = [
    slice_open_ends_and_reverse,
    resize_nearest_tensorflow_style,
    average_pool_ceil_overhang,
    auto_pad_odd_totals,
    softmax_before_opset_13,
    gather_negative_indices,
    empty_key_value_cache,
    rank_zero_tensors,
    reshape_zero_meanings,
    integer_division_of_negatives,
]
