"""Pointwise kernels, and those that move, scan or sort values."""

from __future__ import annotations

from functools import partial

import numpy as np
from onnx import TensorProto

from models.harness.sketch import Builders, Sketch

Shape = tuple[int, ...]


def pointwise(c: Sketch, shape: Shape) -> None:
    scaled = c.op("Mul", c.op("Relu", c.random(*shape)), c.const(0.5))
    c.out("Add", scaled, c.const(1.0))


def broadcasts(c: Sketch) -> None:
    product = c.op("Mul", c.random(3, 1, 17, 1), c.random(5, 1, 24))
    c.out("Where", c.feed(c.rng.random((17, 24)) < 0.5), product, c.random())


def special_values(c: Sketch) -> None:
    c.exact = True
    x = c.feed(np.array([0, -0.0, np.inf, -np.inf, np.nan, 2.5, -3.5, 0.5, 1], c.dtype))
    for op_type in ("IsNaN", "IsInf", "Round", "Floor", "Abs"):
        c.out(op_type, x)


def transpose(c: Sketch, shape: Shape, order: Shape) -> None:
    c.exact = True
    c.out("Transpose", c.random(*shape), perm=order)


def transposed_sum(c: Sketch) -> None:
    x = c.random(72, 72)
    c.out("Sub", x, c.transpose(x, 1, 0))


def views(c: Sketch) -> None:
    c.exact = True
    x = c.random(3, 10, 16)
    c.out("Tile", c.slice(x, 2, 14, 0, -3), c.const([1, 2, 3]))
    for mode in ("constant", "reflect", "edge"):
        c.out("Pad", x, c.const([0, 2, 3, 0, 1, 5]), c.const(7.0), mode=mode)


def concat(c: Sketch, shape: Shape, axis: int, sizes: Shape) -> None:
    c.exact = True
    parts = [c.random(*shape[:axis], size, *shape[axis + 1 :]) for size in sizes]
    c.out("Concat", *parts, axis=axis)


def stacked(c: Sketch, count: int, shape: Shape, axis: int) -> None:
    """As a decoder gives each layer's new keys and values."""
    c.exact = True
    x = c.random(count, *shape)
    parts = [c.op("Slice", x, c.const([i]), c.const([i + 1])) for i in range(count)]
    c.out("Concat", *(c.op("Concat", c.op("Neg", part), part, axis=1) for part in parts), axis=axis)


def turned_lines(c: Sketch) -> None:
    """As a detector's last step: lines of any length, from tensors with their channels last."""
    c.exact = True
    parts = [c.transpose(c.random(2, size, 24), 0, 2, 1) for size in (30, 7)]
    c.out("Concat", c.random(2, 4, 37), c.op("Neg", c.op("Concat", *parts, axis=2)), axis=1)
    parts = [c.transpose(c.random(2, size, 20), 0, 2, 1) for size in (24, 6, 2)]
    c.out("Concat", *parts, axis=2)
    c.out("Transpose", c.random(3, 49, 80), perm=[0, 2, 1])
    c.out("Transpose", c.random(4, 18, 6), perm=[0, 2, 1])


def gather(c: Sketch, shape: Shape, axis: int, indices: Shape) -> None:
    c.exact = True
    chosen = c.rng.integers(-shape[axis], shape[axis], indices)
    c.out("Gather", c.random(*shape), c.feed(chosen), axis=axis)


def gather_elements(c: Sketch) -> None:
    c.exact = True
    x = c.random(6, 11, 9)
    c.out("GatherElements", x, c.feed(c.rng.integers(-11, 11, (6, 4, 9))), axis=1)
    c.out("GatherND", x, c.feed(c.rng.integers(6, size=(5, 3, 2))))


def resize(c: Sketch) -> None:
    x = c.random(1, 8, 7, 9)
    for mode in ("nearest", "linear"):
        c.out("Resize", x, "", c.const(np.array([1, 1, 2, 2], np.float32)), mode=mode)


def scatter_rows(c: Sketch) -> None:
    c.exact = True
    x, rows = c.random(50, 24), c.rng.permutation(50)[:13, None]
    c.out("ScatterND", x, c.feed(rows), c.random(13, 24))
    c.out("Neg", x)  # The scatter must not have written into x.


def assign_slices(c: Sketch) -> None:
    """Constant indices, as exporters write them: a box, a strided box, and a shuffle."""
    c.exact = True
    x = c.random(3, 20, 12)
    for parts in (np.s_[:, 2:9, 4:6], np.s_[1:, 1::3, 5:6], np.s_[:, ::-1, :]):
        indices = np.moveaxis(np.indices((3, 20, 12)), 0, -1)[parts]
        c.out("ScatterND", x, c.const(indices), c.random(*indices.shape[:-1]))
    c.out("ScatterND", x, c.const([[0], [2]]), c.random(2, 20, 12), reduction="max")


def scatter_collisions(c: Sketch, reduction: str) -> None:
    indices = c.feed(c.rng.integers(-9, 9, (40, 33)))
    c.out("ScatterElements", c.random(9, 33), indices, c.random(40, 33), reduction=reduction)


