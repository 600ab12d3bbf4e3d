"""Graphs with control flow, or with sizes that depend on data, in ONNX's text syntax."""

from __future__ import annotations

import zlib

import numpy as np
import onnx
from onnx import helper, numpy_helper

from models.harness.case import Case
from models.harness.compare import ROUNDING, Array
from models.harness.reference import run_as_written

# In the samples, `limit` lets some, none, all or few of the values in [0, 1) pass, and `trips` is:
LIMITS = (0.5, 2.0, -1.0, 0.93)
TRIPS = (5, 0, 9, 1)

CONSTANTS = """
  int64 zero = {0}, int64 one = {1}, int64[1] at0 = {0}, int64[1] at1 = {1}, int64[1] at2 = {2},
  int64[1] last = {-1}, int64[1] far = {9223372036854775807}, int64[1] never = {-9999},
  int64[1] five = {5}, int64 many = {70}, bool yes = {1}, float half = {0.5}, float three = {3.0}
"""
# The rows of x, an input of shape [12, 4], whose first value passes the limit.
ROWS = """
  column = Gather<axis = 1>(x, zero)
  passes = Greater(column, limit)
  found = NonZero(passes)
  at = Squeeze(found, at0)
  rows = Gather(x, at)
"""
X = "float[12,4] x, float limit"
BOXES = "float[2,40,4] boxes, float[2,3,40] scores, float limit"

