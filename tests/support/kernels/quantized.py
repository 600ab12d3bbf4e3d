"""Products with packed weights."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from models.harness.sketch import Builders, Sketch
from tests.support.kernels.products import rms_norm

MICROSOFT = "com.microsoft"
Byte = type[np.int8 | np.uint8]


def in_microsoft_opset(builders: Builders) -> Builders:
    """Cases can share a program only if they import the same domains."""

    def build(name: str, c: Sketch) -> None:
        c.opsets[MICROSOFT] = 1
        builders[name](c)

    return {name: partial(build, name) for name in builders}


def levels(c: Sketch, dtype: Byte, *shape: int) -> Any:
    return c.rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape, dtype)


def scales(c: Sketch, *shape: int, bits: int, terms: int) -> str:
    size = 2.0 ** (1 - bits) * terms**-0.5
    return c.const(c.uniform(*shape, low=size / 2, high=size * 2))


def n_bits(
    c: Sketch, x: str, k: int, n: int, *, bits: int = 4, block: int = 32, zeros: str = ""
) -> str:
    blocks = -(-k // block)
    inputs = [x, c.const(levels(c, np.uint8, n, blocks, block * bits // 8))]
    inputs.append(scales(c, n, blocks, bits=bits, terms=k))
    if zeros == "packed":
        inputs.append(c.const(levels(c, np.uint8, n, -(-blocks * bits // 8))))
    if zeros == "real":
        inputs.append(c.const(c.uniform(n, blocks, low=5, high=11)))
    return c.op("MatMulNBits", *inputs, domain=MICROSOFT, K=k, N=n, bits=bits, block_size=block)


def packed_linear(c: Sketch, m: int, k: int, n: int, **packing: Any) -> None:
    product = n_bits(c, c.random(m, k), k, n, **packing)
    c.out("Add", c.op("Add", product, c.weight(n)), c.random(m, n))


def packed_gate_up(c: Sketch, m: int, k: int, n: int, **packing: Any) -> None:
    x = rms_norm(c, c.random(1, m, k), k)
    gate, up = (n_bits(c, x, k, n, **packing) for _ in range(2))
    c.out("Mul", c.op("Mul", gate, c.op("Sigmoid", gate)), up)


def packed_after_heads(c: Sketch) -> None:
    """A row of A lies in pieces."""
    rows = c.reshape(c.transpose(c.random(3, 21, 48), 1, 0, 2), 21, 144)
    c.out("Identity", n_bits(c, rows, 144, 72))


def packed_qkv(c: Sketch, m: int, k: int) -> None:
    x = rms_norm(c, c.random(1, m, k), k)
    for heads in (4, 1, 1):
        split = c.reshape(n_bits(c, x, k, heads * 40, zeros="packed"), 1, m, heads, 40)
        c.out("Transpose", split, perm=[0, 2, 1, 3])


def narrow_constant(c: Sketch, element: int, *shape: int) -> str:
    """Random bytes, but none that is a float8's NaN."""
    per_byte = 2 if element in (TensorProto.INT4, TensorProto.UINT4) else 1
    data = levels(c, np.uint8, -(-int(np.prod(shape)) // per_byte))
    if element == TensorProto.FLOAT8E4M3FN:
        data &= 0xEF
    name = f"c{len(c.initializers)}"
    c.initializers.append(helper.make_tensor(name, element, shape, data.tobytes(), raw=True))
    return name


def dequantized(
    c: Sketch, element: int, shape: tuple[int, ...], axis: int, block: int = 0, *, terms: int
) -> str:
    grid = (
        [-(-size // block) if i == axis else size for i, size in enumerate(shape)]
        if block
        else [shape[axis]]
    )
    bits = 4 if element in (TensorProto.INT4, TensorProto.UINT4) else 8
    inputs = [narrow_constant(c, element, *shape), scales(c, *grid, bits=bits, terms=terms)]
    if element != TensorProto.FLOAT8E4M3FN:
        inputs.append(narrow_constant(c, element, *grid))
    return c.op("DequantizeLinear", *inputs, axis=axis, block_size=block)


def dequantized_matmul(c: Sketch, element: int, m: int, k: int, n: int, block: int = 0) -> None:
    weights = dequantized(c, element, (k, n), 0 if block else 1, block, terms=k)
    c.out("MatMul", c.random(m, k), weights)


def dequantized_gemm(c: Sketch, m: int, k: int, n: int) -> None:
    weights = dequantized(c, TensorProto.UINT8, (n, k), 0, terms=k)
    c.out("Gemm", c.random(m, k), weights, c.weight(n), transB=1)


def dequantized_conv(c: Sketch) -> None:
    weights = dequantized(c, TensorProto.INT4, (24, 32, 3, 3), 0, terms=288)
    c.out("Conv", c.random(1, 32, 9, 10), weights, pads=[1] * 4)


def tables(c: Sketch) -> None:
    rows = c.feed(c.rng.integers(-301, 301, (2, 5)))
    c.out("Gather", dequantized(c, TensorProto.INT8, (301, 48), 0, terms=1), rows)
    c.out("Gather", dequantized(c, TensorProto.INT4, (301, 44), 0, 16, terms=1), rows)
    c.out("Gather", dequantized(c, TensorProto.FLOAT8E4M3FN, (301, 48), 0, terms=1), rows)
    packed, zeros = (c.const(levels(c, np.uint8, 301, size)) for size in (64, 2))
    factors = scales(c, 301, 4, bits=4, terms=1)
    c.out("GatherBlockQuantized", packed, rows, factors, zeros, domain=MICROSOFT, block_size=32)


PACKED = in_microsoft_opset(
    {
        "bits4": partial(packed_linear, m=1, k=1024, n=272),
        "bits4_ragged": partial(packed_linear, m=2, k=328, n=51, block=16, zeros="packed"),
        "bits4_long": partial(packed_linear, m=1, k=8320, n=24, block=128, zeros="packed"),
        "bits4_real_zeros": partial(packed_linear, m=3, k=512, n=40, block=256, zeros="real"),
        "bits8_rows_8": partial(packed_linear, m=8, k=192, n=72, bits=8, zeros="packed"),
        "bits2": partial(packed_linear, m=1, k=576, n=48, bits=2, block=64),
        "bits4_prompt": partial(packed_linear, m=70, k=330, n=101, zeros="packed"),
        "bits4_gate_up": partial(packed_gate_up, m=1, k=512, n=100),
        "bits4_gate_up_prompt": partial(packed_gate_up, m=33, k=256, n=136, block=64),
        "bits4_rows_16": partial(packed_linear, m=16, k=2112, n=72, block=256, zeros="real"),
        "bits4_rows_250": partial(packed_linear, m=250, k=272, n=264, block=16),
        "bits4_rows_300": partial(packed_gate_up, m=300, k=136, n=40),
        "bits4_rows_1100": partial(packed_linear, m=1100, k=72, n=136),
        "bits4_rows_2100": partial(packed_gate_up, m=2100, k=136, n=40),
        "bits4_joined_heads": packed_after_heads,
        "bits2_short_blocks": partial(packed_linear, m=20, k=1616, n=40, bits=2, block=16),
        "bits2_prompt": partial(packed_linear, m=20, k=576, n=48, bits=2, block=64),
        "bits8_prompt": partial(packed_linear, m=40, k=200, n=70, bits=8, zeros="packed"),
        "int4_uneven_prompt": partial(
            dequantized_matmul, element=TensorProto.INT4, m=12, k=400, n=45, block=24
        ),
        "bits4_qkv": partial(packed_qkv, m=1, k=256),
        "int4_blocks": partial(
            dequantized_matmul, element=TensorProto.INT4, m=5, k=200, n=45, block=24
        ),
        "int4_odd_blocks": partial(
            dequantized_matmul, element=TensorProto.UINT4, m=1, k=200, n=45, block=7
        ),
        "int8_channels": partial(dequantized_matmul, element=TensorProto.INT8, m=1, k=264, n=70),
        "float8_channels": partial(
            dequantized_matmul, element=TensorProto.FLOAT8E4M3FN, m=9, k=96, n=50
        ),
        "uint8_gemm": partial(dequantized_gemm, m=20, k=136, n=64),
        "int4_conv": dequantized_conv,
        "packed_tables": tables,
    }
)
# More tiles than a GPU has multiprocessors, so that each block takes several.
LARGE_PACKED = in_microsoft_opset(
    {
        "bits4_wide": partial(packed_linear, m=1, k=640, n=50257, zeros="packed"),
        "bits4_wide_gate_up": partial(packed_gate_up, m=2, k=2048, n=8200),
        "bits4_long_prompt": partial(packed_gate_up, m=600, k=1024, n=2176),
        "bits4_wide_rows_64": partial(packed_linear, m=64, k=640, n=50257, block=128),
    }
)