def scan(c: Sketch, shape: Shape, axis: int, **attrs: int) -> None:
    c.out("CumSum", c.random(*shape, scale=0.25, mean=0.25), c.const(axis), **attrs)


def top_k(c: Sketch, shape: Shape, axis: int, k: int, largest: int = 1) -> None:
    c.exact = True
    c.outputs += c.multi("TopK", [c.random(*shape), c.const([k])], 2, axis=axis, largest=largest)


def tied_rows(c: Sketch, shape: Shape) -> None:
    """Few different values, with both zeros and both infinities."""
    c.exact = True
    x = c.feed(c.rng.choice([-np.inf, -2, -0.0, 0.0, 1e-3, 7, np.inf], shape).astype(c.dtype))
    for largest in (0, 1):
        c.outputs += c.multi("TopK", [x, c.const([shape[1]])], 2, largest=largest)


def zero_sizes(c: Sketch) -> None:
    empty = c.random(4, 0)
    c.out("Relu", empty)
    c.out("ReduceSum", empty, c.const([1]))
    c.out("Add", c.op("MatMul", empty, c.weight(0, 8)), c.weight(8))
    c.out("MatMul", c.random(0, 16), c.weight(16, 8))
    c.out("Concat", empty, c.random(4, 3), axis=1)
    c.out("Gather", c.random(5, 3), c.feed(np.zeros(0, np.int64)))


def integers(c: Sketch) -> None:
    x = c.feed(c.rng.integers(-(2**40), 2**40, (3, 2500)))
    c.out("CumSum", x, c.const(1))
    c.outputs += c.multi("TopK", [x, c.const([9])], 2)
    small = c.op("Cast", c.op("Mod", x, c.const(251)), to=TensorProto.UINT8)
    c.out("Transpose", c.op("BitwiseXor", small, c.const(np.uint8(0x55))))
    c.out("Less", x, c.const(0))


def many_lookups(c: Sketch) -> None:
    """Enough for the walk to go through the table in slabs."""
    rows = c.op("Gather", c.random(11003, 1536), c.feed(c.rng.integers(-11003, 11003, (3, 3701))))
    c.out("Mul", rows, c.random(3701, 1))


VIEWS: Builders = {
    "pointwise_odd": partial(pointwise, shape=(100003,)),
    "broadcasts": broadcasts,
    "special_values": special_values,
    "transpose": partial(transpose, shape=(256, 192), order=(1, 0)),
    "transpose_odd": partial(transpose, shape=(3, 67, 131), order=(0, 2, 1)),
    "transpose_five_axes": partial(transpose, shape=(2, 3, 4, 5, 8), order=(3, 0, 4, 2, 1)),
    "transposed_sum": transposed_sum,
    "views": views,
    "concat_rows": partial(concat, shape=(2, 0, 32), axis=1, sizes=(1, 19, 4)),
    "concat_unaligned": partial(concat, shape=(9, 0), axis=1, sizes=(8, 3, 16, 5)),
    "stacked": partial(stacked, count=19, shape=(3, 5, 6), axis=0),
    "stacked_within": partial(stacked, count=5, shape=(2, 3, 7), axis=2),
    "turned_lines": turned_lines,
    "concat_many": partial(concat, shape=(0, 8), axis=0, sizes=(1, 2) * 20),
    "zero_sizes": zero_sizes,
}
INDEXED: Builders = {
    "gather_rows": partial(gather, shape=(300, 64), axis=0, indices=(2, 17)),
    "gather_columns": partial(gather, shape=(7, 33), axis=1, indices=(50,)),
    "gather_elements": gather_elements,
    "resize": resize,
    "scatter_rows": scatter_rows,
    "assign_slices": assign_slices,
    "scatter_add": partial(scatter_collisions, reduction="add"),
    "scatter_max": partial(scatter_collisions, reduction="max"),
    "scan_rows": partial(scan, shape=(3, 5003), axis=1),
    "scan_columns": partial(scan, shape=(70, 37), axis=0, exclusive=1, reverse=1),
    "top_k": partial(top_k, shape=(2, 50257), axis=1, k=40),
    "top_k_smallest": partial(top_k, shape=(8400,), axis=0, k=300, largest=0),
    "sort_many_rows": partial(top_k, shape=(400, 600), axis=1, k=600),
    "sort_tied_rows": partial(tied_rows, shape=(26, 1283)),
    "sort_columns": partial(top_k, shape=(131, 6), axis=0, k=131, largest=0),
}
LARGE: Builders = {
    "pointwise_large": partial(pointwise, shape=(2049, 2048)),
    "many_lookups": many_lookups,
    "sort_short_tied_rows": partial(tied_rows, shape=(30000, 19)),
    "sort_longest_rows_on_chip": partial(tied_rows, shape=(6, 6144)),
    "sort_rows_in_memory": partial(tied_rows, shape=(33, 6145)),
}
INTEGERS: Builders = {"integer_movement": integers}