# Each is (inputs, outputs, nodes).
SIZES = {
    "non_zero": ("float[3,5,7] x, float limit", "y", "m = Greater(x, limit) y = NonZero(m)"),
    "long_non_zero": ("float[70,1000] x, float limit", "y", "m = Greater(x, limit) y = NonZero(m)"),
    "compress": (
        X,
        "y, z",
        ROWS + "y = Compress<axis = 0>(x, passes) m = Greater(rows, half) f = Reshape(m, last)"
        " z = Compress(rows, f)",
    ),
    "unique": (
        X,
        "y, first, inverse, counts, v, w",
        ROWS + "t = Mul(x, three) r = Floor(t) y, first, inverse, counts = Unique<sorted = 0>(r)"
        " h = Round(x) v, u, w = Unique<axis = 0>(h)",
    ),
    "unique_of_some": (
        X,
        "y, first, inverse, counts",
        ROWS + "t = Mul(rows, three) r = Floor(t) y, first, inverse, counts = Unique(r)",
    ),
    "reductions": (
        X,
        "total, product, soft, running, each",
        ROWS + "total = ReduceSum(rows, at0) product = ReduceProd(rows)"
        " soft = Softmax<axis = 0>(rows) running = CumSum<reverse = 1>(rows, zero)"
        " each = ReduceMax(rows, at1)",
    ),
    "extremes": (
        X,
        "mean, least, best",
        ROWS + "head = Slice(x, at0, at1) all = Concat<axis = 0>(rows, head)"
        " mean = ReduceMean(all, at0) least = ReduceMin(all, at0) n = Neg(all) best = ArgMax(n)",
    ),
    "signal": (
        X + ", float[6,4,3] w, float[6,2,4] v",
        "padded, same, strided, enlarged",
        ROWS + "t = Transpose(rows) signal = Unsqueeze(t, at0)"
        " pads = Constant<value_ints = [0, 0, 1, 0, 0, 3]>() padded = Pad(signal, pads, half)"
        " same = Conv<pads = [2, 2], dilations = [2]>(padded, w)"
        " strided = Conv<pads = [0, 1], strides = [2]>(padded, w)"
        " enlarged = ConvTranspose<pads = [1, 1], strides = [2]>(strided, v)",
    ),
    "speech": (
        X + ", float[2,12,4] w, float[2,12,3] r",
        "mirrored, edged, smooth, halved, steps, state, spectrum",
        ROWS + "head = Slice(x, at0, five) all = Concat<axis = 0>(head, rows)"
        ' pads = Constant<value_ints = [3, 1, 4, 0]>() mirrored = Pad<mode = "reflect">(all, pads)'
        ' edged = Pad<mode = "edge">(all, pads)'
        ' up = Constant<value_floats = [3.0, 1.0]>() smooth = Resize<mode = "linear">(all, , up)'
        " down = Constant<value_floats = [0.5, 2.0]>() halved = Resize(all, , down)"
        " sequence = Unsqueeze(all, at1)"
        ' steps, state = LSTM<hidden_size = 3, direction = "bidirectional">(sequence, w, r)'
        " t = Transpose(all) signal = Unsqueeze(t, at2) hop = Add(one, one) frame = Add(hop, hop)"
        " spectrum = STFT(signal, hop, , frame)",
    ),
    "reshapes": (
        X,
        "turned, flat, cube, size",
        ROWS + "turned = Transpose(rows) flat = Reshape(turned, last) n = Shape<end = 1>(rows)"
        " s = Concat<axis = 0>(at2, n, at2) cube = Reshape<allowzero = 1>(rows, s)"
        " size = Size(rows)",
    ),
    "slices": (
        X,
        "head, tail, back, end",
        ROWS + "head = Slice(rows, at0, five) tail = Slice(rows, at1, far, at0, at2)"
        " back = Slice(rows, last, never, at0, last) n = Shape<end = 1>(rows)"
        " end = Slice(x, n, far)",
    ),
    "concat": (
        X,
        "y, z",
        ROWS + "fails = Not(passes) rest = Compress<axis = 0>(x, fails)"
        " y = Concat<axis = 0>(rows, x, rest, rows) c = Cast<to = 1>(found) t = Transpose(c)"
        " z = Concat<axis = 1>(t, rows)",
    ),
    "generators": (
        X,
        "steps, filled, spread, tiled",
        ROWS + "s = Shape(rows) n = Gather(s, zero) steps = Range(zero, n, one)"
        " filled = ConstantOfShape(s) head = Slice(x, at0, at1) spread = Expand(head, s)"
        " twice = Concat<axis = 0>(at2, at1) tiled = Tile(rows, twice)",
    ),
    "pairs": (
        X,
        "y, gram, outer",
        ROWS + "a = Unsqueeze(rows, at1) b = Unsqueeze(rows, at0) y = Sub(a, b)"
        " t = Transpose(rows) gram = MatMul(t, rows) outer = MatMul(rows, t)",
    ),
    "scatters": (
        X,
        "y, z, picked",
        ROWS + "t = Transpose(found) n = Neg(rows) y = ScatterND(x, t, n) picked = GatherND(x, t)"
        ' c = Gather(column, at) z = ScatterElements<reduction = "add">(column, at, c)',
    ),
    "top": (
        X,
        "values, positions",
        ROWS + "c = Gather(column, at) n = Shape(c) both = Concat<axis = 0>(n, five)"
        " k = ReduceMin(both) values, positions = TopK<largest = 0>(c, k)",
    ),
    "heads": (
        "float[12,4] x, float limit, float[1,2,9,9] image, float[3,2,2,2] w, float[12,5] v",
        "y",
        ROWS + "z = Mul(at, zero) b = Mul(rows, three)"
        " p = RoiAlign<output_height = 3, output_width = 3, sampling_ratio = 2>(image, b, z)"
        " c = Conv(p, w) r = Relu(c) f = Flatten(r) y = Gemm(f, v)",
    ),
    "adaptive_boxes": (
        "float[12,4] x, float limit, float[1,2,9,9] image",
        "y",
        ROWS + "i = Mul(at, zero) t = Mul(rows, three) b = Mul(t, three)"
        " low = Slice(t, at0, at2, at1) c = Slice(b, at2, far, at1) high = Add(low, c)"
        " boxes = Concat<axis = 1>(low, high) y = RoiAlign<output_width = 2>(image, boxes, i)",
    ),
    "suppression": (
        BOXES,
        "y, z",
        "y = NonMaxSuppression(boxes, scores, five, half, limit)"
        " z = NonMaxSuppression<center_point_box = 1>(boxes, scores, far, half)",
    ),
    "detections": (
        BOXES,
        "y",
        "kept = NonMaxSuppression(boxes, scores, far, half, limit) s = GatherND(scores, kept)"
        " both = Concat<axis = 0>(at0, at2) i = Gather<axis = 1>(kept, both) b = GatherND(boxes, i)"
        " u = Unsqueeze(s, at1) y = Concat<axis = 1>(b, u)",
    ),
}

