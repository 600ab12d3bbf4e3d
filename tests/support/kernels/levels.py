"""Products of 8-bit integers and floats, and the quantisers between them."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from models.harness.sketch import Builders, Sketch
from tests.support.kernels.attention import make_mask
from tests.support.kernels.quantized import Byte, in_microsoft_opset, levels

E4M3, E5M2 = (
    helper.tensor_dtype_to_np_dtype(element)
    for element in (TensorProto.FLOAT8E4M3FN, TensorProto.FLOAT8E5M2)
)


def integer_matmul(c: Sketch, a: Byte, b: Byte, m: int, k: int, n: int) -> None:
    # Without VNNI, ONNX Runtime saturates sums of uint8 times int8 unless the weights have 7 bits.
    right = c.const(levels(c, b, k, n) // (2 if (a, b) == (np.uint8, np.int8) else 1))
    left = c.feed(levels(c, a, m, k))
    c.out("MatMulInteger", left, right, c.feed(levels(c, a)), c.const(levels(c, b, n)))


def integer_batches(c: Sketch) -> None:
    a, b = (c.feed(levels(c, np.uint8, 3, *shape)) for shape in ((37, 40), (40, 29)))
    c.out("MatMulInteger", a, b, c.const(np.uint8(3)), c.feed(np.array(200, np.uint8)))


def integer_extremes(c: Sketch) -> None:
    """The sums are odd, and far beyond the integers that a float holds."""
    a, b = (np.full(shape, 255, np.uint8) for shape in ((6, 4099), (4099, 8)))
    c.out("MatMulInteger", c.feed(a), c.const(b))
    c.out("MatMulInteger", c.feed(a[:1]), c.const(b))


def integer_conv(c: Sketch, channels: int, size: int, groups: int = 1, **attrs: Any) -> None:
    x = c.feed(levels(c, np.uint8, 2, channels, 13, 11))
    weights = c.const(levels(c, np.uint8, 24, channels // groups, size, size))
    zeros = c.feed(np.array(99, np.uint8)), c.const(np.uint8(140))
    c.out("ConvInteger", x, weights, *zeros, group=groups, **attrs)


def coarse(c: Sketch, x: str, scale: Any, zero: Any) -> str:
    """Quantises and dequantises. A Python float as the scale takes the sketch's type."""
    grid = c.const(scale), c.const(zero)
    return c.op("DequantizeLinear", c.op("QuantizeLinear", x, *grid), *grid)


def requantized(c: Sketch, x: str, scale: float, zero: Any) -> str:
    """Scales that are powers of two leave no rounding for implementations to disagree about."""
    return coarse(c, x, np.float32(scale), zero)


def exact_weights(c: Sketch, *shape: int, axis: int) -> str:
    factors = c.const((2.0 ** c.rng.integers(-11, -9, shape[axis])).astype(np.float32))
    return c.op("DequantizeLinear", c.const(levels(c, np.int8, *shape)), factors, axis=axis)


def quantized_block(c: Sketch) -> None:
    x = requantized(c, c.random(2, 32, 12, 9), 2**-5, np.int8(-7))
    y = c.op("Conv", x, exact_weights(c, 48, 32, 3, 3, axis=0), pads=[1] * 4)
    y = requantized(c, c.op("Relu", y), 2**-5, np.uint8(11))
    y = c.op("Conv", y, exact_weights(c, 48, 1, 3, 3, axis=0), pads=[1] * 4, group=48)
    y = requantized(c, y, 2**-7, np.int8(20))
    y = requantized(c, c.op("Conv", y, exact_weights(c, 32, 48, 1, 1, axis=0)), 2**-7, np.int8(0))
    c.out("Identity", requantized(c, c.op("Add", x, y), 2**-5, np.uint8(128)))


def grouped_levels(c: Sketch) -> None:
    x = requantized(c, c.random(2, 192, 7, 10), 2**-5, np.int8(0))
    y = c.op("Conv", x, exact_weights(c, 96, 64, 3, 3, axis=0), pads=[1] * 4, group=3)
    c.out("Identity", requantized(c, y, 2**-5, np.int8(3)))


def rectified_levels(c: Sketch) -> None:
    x = requantized(c, c.random(2, 32, 6, 6), 2**-5, np.int8(-7))
    y = c.op("Conv", x, exact_weights(c, 32, 32, 3, 3, axis=0), pads=[1] * 4)
    y = requantized(c, c.op("Relu", y), 2**-5, np.uint8(0))
    c.out("Add", y, c.op("Conv", y, exact_weights(c, 32, 32, 3, 3, axis=0), pads=[1] * 4))


