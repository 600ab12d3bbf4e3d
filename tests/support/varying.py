"""Graphs whose sizes follow from their inputs' values or shapes, in ONNX's text syntax."""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx

from models.harness.case import Case
from models.harness.compare import Array
from tests.support import flow

# Each is (inputs, outputs, nodes). Every input varies from sample to sample.
PIPELINES = {
    "resize_to_requested_size": (
        "float[1,1,8,8] mask, float[2] size",
        "y",
        "side = Constant<value_float = 8.0>() longest = ReduceMax(size) factor = Div(side, longest)"
        " scaled = Mul(size, factor) shifted = Add(scaled, half) whole = Floor(shifted)"
        " ends = Cast<to = 7>(whole) starts = Concat<axis = 0>(at0, at0)"
        " plane = Constant<value_ints = [2, 3]>() area = Slice(mask, starts, ends, plane)"
        " wanted = Cast<to = 7>(size) sizes = Concat<axis = 0>(at1, at1, wanted)"
        ' y = Resize<mode = "linear">(area, "", "", sizes)',
    ),
    "descriptors_at_selected_keypoints": (
        flow.X + ", float[1,3,6,6] features",
        "y",
        flow.ROWS + "points = Slice(rows, at0, at2, at1)"
        " shape = Constant<value_ints = [1, 1, -1, 2]>()"
        " grid = Reshape(points, shape) y = GridSample<align_corners = 1>(features, grid)",
    ),
    "masks_of_selected_detections": (
        flow.X + ", float[4,5,5] prototypes",
        "y",
        flow.ROWS + 'masks = Einsum<equation = "nc,chw->nhw">(rows, prototypes) y = Sigmoid(masks)',
    ),
    "quantized_head_after_selection": (
        flow.X,
        "y",
        flow.ROWS + "scale = Constant<value_float = 0.0625>()"
        " middle = Constant<value = uint8 {128}>()"
        " levels = QuantizeLinear(rows, scale, middle)"
        " real = DequantizeLinear(levels, scale, middle)"
        " stored = Constant<value = int8[4,2] {3, -60, 17, 41, -8, 25, 59, -33}>()"
        " weight = DequantizeLinear(stored, scale) y = MatMul(real, weight)",
    ),
    "masks_resized_into_their_boxes": (
        flow.X,
        "y",
        flow.ROWS + "corners = Slice(rows, at0, at2, at1) most = Constant<value_float = 5.0>()"
        " extents = Mul(corners, most) whole = Cast<to = 7>(extents) boxes = Add(whole, at2)"
        " shape = Shape(rows) count = Gather(shape, zero)"
        " none = Constant<value = float[0,8,8] {}>()"
        " y = Loop(count, yes, none) <body = paste (int64 i, bool go, float[?,8,8] done)"
        " => (bool on, float[?,8,8] more) { on = Identity(go) row = Gather(rows, i)"
        " box = Gather(boxes, i) square = Constant<value_ints = [1, 2, 2]>()"
        " small = Reshape(row, square)"
        ' sizes = Concat<axis = 0>(at1, box) fitted = Resize<mode = "linear">(small, "", "", sizes)'
        " canvas = Constant<value_ints = [8, 8]>() margin = Sub(canvas, box)"
        " pads = Concat<axis = 0>(at0, at0, at0, at0, margin) pasted = Pad(fitted, pads)"
        " more = Concat<axis = 0>(done, pasted) }>",
    ),
    "crop_at_given_position": (
        "float[2,12,12] x, int64[2] corner",
        "y",
        "window = Constant<value_ints = [4, 4]>() ends = Add(corner, window)"
        " plane = Concat<axis = 0>(at1, at2) y = Slice(x, corner, ends, plane)",
    ),
    "frames_repeated_by_duration": (
        "float[4,3] x, float[3] weight",
        "y",
        "logs = MatMul(x, weight) lengths = Exp(logs) whole = Ceil(lengths)"
        " each = Cast<to = 7>(whole)"
        " counts = Unsqueeze(each, at1) tokens = Constant<value_int = 4>() none = SequenceEmpty()"
        " pieces = Loop(tokens, yes, none) <body = repeat (int64 i, bool go, seq(float[]) done)"
        " => (bool on, seq(float[]) more) { on = Identity(go) row = Gather(x, i)"
        " count = Gather(counts, i)"
        " shape = Concat<axis = 0>(count, at1) frames = Expand(row, shape)"
        " more = SequenceInsert(done, frames) }> y = ConcatFromSequence<axis = 0>(pieces)",
    ),
}
SETTINGS: dict[str, Array] = {
    "limit": np.array(flow.LIMITS, np.float32),
    "size": np.array([[9, 14], [8, 8], [30, 5], [3, 21]], np.float32),
    # The last two windows reach past an end, or count from it.
    "corner": np.array([[3, 5], [0, 8], [10, 1], [-7, 11]]),
}


def as_case(
    name: str, model: onnx.ModelProto, feed: Callable[[onnx.ValueInfoProto], Array]
) -> Case:
    return flow.with_reference(name, model, {each.name: feed(each) for each in model.graph.input})


def pipeline(name: str, sample: int) -> Case:
    rng = np.random.default_rng([zlib.crc32(name.encode()), sample])

    def feed(value: onnx.ValueInfoProto) -> Array:
        if value.name in SETTINGS:
            return np.asarray(SETTINGS[value.name][sample])
        return rng.random([dim.dim_value for dim in value.type.tensor_type.shape.dim], np.float32)

    return as_case(name, flow.parse(*PIPELINES[name]), feed)


def read_steps() -> dict[str, str]:
    text = re.sub(r"(?m)^#.*$", "", Path(__file__).with_name("varying_steps.txt").read_text())
    return dict(re.findall(r"(?m)^(\w+):(.*(?:\n .*)*)", text))


def step(name: str, sizes: dict[str, int]) -> Case:
    """One of the steps of varying_steps.txt, at these sizes of n, h and w."""
    steps = read_steps()
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 23, "com.microsoft" : 1]>'
        f" g (float[n,4,h,w] x, {steps['inputs']}) => (y) <{steps['constants']}>"
        f" {{{steps[name].replace('$', '')}}}"
    )
    rng = np.random.default_rng([zlib.crc32(name.encode()), *sizes.values()])

    def feed(value: onnx.ValueInfoProto) -> Array:
        dims = value.type.tensor_type.shape.dim
        shape = [sizes.get(dim.dim_param, dim.dim_value) for dim in dims]
        return rng.uniform(-1, 1, shape).astype(np.float32)

    return as_case(name, model, feed)
