"""Operators and attributes that ONNX's node cases leave out, against ONNX Runtime."""

from itertools import product

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from models.harness.compare import Tolerance
from models.harness.ingot import CommandFailed
from models.harness.sketch import Sketch

MICROSOFT = "com.microsoft"
TOLERANCE = Tolerance(relative=1e-4, absolute=1e-4)


def several(s, op_type, inputs, count, **attrs):
    s.outputs += s.multi(op_type, inputs, count, **attrs)


def microsoft(s, op_type, *inputs, outputs=1, **attrs):
    several(s, op_type, inputs, outputs, domain=MICROSOFT, **attrs)


def ints(s, values, dtype=np.int32):
    return s.feed(np.array(values, dtype))


def levels(s, *shape, dtype=np.uint8):
    limits = np.iinfo(dtype)
    return s.rng.integers(limits.min // 2, limits.max // 2, shape, dtype)


def convolutions(s):
    x = s.random(2, 4, 5, 6)
    s.out("Conv", x, s.weight(6, 2, 2, 3), group=2, dilations=[2, 1], pads=[0, 2, 1, 0])
    s.out("Conv", x, s.weight(8, 1, 3, 3), s.weight(8), group=4, strides=[2, 3], pads=[1] * 4)
    for attrs in (
        {"strides": [2, 3], "pads": [1, 0, 0, 2], "output_padding": [1, 2]},
        {"strides": [2, 2], "dilations": [2, 3]},
        {"strides": [2, 2], "auto_pad": "SAME_LOWER"},
        {"strides": [2, 2], "output_shape": [10, 12]},
    ):
        s.out("ConvTranspose", x, s.weight(4, 3, 3, 3), s.weight(6), group=2, **attrs)


def pools(s):
    x = s.random(2, 2, 7, 6)
    window = {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 0, 1, 1]}
    for ceil_mode, choice in product((0, 1), (0, 1)):
        several(s, "MaxPool", [x], 2, ceil_mode=ceil_mode, storage_order=choice, **window)
        s.out("AveragePool", x, ceil_mode=ceil_mode, count_include_pad=choice, **window)
    s.out("LRN", x, size=3, alpha=0.5)


def resizes(s):
    x = s.random(1, 2, 6, 7)
    transforms = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
    for mode, transform, size in product(
        ("nearest", "linear", "cubic"), transforms, ([12, 21], [4, 10], [1, 3])
    ):
        sizes = s.const([1, 2, *size])
        s.out("Resize", x, "", "", sizes, mode=mode, coordinate_transformation_mode=transform)
    s.out("Resize", x, "", s.const([1, 1, 0.7, 1.3]), mode="linear")
    s.out("Resize", x, "", "", s.const([1, 2, 2, 3]), mode="cubic", antialias=1)