def quantized_deconvolution(c: Sketch) -> None:
    x = requantized(c, c.random(1, 16, 20, 5), 2**-5, np.uint8(120))
    c.out("ConvTranspose", x, exact_weights(c, 16, 12, 3, 3, axis=1), strides=[2, 2])


def quantized_gate_up(c: Sketch) -> None:
    x = requantized(c, c.random(2, 35, 96), 2**-5, np.int8(5))
    c.out("Mul", *(c.op("MatMul", x, exact_weights(c, 96, 72, axis=1)) for _ in range(2)))


def symmetric_stem(c: Sketch) -> None:
    """As ONNX Runtime's quantiser writes a ResNet: a quantiser on each side of every operator."""
    zero = np.int8(0)
    x = requantized(c, c.random(2, 3, 20, 18), 2**-5, zero)
    x = c.op("Conv", x, exact_weights(c, 64, 3, 3, 3, axis=0), pads=[1] * 4)
    x = requantized(c, c.op("Relu", requantized(c, x, 2**-7, zero)), 2**-7, zero)
    x = c.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = requantized(c, x, 2**-7, zero)
    bias = c.const((c.rng.integers(-64, 64, 64) / 256).astype(np.float32))
    y = c.op("Conv", x, exact_weights(c, 64, 64, 3, 3, axis=0), bias, pads=[1] * 4)
    y = requantized(c, c.op("Add", requantized(c, y, 2**-5, zero), x), 2**-6, zero)
    c.out("Identity", requantized(c, c.op("Relu", y), 2**-5, zero))


def moved_quantizers(c: Sketch) -> None:
    """Scales that are no powers of two, where nothing is summed and so every level is certain."""
    c.exact = True
    x, grid = c.random(1, 8, 9, 10), (0.037, np.uint8(101))
    pooled = c.op("MaxPool", x, kernel_shape=[2, 2], pads=[1, 1, 0, 0])
    padded = c.op("Pad", c.slice(x, 1, 1, 6), c.const([0, 2, 0, 0, 0, 1, 0, 0]), c.const(0.5))
    joined = requantized(c, c.op("Concat", pooled, padded, axis=1), *grid)
    c.out("Identity", requantized(c, c.op("Clip", joined, c.const(-1.0), c.const(2.0)), *grid))
    c.out("Identity", requantized(c, c.transpose(joined, 0, 2, 3, 1), 0.074, np.int8(3)))
    c.out("Identity", requantized(c, c.op("Relu", joined), 0.011, np.uint8(0)))


def quantized_qkv(c: Sketch) -> None:
    x = requantized(c, c.random(2, 35, 96), 2**-5, np.uint8(120))
    for heads in (3, 1, 2):
        y = c.op("MatMul", x, exact_weights(c, 96, heads * 16, axis=1))
        y = c.reshape(c.op("Add", y, c.weight(heads * 16)), 2, 35, heads, 16)
        c.out("Transpose", y, perm=[0, 2, 1, 3])


