"""Graphs that invite a wrong fusion or rewrite."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from models.harness.sketch import Sketch
from tests.support.awkward.formulas import layer_norm, softmax

MICROSOFT = "com.microsoft"


def float16_layer_norm_large_values(c: Sketch) -> None:
    """LayerNormalization keeps float32 statistics when float16 squares would overflow."""
    values = c.normal(2, 4, 96, scale=40)
    values[..., 17] += 3000
    values = values.astype(np.float16)
    gain = c.uniform(96, low=0.5, high=1.5).astype(np.float16)
    bias = c.normal(96, scale=0.1).astype(np.float16)
    c.result("y", "LayerNormalization", c.input("x", values), c.const(gain), c.const(bias))
    # onnx.reference ignores stash_type and overflows, against the specification.
    c.by_formula = [layer_norm(values, gain, bias, 1e-5)]


def padding_mask_lowest_float(c: Sketch) -> None:
    """A lowest-float mask gives no NaN, and a fully masked sequence attends uniformly."""
    q, k, v = (c.input(name, c.normal(3, 2, 6, 8)) for name in "qkv")
    keep = np.array([[1] * 6, [1, 1, 1, 0, 0, 0], [0] * 6], np.int64)
    mask = c.op("Unsqueeze", c.input("attention_mask", keep), c.const([1, 2]))
    dropped = c.op("Sub", c.const(1.0), c.op("Cast", mask, to=TensorProto.FLOAT))
    bias = c.op("Mul", dropped, c.const(np.finfo(np.float32).min))
    scores = c.op("MatMul", q, c.op("Transpose", k, perm=[0, 1, 3, 2]))
    scores = c.op("Add", c.op("Div", scores, c.const(8**0.5)), bias)
    c.result("y", "MatMul", c.op("Softmax", scores, axis=-1), v)


def fusable_values_are_outputs(c: Sketch) -> None:
    """Values inside a fusable chain keep their own contents when they are also graph outputs."""
    x = c.input("x", c.normal(1, 3, 6, 6))
    conv = c.result("features", "Conv", x, c.const(c.normal(4, 3, 3, 3, scale=0.3)))
    gate = c.result("gate", "Sigmoid", conv)
    flat = c.op("Flatten", c.op("Mul", conv, gate))
    product = c.result("before_bias", "MatMul", flat, c.const(c.normal(64, 10, scale=0.2)))
    biased = c.result("before_relu", "Add", product, c.const(c.normal(10)))
    c.result("y", "Relu", biased)


def shared_weight_two_batch_norms(c: Sketch) -> None:
    """Folding a BatchNormalization must not change a weight that other convolutions share."""
    weight, bias = c.const(c.normal(4, 3, 3, 3, scale=0.3)), c.const(c.normal(4))
    for level, size, epsilon in (("fine", 8, 1e-5), ("coarse", 4, 0.1)):
        conv = c.op("Conv", c.input(level, c.normal(1, 3, size, size)), weight, bias, pads=[1] * 4)
        gain, variance = c.uniform(4, low=0.5, high=2), c.uniform(4, low=0.2, high=1)
        statistics = (c.const(v) for v in (gain, c.normal(4), c.normal(4), variance))
        c.result(f"{level}_out", "BatchNormalization", conv, *statistics, epsilon=epsilon)
    c.result("plain", "Conv", "fine", weight, bias)


def attention_look_alikes(c: Sketch) -> None:
    """MatMul-Softmax-MatMul keeps its own scale, softmax axis and key layout."""
    q, k, v = (c.input(name, c.normal(1, 2, 16, 16, scale=0.7)) for name in "qkv")

    def scores(perm: list[int]) -> str:
        return c.op("MatMul", q, c.op("Transpose", k, perm=perm))

    usual, quarter = [0, 1, 3, 2], c.const(0.25)
    c.result("unscaled", "MatMul", c.op("Softmax", scores(usual), axis=-1), v)
    over_queries = c.op("Softmax", c.op("Mul", scores(usual), quarter), axis=-2)
    c.result("over_queries", "MatMul", over_queries, v)
    untransposed = c.op("Softmax", c.op("Mul", c.op("MatMul", q, k), quarter), axis=-1)
    c.result("keys_untransposed", "MatMul", untransposed, v)


def microsoft_encoder_block(c: Sketch) -> None:
    """The fused Attention, SkipLayerNormalization and FastGelu ops match their plain forms."""
    c.opsets[MICROSOFT] = 1
    x, keep = c.normal(2, 5, 16), np.array([[1] * 5, [1, 1, 1, 0, 0]], np.int32)
    weight, bias = c.normal(16, 48, scale=0.3), c.normal(48, scale=0.2)
    gain, shift, skip_bias, gelu_bias = (c.normal(16) for _ in range(4))
    attended = c.op(
        "Attention",
        c.input("x", x),
        c.const(weight),
        c.const(bias),
        c.input("mask", keep),
        domain=MICROSOFT,
        num_heads=2,
    )
    normed = c.op(
        "SkipLayerNormalization",
        attended,
        "x",
        c.const(gain),
        c.const(shift),
        c.const(skip_bias),
        domain=MICROSOFT,
        epsilon=1e-12,
    )
    c.result("y", "FastGelu", normed, c.const(gelu_bias), domain=MICROSOFT)
    # onnx.reference has no com.microsoft operators.
    q, k, v = (x @ weight + bias).reshape(2, 5, 3, 2, 8).transpose(2, 0, 3, 1, 4)
    scores = q @ k.swapaxes(-1, -2) / np.sqrt(8) - 1e4 * (1 - keep[:, None, None])
    context = (softmax(scores, -1) @ v).transpose(0, 2, 1, 3).reshape(x.shape)
    h = layer_norm(context + x + skip_bias, gain, shift, 1e-12) + gelu_bias
    c.by_formula = [0.5 * h * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3)))]


def quantized_conv_asymmetric(c: Sketch) -> None:
    """QDQ honours uint8 zero points, per-channel scales, int32 bias, saturation and even ties."""
    c.opsets[""] = 19
    # Power-of-two scales keep every float exact, so no summation order can move a rounding.
    x = c.input("x", (c.rng.integers(-300, 400, (1, 3, 6, 6)) / 32).astype(np.float32))
    x_grid = c.const(1 / 16), c.const(np.uint8(101))
    quantized = c.result("x_quantized", "QuantizeLinear", x, *x_grid)
    scales = np.array([1 / 128, 1 / 256, 1 / 512, 1 / 1024], np.float32)
    weight = c.const(c.rng.integers(-60, 61, (4, 3, 3, 3), np.int8))
    bias = c.const(c.rng.integers(-2000, 2000, 4, np.int32))
    conv = c.op(
        "Conv",
        c.op("DequantizeLinear", quantized, *x_grid),
        c.op("DequantizeLinear", weight, c.const(scales), c.const(np.zeros(4, np.int8)), axis=0),
        c.op("DequantizeLinear", bias, c.const(scales / 16), axis=0),
        pads=[1] * 4,
    )
    y_grid = c.const(1 / 16), c.const(np.uint8(131))
    c.result("y", "DequantizeLinear", c.op("QuantizeLinear", conv, *y_grid), *y_grid)


BUILDERS = [
    float16_layer_norm_large_values,
    padding_mask_lowest_float,
    fusable_values_are_outputs,
    shared_weight_two_batch_norms,
    attention_look_alikes,
    microsoft_encoder_block,
    quantized_conv_asymmetric,
]