STEP = "(int64 i, bool go, float[3,4] h)"
LOOPS = {
    "counted": (
        "float[3,4] x, float[4,4] w",
        "y, all",
        f"y, all = Loop<body = b {STEP} => (bool on, float[3,4] next, float[3,4] out) {{"
        " on = Identity(go) p = MatMul(h, w) next = Sin(p) out = Neg(h) }>(many, yes, x)",
    ),
    "run_time_trips": (
        "float[3,4] x, float[9,4] table, int64 trips",
        "y, all",
        f"y, all = Loop<body = b {STEP} => (bool on, float[3,4] next, float[1,4] row) {{"
        " on = Identity(go) from = Unsqueeze(i, at0) to = Add(from, at1)"
        " row = Slice(table, from, to) next = Add(h, row) }>(trips, yes, x)",
    ),
    "until": (
        "float[3,4] x, float limit",
        "y, steps",
        f"y, steps = Loop<body = b {STEP} => (bool on, float[3,4] next, int64 n) {{"
        " next = Mul(h, half) m = ReduceMax<keepdims = 0>(next) t = Mul(m, three)"
        " on = Greater(t, limit) n = Identity(i) }>(many, yes, x)",
    ),
    "swapping": (
        "float[4,4] x, float[4,4] w, int64 trips",
        "y, z",
        "y, z = Loop<body = b (int64 i, bool go, float[4,4] p, float[4,4] q)"
        " => (bool on, float[4,4] r, float[4,4] s) {"
        " on = Identity(go) r = Transpose(q) s = Identity(p) }>(trips, yes, x, w)",
    ),
    "growing": (
        "float[2] x, int64 trips",
        "y",
        "y = Loop<body = b (int64 i, bool go, float[?] h) => (bool on, float[?] next) {"
        " on = Identity(go) m = ReduceMean(h) s = Sin(m) next = Concat<axis = 0>(h, s)"
        " }>(trips, yes, x)",
    ),
    "nested": (
        "float[3,4] x, int64 trips",
        "y",
        f"y = Loop<body = b {STEP} => (bool on, float[3,4] next) {{ on = Identity(go)"
        " next = Loop<body = c (int64 j, bool more, float[3,4] g) => (bool still, float[3,4] n) {"
        " still = Identity(more) t = Add(g, x) n = Cos(t) }>(i, yes, h) }>(trips, yes, x)",
    ),
    "very_long": (
        "float[4] x",
        "y",
        "n = Constant<value = int64 {9000}>() y = Loop<body = b (int64 i, bool go, float[4] h)"
        " => (bool on, float[4] next) { on = Identity(go) t = Mul(h, half) c = Cast<to = 1>(i)"
        " next = Add(t, c) }>(n, yes, x)",
    ),
    "scan": (
        "float[4] x, float[4,50] s",
        "y, all",
        "y, all = Scan<num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],"
        " scan_output_axes = [1], scan_output_directions = [1], body = b (float[4] h, float[4] e)"
        " => (float[4] next, float[4] out) { t = Add(h, e) next = Sin(t) out = Mul(t, e) }>(x, s)",
    ),
    "guarded_lookup": (
        "float[6,4] table, float[4,4] w, int64 trips",
        "y",
        "fits = Less(trips, five) y = If<then_branch = a () => (float[4] t) {"
        " r = Gather(table, trips) t = MatMul(r, w) }, else_branch = b () => (float[4] e) {"
        " e = ReduceSum<keepdims = 0>(table, at0) }>(fits)",
    ),
    "branches_of_two_shapes": (
        X,
        "y",
        ROWS + "n = Size(at) none = Equal(n, zero) y = If<then_branch = a () => (float[?,?] t) {"
        " t = Slice(x, at0, at2, at1) }, else_branch = b () => (float[?,?] e) {"
        " r = Gather(rows, last) e = Add(rows, r) }>(none)",
    ),
    "branch_results_share_a_count": (
        X + ", int64 trips",
        "y, z",
        "few = Less(trips, five) y, z = If<then_branch = a () => (float[?,4] t, float[?] u) {"
        f" {ROWS} t = Identity(rows) u = Gather(column, at) }}, else_branch = b ()"
        " => (float[?,4] e, float[?] f) { e = Identity(x) f = Gather<axis = 1>(x, one) }>(few)",
    ),
    "branch_returns_one_value_twice": (
        "float[4,4] x, int64 trips",
        "y, z",
        "few = Less(trips, five) y, z = If<then_branch = a () => (float[4,4] t, float[4,4] u) {"
        " t = MatMul(x, x) u = Identity(t) }, else_branch = b () => (float[4,4] e, float[4,4] f) {"
        " e = Neg(x) f = Abs(x) }>(few)",
    ),
    "loop_results_share_a_value": (
        "float[4,4] x, float[4,4] w, int64 trips",
        "y, z",
        "y, z = Loop<body = b (int64 i, bool go, float[4,4] p, float[4,4] q)"
        " => (bool on, float[4,4] r, float[4,4] s) {"
        " on = Identity(go) r = Add(p, q) s = Identity(r) }>(trips, yes, x, w)",
    ),
    "loop_result_updates_another": (
        "float[12,4] x, float[4,4] w, int64 trips",
        "y, z",
        "y, z = Loop<body = b (int64 i, bool go, float[12,4] p, float[12,4] q)"
        " => (bool on, float[12,4] r, float[12,4] s) { on = Identity(go) t = MatMul(x, w)"
        " s = Tanh(t) both = Concat<axis = 0>(at1, at1) k = Reshape(i, both)"
        " row = Slice(w, at0, at1) r = ScatterND(s, k, row) }>(trips, yes, x, x)",
    ),
    "lstm": (
        "float[1003,2,3] x, float[2,16,3] w, float[2,16,4] r",
        "y, h, c",
        "n = Constant<value = int32[2] {1003, 500}>() a = Sub(r, half) b = Sub(w, half) y, h, c = "
        'LSTM<hidden_size = 4, direction = "bidirectional">(x, b, a, "", n)',
    ),
    "gru": (
        "float[64,1,3] x, float[1,12,3] w, float[1,12,4] r",
        "y, h",
        "a = Sub(r, half) b = Sub(w, half) y, h = GRU<hidden_size = 4>(x, b, a)",
    ),
}


