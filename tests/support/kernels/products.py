"""Matrix products."""

from __future__ import annotations

from functools import partial

import numpy as np
from onnx import TensorProto

from models.harness.sketch import Builders, Sketch


def linear(c: Sketch, m: int, k: int, n: int, activation: str = "Identity") -> None:
    c.out(activation, c.linear(c.random(m, k), k, n))


def both_inputs(c: Sketch, left: tuple[int, ...], right: tuple[int, ...]) -> None:
    c.out("MatMul", c.random(*left), c.random(*right, scale=left[-1] ** -0.5))


def constant_left(c: Sketch) -> None:
    c.out("MatMul", c.weight(96, 72, terms=72), c.random(2, 72, 130))


def gemm(c: Sketch, m: int, k: int, n: int, *, flip_a: bool, flip_b: bool) -> None:
    a = c.random(k, m) if flip_a else c.random(m, k)
    b = c.random(*((n, k) if flip_b else (k, n)), scale=k**-0.5)
    c.out("Gemm", a, b, c.random(m, 1), transA=flip_a, transB=flip_b, alpha=0.5, beta=-2.0)


def einsum(c: Sketch) -> None:
    c.out("Einsum", c.random(3, 20, 4, 24), c.weight(4, 40, 24, terms=96), equation="bihd,hod->obi")


def sliced_rows(c: Sketch) -> None:
    """The operand starts off a 16-byte boundary, and its rows are further apart than K."""
    c.out("Relu", c.linear(c.slice(c.random(70, 139), 1, 3, 131), 128, 96))


def gelu(c: Sketch, x: str) -> str:
    erf = c.op("Erf", c.op("Div", x, c.const(2**0.5)))
    return c.op("Mul", x, c.op("Mul", c.const(0.5), c.op("Add", erf, c.const(1.0))))


def feed_forward(c: Sketch, m: int, width: int, hidden: int) -> None:
    x = c.random(1, m, width)
    c.out("Add", c.linear(gelu(c, c.linear(x, width, hidden)), hidden, width), x)


def rms_norm(c: Sketch, x: str, width: int) -> str:
    """As PyTorch exports it."""
    wide = c.op("Cast", x, to=TensorProto.FLOAT)
    mean = c.op("ReduceMean", c.op("Pow", wide, c.const(np.float32(2))), c.const([-1]))
    inverse = c.op("Reciprocal", c.op("Sqrt", c.op("Add", mean, c.const(np.float32(1e-5)))))
    gain = c.const(c.rng.uniform(0.5, 1.5, width).astype(np.float32))
    return c.op("Cast", c.op("Mul", c.op("Mul", wide, inverse), gain), to=c.element)


def gate_up(c: Sketch, m: int, k: int, n: int, *, normed: bool = False) -> None:
    x = rms_norm(c, c.random(m, k), k) if normed else c.random(m, k)
    gate, up = (c.linear(x, k, n, bias=False) for _ in range(2))
    c.out("Mul", c.op("Mul", gate, c.op("Sigmoid", gate)), up)


def split_gate(c: Sketch, m: int, k: int, n: int, *, shows_gate: bool = False) -> None:
    """One product for both halves, as in GEGLU."""
    up, gate = c.multi("Split", [c.linear(c.random(2, m, k), k, 2 * n)], 2, axis=2, num_outputs=2)
    c.out("Mul", up, gelu(c, gate))
    if shows_gate:
        c.outputs.append(gate)


def qkv(c: Sketch, m: int, k: int, heads: tuple[int, ...], size: int) -> None:
    x = c.random(2, m, k)
    for count in heads:
        split = c.reshape(c.linear(x, k, count * size), 2, m, count, size)
        c.out("Transpose", split, perm=[0, 2, 1, 3])


def two_epilogues(c: Sketch) -> None:
    product = c.out("MatMul", c.random(100, 64), c.weight(64, 136, terms=64))
    c.out("Tanh", c.op("Mul", product, c.random(100, 1)))
    c.out("Transpose", c.op("Add", product, c.random(100, 136)))


def tied_weight(c: Sketch, m: int) -> None:
    table = c.weight(1003, 256, terms=256)
    rows = c.op("Gather", table, c.feed(c.rng.integers(1003, size=m)))
    c.out("MatMul", rows, c.transpose(table, 1, 0))


def infinite_operands(c: Sketch) -> None:
    """Against large numbers, whose low parts have either sign."""
    a, b = c.normal(70, 72, scale=1e4), c.normal(72, 40, scale=1e4)
    a[3, 5], b[9, 11], b[5, 2] = np.inf, -np.inf, np.inf
    c.out("Tanh", c.op("Div", c.op("MatMul", c.feed(a), c.feed(b)), c.const(1e9)))