def dynamic_qkv(c: Sketch) -> None:
    """As ONNX Runtime's dynamic quantiser writes them. The step is a power of two."""
    values = np.clip(c.normal(2, 35, 96), -3, 4)
    values.flat[:2] = -101 / 32, 154 / 32
    x, step, zero = c.multi("DynamicQuantizeLinear", [c.feed(values)], 3)
    for heads in (3, 1, 2):
        n = heads * 16
        sums = c.op("MatMulInteger", x, c.const(levels(c, np.int8, 96, n) // 2), zero)
        factors = c.op("Mul", step, c.const(c.uniform(n, low=1e-3, high=2e-3)))
        y = c.op("Add", c.op("Mul", c.op("Cast", sums, to=c.element), factors), c.weight(n))
        c.out("Transpose", c.reshape(y, 2, 35, heads, 16), perm=[0, 2, 1, 3])


def float8_weights(c: Sketch, dtype: Any, *shape: int, axis: int, mean: float = 0) -> str:
    codes = (c.rng.standard_normal(shape) * 20 + mean).astype(dtype)
    size = shape[axis] ** 0.5 / 20 / np.prod(shape) ** 0.5
    factors = c.const(c.uniform(shape[axis], low=size / 2, high=size))
    return c.op("DequantizeLinear", c.const(codes), factors, axis=axis)


def float8_input(c: Sketch, dtype: Any, *shape: int, mean: float = 0) -> str:
    grid = c.const(2**-6), c.const(np.zeros((), dtype))
    return c.op(
        "DequantizeLinear", c.op("QuantizeLinear", c.random(*shape, mean=mean), *grid), *grid
    )


def float8_matmul(c: Sketch, a: Any, b: Any, m: int, k: int, n: int) -> None:
    product = c.op("MatMul", float8_input(c, a, m, k), float8_weights(c, b, k, n, axis=1))
    c.out("Relu", c.op("Add", product, c.weight(n)))


def float8_to_levels(c: Sketch, m: int, k: int, n: int) -> None:
    """The result is quantised, so long sums may stay in the tensor cores. These are exact there."""
    c.exact = True
    grid = c.const(1.0), c.const(np.zeros((), E4M3))
    x = c.op("QuantizeLinear", c.feed(c.rng.integers(-1, 2, (m, k)).astype(c.dtype)), *grid)
    weights = c.const(c.rng.integers(-1, 2, (k, n)).astype(E4M3))
    product = c.op("MatMul", *(c.op("DequantizeLinear", codes, *grid) for codes in (x, weights)))
    c.out("QuantizeLinear", product, c.const(1.0), c.const(np.int8(0)))


def float8_long_sum(c: Sketch) -> None:
    """Terms of one sign, which a tensor core's 14 bits would drop once the sum has grown."""
    weights = float8_weights(c, E4M3, 32768, 16, axis=1, mean=40)
    c.out("MatMul", float8_input(c, E4M3, 16, 32768, mean=2), weights)


def float8_conv(c: Sketch, channels: int) -> None:
    weights = float8_weights(c, E4M3, 40, channels, 3, 3, axis=0)
    c.out("Conv", float8_input(c, E4M3, 2, channels, 13, 11), weights, pads=[1] * 4)


def float8_rounding(c: Sketch, dtype: Any) -> None:
    """Every value, every tie between two, and their neighbours, from zero to beyond the largest."""
    c.exact = True
    values = np.arange(128, dtype=np.uint8).view(dtype).astype(np.float32)
    values = values[np.isfinite(values)]
    ties = (values + np.append(values[1:], 2 * values[-1])) / 2
    sizes = np.concatenate([values, ties, ties * 0.999, ties * 1.001]).clip(0, 65000)
    grid = c.const(1.0), c.const(np.zeros((), dtype))
    codes = c.op("QuantizeLinear", c.feed(np.stack([sizes, -sizes]).astype(c.dtype)), *grid)
    c.out("DequantizeLinear", c.transpose(c.op("Identity", codes), 1, 0), *grid)


def rounded_attention(
    c: Sketch, dtype: Any, queries: int, keys: int, heads: int, mask: str = ""
) -> None:
    """Quantisers on Q, K, V and the softmax, so coarse that skipping one would show.

    The scores are whole numbers and the same in each head, so that few weights differ, and none
    lies on the boundary between two levels.
    """
    zero = np.zeros((), dtype)
    q, k = (
        coarse(
            c,
            c.feed(np.tile(np.round(c.normal(1, 1, rows, 16, scale=0.6)), (heads, 1, 1))),
            1.0,
            zero,
        )
        for rows in (queries, keys)
    )
    v = coarse(c, c.random(1, heads, keys, 16), 2**-2, zero)
    scores = c.op("Mul", c.op("MatMul", q, c.transpose(k, 0, 1, 3, 2)), c.const(0.75))
    if mask:
        scores = c.op("Add", scores, make_mask(c, mask, 1, heads, queries, keys))
    c.out("MatMul", coarse(c, c.op("Softmax", scores), 2**-7, zero), v)


def requantized_heads(c: Sketch, zero: int) -> None:
    """Q, K and V are quantised after their views, each on a grid of its own.

    All sums are exact in float16, and their biases keep them off the boundaries between levels.
    """

    def heads(scale: float, zero: int, factor: float | None, *order: int) -> str:
        weights = c.const(c.rng.integers(-1, 2, (96, 48), np.int8))
        y = c.op("MatMul", x, c.op("DequantizeLinear", weights, c.const(2**-3)))
        y = c.op("Add", y, c.const(c.rng.integers(-4, 4, 48) / 8 + 2**-5))
        y = c.transpose(c.reshape(y, 2, 35, 3, 16), *order)
        return coarse(c, c.op("Mul", y, c.const(factor)) if factor else y, scale, np.int8(zero))

    x = coarse(c, c.random(2, 35, 96), 1.0, np.int8(0))
    q, k = heads(2**-2, zero, 0.5, 0, 2, 1, 3), heads(2**-3, 2 * zero, 0.25, 0, 2, 3, 1)
    c.out("MatMul", c.op("Softmax", c.op("MatMul", q, k)), heads(2**-1, -zero, None, 0, 2, 1, 3))


BYTES: Builders = {
    "u8_s8": partial(integer_matmul, a=np.uint8, b=np.int8, m=150, k=392, n=136),
    "s8_s8": partial(integer_matmul, a=np.int8, b=np.int8, m=67, k=131, n=45),
    "s8_u8": partial(integer_matmul, a=np.int8, b=np.uint8, m=1, k=1040, n=70),
    "u8_batches": integer_batches,
    "u8_extremes": integer_extremes,
    "u8_first_layer": partial(integer_conv, channels=3, size=7, pads=[3] * 4, strides=[2, 2]),
    "u8_short_first_layer": partial(
        integer_conv, channels=2, size=3, pads=[0, 1, 2, 0], strides=[3, 2]
    ),
    "u8_dilated": partial(
        integer_conv, channels=32, size=3, groups=2, pads=[2, 0, 1, 3], dilations=[2, 1]
    ),
    "qdq_block": quantized_block,
    "grouped_levels": grouped_levels,
    "rectified_levels": rectified_levels,
    "qdq_deconvolution": quantized_deconvolution,
    "qdq_gate_up": quantized_gate_up,
    "u8_thin": partial(integer_conv, channels=16, size=3, pads=[1] * 4),
    "u8_thin_of_three_cells": partial(integer_conv, channels=48, size=3, pads=[2, 1, 0, 1]),
    "u8_half_stages": partial(integer_conv, channels=64, size=3, pads=[1] * 4),
    "u8_windows": partial(integer_conv, channels=128, size=3, pads=[1] * 4, strides=[2, 1]),
    "u8_odd_stages": partial(integer_conv, channels=192, size=3, dilations=[1, 2]),
    "qdq_stem": symmetric_stem,
    "qdq_moved": moved_quantizers,
    "qdq_qkv": quantized_qkv,
    "dynamic_qkv": dynamic_qkv,
}
FLOAT8: Builders = {
    "e4m3": partial(float8_matmul, a=E4M3, b=E4M3, m=150, k=392, n=136),
    "e5m2_e4m3": partial(float8_matmul, a=E5M2, b=E4M3, m=67, k=131, n=45),
    "e4m3_e5m2_one_row": partial(float8_matmul, a=E4M3, b=E5M2, m=1, k=96, n=70),
    "e4m3_to_levels": partial(float8_to_levels, m=70, k=1168, n=40),
    "e4m3_long_sum": float8_long_sum,
    "e4m3_half_stages": partial(float8_conv, channels=64),
    "e4m3_gathered": partial(float8_conv, channels=24),
    "e4m3_rounding": partial(float8_rounding, dtype=E4M3),
    "e5m2_rounding": partial(float8_rounding, dtype=E5M2),
}
ATTENTION: Builders = {
    "int8_one_tile": partial(rounded_attention, dtype=np.int8, queries=40, keys=48, heads=2),
    "int8_split_tile": partial(
        rounded_attention, dtype=np.int8, queries=100, keys=100, heads=2, mask="causal"
    ),
    "symmetric_heads": partial(requantized_heads, zero=0),
    "shifted_heads": partial(requantized_heads, zero=61),
    "int8_causal": partial(
        rounded_attention, dtype=np.int8, queries=150, keys=150, heads=1, mask="causal"
    ),
    "e4m3_padded": partial(
        rounded_attention, dtype=E4M3, queries=21, keys=141, heads=2, mask="padding"
    ),
}
LARGE = in_microsoft_opset(
    {
        "u8_large": partial(integer_matmul, a=np.uint8, b=np.uint8, m=2100, k=1040, n=2056),
        "int8_attention": partial(
            rounded_attention, dtype=np.int8, queries=300, keys=300, heads=24, mask="padding"
        ),
        "int8_attention_with_holes": partial(
            rounded_attention, dtype=np.int8, queries=300, keys=301, heads=48, mask="holes"
        ),
        "int8_short_attention": partial(
            rounded_attention, dtype=np.int8, queries=64, keys=64, heads=90
        ),
        "e4m3_large": partial(float8_matmul, a=E4M3, b=E4M3, m=2100, k=1040, n=2056),
    }
)