def parse(inputs: str, outputs: str, nodes: str) -> onnx.ModelProto:
    header = '<ir_version: 10, opset_import: ["" : 21]>'
    model = onnx.parser.parse_model(
        f"{header} g ({inputs}) => ({outputs}) <{CONSTANTS}> {{{nodes}}}"
    )
    return model


def case(name: str, sample: int) -> Case:
    """One of the graphs on one of the samples, with ONNX Runtime's results."""
    model = parse(*(SIZES | LOOPS)[name])
    rng = np.random.default_rng([zlib.crc32(name.encode()), sample])
    given = {"limit": np.array(LIMITS[sample], np.float32), "trips": np.array(TRIPS[sample])}
    feeds: dict[str, Array] = {}
    for value in model.graph.input:
        shape = [dim.dim_value for dim in value.type.tensor_type.shape.dim]
        feeds[value.name] = given.get(value.name, rng.random(shape, np.float32))
    return with_reference(name, model, feeds)


def with_reference(name: str, model: onnx.ModelProto, feeds: dict[str, Array]) -> Case:
    """Also gives the model's outputs their types, with open sizes."""
    expected = run_as_written(model, feeds)
    for value, array in zip(model.graph.output, expected, strict=True):
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        value.type.CopyFrom(helper.make_tensor_type_proto(element, [None] * array.ndim))
    inputs = [numpy_helper.from_array(array, key) for key, array in feeds.items()]
    return Case(name, model, inputs, expected, ROUNDING["fp32"])