def integer(c: Sketch, dtype: type[np.int32 | np.int64], limit: int) -> None:
    a, b = (c.rng.integers(-limit, limit, s).astype(dtype) for s in ((2, 19, 37), (37, 23)))
    c.out("MatMul", c.feed(a), c.const(b))


def quantized(c: Sketch) -> None:
    a, b = (c.rng.integers(256, size=shape).astype(np.uint8) for shape in ((33, 200), (200, 47)))
    c.out("MatMulInteger", c.feed(a), c.const(b), c.const(np.uint8(121)), c.const(np.uint8(7)))


def passing_weights(c: Sketch, layers: int = 6) -> None:
    """More of them than a cache holds."""
    x = c.random(50, 2048)
    for _ in range(layers):
        x = c.op("Tanh", c.linear(x, 2048, 2048))
    c.out("Identity", x)


MATRICES: Builders = {
    "one_tile": partial(linear, m=64, k=64, n=64),
    "aligned": partial(linear, m=128, k=768, n=768, activation="Relu"),
    "ragged_tiles": partial(linear, m=197, k=200, n=328, activation="Tanh"),
    "odd_sizes": partial(linear, m=67, k=131, n=45),
    "nine_rows": partial(linear, m=9, k=96, n=1002),
    "short_k": partial(linear, m=300, k=3, n=20),
    "one_column": partial(linear, m=257, k=72, n=1),
    "long_k": partial(linear, m=128, k=3072, n=768),
    "longer_ragged_k": partial(linear, m=33, k=8200, n=72),
    "short_and_deep": partial(linear, m=7, k=4104, n=200, activation="Relu"),
    "short_and_narrow": partial(linear, m=41, k=1032, n=8),
    "sliced_rows": sliced_rows,
    "two_epilogues": two_epilogues,
}
OPERANDS: Builders = {
    "both_inputs": partial(both_inputs, left=(130, 136), right=(136, 200)),
    "batched": partial(both_inputs, left=(6, 70, 64), right=(6, 64, 88)),
    "batched_odd": partial(both_inputs, left=(5, 13, 27), right=(5, 27, 11)),
    "broadcast_batch": partial(both_inputs, left=(3, 1, 40, 48), right=(4, 48, 24)),
    "constant_left": constant_left,
    "transposed_a": partial(gemm, m=72, k=104, n=80, flip_a=True, flip_b=False),
    "transposed_b": partial(gemm, m=75, k=128, n=91, flip_a=False, flip_b=True),
    "einsum": einsum,
    "feed_forward": partial(feed_forward, m=77, width=128, hidden=512),
    "gate_up": partial(gate_up, m=150, k=256, n=384),
    "gate_up_odd": partial(gate_up, m=21, k=72, n=50),
    "split_gate": partial(split_gate, m=45, k=72, n=136),
    "split_gate_odd": partial(split_gate, m=1, k=40, n=21, shows_gate=True),
    "qkv": partial(qkv, m=50, k=192, heads=(3, 3, 3), size=64),
    "qkv_grouped": partial(qkv, m=33, k=128, heads=(4, 1, 1), size=40),
}
VECTORS: Builders = {
    **{f"rows_{m}": partial(linear, m=m, k=264 * m, n=1030 - 65 * m) for m in range(1, 9)},
    "vector_odd": partial(linear, m=1, k=77, n=13, activation="Sigmoid"),
    "vector_long_k": partial(linear, m=2, k=16392, n=96),
    "vector_inputs": partial(both_inputs, left=(300,), right=(300, 50)),
    "vector_normed_gate_up": partial(gate_up, m=1, k=1024, n=2048, normed=True),
    "vector_qkv": partial(qkv, m=1, k=512, heads=(8, 2, 2), size=64),
    "vector_tied_weight": partial(tied_weight, m=1),
}
# More tiles than a GPU has multiprocessors, so that each block takes several.
LARGE: Builders = {
    "passing_weights": passing_weights,
    "persistent": partial(linear, m=4096, k=512, n=2304, activation="Relu"),
    "persistent_ragged": partial(linear, m=6301, k=328, n=1000),
    "persistent_gate_up": partial(gate_up, m=2100, k=256, n=2176),
    "persistent_feed_forward": partial(feed_forward, m=6304, width=768, hidden=1024),
    "persistent_batched": partial(both_inputs, left=(150, 130, 72), right=(150, 72, 136)),
    "wide_vector": partial(linear, m=1, k=512, n=50257),
}
INTEGERS: Builders = {
    "matmul_int32": partial(integer, dtype=np.int32, limit=5000),
    "matmul_int64": partial(integer, dtype=np.int64, limit=2**28),
    "matmul_uint8": quantized,
}