def grid_samples(s):
    x, grid = s.random(2, 2, 4, 5), s.random(2, 3, 4, 2)
    for mode, padding, corners in product(
        ("linear", "nearest", "cubic"), ("zeros", "border", "reflection"), (0, 1)
    ):
        s.out("GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=corners)


def regions(s):
    x, images = s.random(2, 2, 8, 9), ints(s, [1, 0], np.int64)
    boxes = np.array([[1, 2, 15, 9], [-3, 0, 7, 19]], np.float32)
    attrs = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
    s.out("RoiAlign", x, s.feed(boxes), images, sampling_ratio=2, **attrs)
    s.out("RoiAlign", x, s.const(boxes), images, **attrs)
    s.out("RoiAlign", x, s.feed(boxes), images, **attrs)


def paddings(s):
    x = s.random(4, 5)
    for mode in ("reflect", "edge", "wrap"):
        s.out("Pad", x, s.const([2, 0, 1, 3]), mode=mode)
    s.out("Pad", x, s.const([-1, 2, 1, -2]), s.random())


def products(s):
    a, b, c = s.random(2, 3, 4), s.random(2, 4, 5), s.random(5, 3)
    s.out("Einsum", a, b, c, equation="bij,bjk,kl->lbi")
    s.out("Einsum", a, s.random(1, 4, 2), equation="...ij,...jk")
    s.out("Einsum", a, c, equation="abc,de->ea")
    s.out("Det", s.random(3, 4, 4))


def recurrent_layers(s):
    x, lengths, state = s.random(4, 3, 5), ints(s, [4, 2, 3]), s.random(2, 3, 6)

    def inputs(gates):
        weights = (s.weight(2, 6 * gates, size, terms=6) for size in (5, 6))
        return [x, *weights, s.weight(2, 12 * gates), lengths, state]

    both = {"hidden_size": 6, "direction": "bidirectional"}
    several(s, "RNN", inputs(1), 2, activations=["Relu", "Tanh"], **both)
    several(s, "GRU", inputs(3), 2, **both)
    several(s, "GRU", inputs(3), 2, linear_before_reset=1, **both)
    several(s, "LSTM", [*inputs(4), s.random(2, 3, 6), s.weight(2, 18)], 3, **both)
    several(s, "LSTM", inputs(4), 3, clip=0.8, input_forget=1, **both)


def run_time_branches(s):
    x = s.random(3, 4)

    def branch(op_type):
        output = helper.make_tensor_value_info(op_type, TensorProto.FLOAT, None)
        return helper.make_graph([helper.make_node(op_type, [x], [op_type])], op_type, [], [output])

    for value in (True, False):
        condition = s.feed(np.array(value))
        s.out("If", condition, then_branch=branch("Relu"), else_branch=branch("Neg"))


def fused_layers(s):
    x, skip = s.random(2, 3, 8), s.random(2, 3, 8)
    gain, shift, bias = s.weight(8), s.weight(8), s.weight(8)
    microsoft(s, "Gelu", x)
    microsoft(s, "BiasGelu", x, bias)
    microsoft(s, "QuickGelu", x, alpha=1.5)
    microsoft(s, "SkipLayerNormalization", x, skip, gain, shift, bias)
    microsoft(s, "SkipSimplifiedLayerNormalization", x, skip, gain)
    s.out("SimplifiedLayerNormalization", x, gain)
    microsoft(s, "FusedMatMul", x, skip, transB=1, alpha=0.5)
    microsoft(s, "FusedMatMul", s.random(3, 2, 8), skip, transBatchA=1, transB=1)
    microsoft(s, "FusedGemm", s.random(3, 8), s.weight(8, 8), bias, activation="Tanh")
    image, filters = s.random(1, 2, 4, 4), s.weight(8, 2, 3, 3)
    microsoft(s, "FusedConv", image, filters, bias, s.random(1, 8, 2, 2), activation="Relu")
    microsoft(s, "FusedConv", image, filters, activation="Clip", activation_params=[0.0, 2.0])
    tables = s.weight(9, 8), s.weight(5, 8), s.weight(2, 8)
    ids, mask = ints(s, [[8, 0, 3], [1, 1, 2]]), ints(s, [[1, 1, 1], [1, 1, 0]])
    microsoft(s, "EmbedLayerNormalization", ids, mask, *tables, gain, shift, mask, outputs=2)


def fused_attention(s):
    x, other, heads = s.random(2, 3, 8), s.random(2, 5, 8), {"num_heads": 2}
    projection = x, s.weight(8, 24, terms=8), s.weight(24)
    microsoft(s, "Attention", *projection, ints(s, [3, 2]), "", s.random(1, 2, 3, 3), **heads)
    microsoft(s, "Attention", *projection, ints(s, [3, 2, 1, 0]), **heads)
    past = s.random(2, 2, 2, 4, 4)
    microsoft(s, "Attention", *projection, "", past, outputs=2, unidirectional=1, **heads)

    mask = ints(s, [[1] * 5, [1, 1, 0, 1, 0]])
    microsoft(s, "MultiHeadAttention", x, other, other, s.weight(24), mask, scale=0.3, **heads)
    microsoft(s, "MultiHeadAttention", x, s.random(2, 2, 5, 4), s.random(2, 2, 5, 4), **heads)
    inputs = x, x, x, "", "", "", s.random(2, 2, 4, 4), s.random(2, 2, 4, 4)
    microsoft(s, "MultiHeadAttention", *inputs, outputs=3, unidirectional=1, **heads)

    tables = s.weight(9, 2), s.weight(9, 2)
    positions = ints(s, [[0, 1, 2], [5, 3, 8]], np.int64)
    microsoft(s, "RotaryEmbedding", x, positions, *tables, interleaved=1)
    microsoft(s, "RotaryEmbedding", x, ints(s, [4], np.int64), *tables)


def grouped_query_attention(s):
    tables = s.weight(12, 8), s.weight(12, 8)
    for length, cache, last, attrs in (
        (4, 0, [3, 3], {}),
        (1, 5, [5, 5], {"rotary_interleaved": 1, "softcap": 2.0}),
        (1, 8, [5, 2], {"local_window_size": 3}),
        (3, 4, [6], {}),
    ):
        batch = len(last)
        fresh = [s.random(batch, length, 16 * heads) for heads in (4, 2, 2)]
        past = [s.random(batch, 2, cache, 16) for _ in range(2)]
        sizes = ints(s, last), s.const(np.int32(max(last) + 1))
        attrs |= {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1}
        microsoft(s, "GroupQueryAttention", *fresh, *past, *sizes, *tables, outputs=3, **attrs)


def quantised_layers(s):
    # Powers of two keep the floats exact, and the odd result scale keeps them off ties.
    a = s.feed(levels(s, 1, 3, 2, 4)), s.const(1 / 16), s.const(np.uint8(60))
    b = s.feed(levels(s, 1, 3, 2, 4)), s.const(1 / 32), s.const(np.uint8(70))
    result = s.const(0.0731), s.const(np.uint8(100))
    microsoft(s, "QLinearAdd", *a, *b, *result)
    microsoft(s, "QLinearMul", *a, *b, *result)
    microsoft(s, "QLinearSigmoid", *a, *result)
    microsoft(s, "QLinearLeakyRelu", *a, *result, alpha=0.25)
    microsoft(s, "QLinearGlobalAveragePool", *a, *result)
    microsoft(s, "QLinearAveragePool", *a, *result, kernel_shape=[2, 2], pads=[1, 0, 0, 1])
    microsoft(s, "QLinearSoftmax", *a, s.const(1 / 256), s.const(np.uint8(0)), axis=-1, opset=13)
    microsoft(s, "QLinearWhere", s.feed(s.normal(2, 4) > 0), *a, *b, *result)
    microsoft(s, "QLinearConcat", *result, *a, *b, axis=1)
    scales, zeros = s.const([1 / 512, 1 / 256]), s.const(np.zeros(2, np.int8))
    filters, bias = s.const(levels(s, 2, 3, 2, 2, dtype=np.int8)), s.const(np.int32([90, -400]))
    s.out("QLinearConv", *a, filters, scales, zeros, *result, bias, pads=[1] * 4)

    rows, weight = s.feed(levels(s, 3, 4)), s.const(levels(s, 4, 2, dtype=np.int8))
    microsoft(s, "QGemm", rows, *a[1:], weight, scales, zeros, bias, *result)
    microsoft(s, "MatMulIntegerToFloat", rows, weight, a[1], scales, a[2], zeros, s.weight(2))
    microsoft(s, "DynamicQuantizeMatMul", s.random(3, 4), weight, scales, zeros, s.weight(2))


def packed_weights(s):
    def packed(*shape):
        return s.const(s.rng.integers(0, 256, shape, np.uint8))

    x, scales = s.random(2, 40), s.weight(5, 3, terms=400)
    attrs = {"K": 40, "N": 5, "block_size": 16}
    microsoft(s, "MatMulNBits", x, packed(5, 3, 8), scales, bits=4, **attrs)
    microsoft(s, "MatMulNBits", x, packed(5, 3, 8), scales, packed(5, 2), "", s.weight(5), **attrs)
    rows = ints(s, [[4, 0], [2, 2]], np.int64)
    microsoft(s, "GatherBlockQuantized", packed(5, 24), rows, scales, block_size=16)

    for name, shape in (("nibbles", (5, 48)), ("zeros", (5, 3))):
        values = s.rng.integers(-8, 8, shape).flatten().tolist()
        s.initializers.append(helper.make_tensor(name, TensorProto.INT4, shape, values))
    microsoft(s, "GatherBlockQuantized", "nibbles", rows, scales, "zeros", block_size=16)
    s.out("DequantizeLinear", "nibbles", scales, "zeros", block_size=16)
    rounded = s.op("QuantizeLinear", s.random(5, 48), scales, "zeros", block_size=16)
    s.out("DequantizeLinear", rounded, scales, "zeros", block_size=16)


FAMILIES = {
    "standard": (convolutions, pools, resizes, grid_samples, regions, paddings, products),
    "unrolled": (recurrent_layers, run_time_branches),
    "microsoft": (fused_layers, fused_attention, grouped_query_attention),
    "quantised": (quantised_layers, packed_weights),
}


def build(builder):
    sketch = Sketch(builder.__name__, opset=21)
    sketch.opsets[MICROSOFT] = 1
    sketch.ir_version = 10
    builder(sketch)
    return sketch.finish(TOLERANCE)


@pytest.mark.parametrize("family", FAMILIES)
def test_operators(ingot, check_cases, family):
    check_cases(ingot, [build(builder) for builder in FAMILIES[family]], "Operator families")


def uneven_scan(steps, lengths):
    """Opset 8's Scan of one sequence in both directions. ONNX Runtime pads with zeros."""
    body = onnx.parser.parse_graph(
        """step (float[2] old, float[2] ahead, float[2] back) => (float[2] new, float[2] shown) {
          sum = Add(old, ahead)
          new = Tanh(sum)
          shown = Mul(new, back)
        }"""
    )
    s = Sketch(f"uneven_scan_{steps}", opset=8)
    x = s.random(len(lengths), steps, 2)
    inputs = [ints(s, lengths, np.int64), s.random(len(lengths), 2), x, x]
    several(s, "Scan", inputs, 2, body=body, num_scan_inputs=2, directions=[0, 1])
    return s


def test_scan_with_sequence_lengths(ingot, check_cases, tmp_path):
    """Unrolled, and as a loop."""
    cases = [uneven_scan(steps, [1, steps, 3]).finish(TOLERANCE) for steps in (4, 40)]
    check_cases(ingot, cases, "Operator families")
    for path in (tmp_path / "sample").glob("input_1.*"):
        path.unlink()
    np.save(tmp_path / "sample/input_1.npy", [1, 5, 3])
    with pytest.raises(CommandFailed, match=r"exit 2: .*'sequence_lens' that does not fit"):
        ingot.run(tmp_path / "program", "--data", tmp_path / "sample")
