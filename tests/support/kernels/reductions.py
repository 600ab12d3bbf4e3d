"""Reductions, and the norms and softmaxes made of them."""

from __future__ import annotations

from functools import partial

import numpy as np

from models.harness.sketch import Builders, Sketch
from tests.support.kernels.products import rms_norm

Shape = tuple[int, ...]


def reduce(c: Sketch, op_type: str, shape: Shape, axes: list[int]) -> None:
    c.exact = op_type in ("ReduceMax", "ReduceMin")
    c.out(op_type, c.random(*shape, scale=0.25, mean=0.125), c.const(axes), keepdims=0)


def position(c: Sketch, op_type: str, shape: Shape, axis: int, last: int) -> None:
    """Few distinct values, so that ties decide the result."""
    x = c.feed(c.rng.integers(-20, 20, shape).astype(c.dtype))
    c.out(op_type, x, axis=axis, select_last_index=last)


def softmax(c: Sketch, shape: Shape, axis: int = -1, op_type: str = "Softmax") -> None:
    c.out(op_type, c.random(*shape, mean=100), axis=axis)  # exp(100) overflows float32.


def affine(c: Sketch, *shape: int) -> tuple[str, str]:
    return c.const(c.uniform(*shape, low=0.5, high=1.5)), c.weight(*shape, terms=4)


def layer_norm(c: Sketch, shape: Shape, axis: int = -1, mean: float = 0) -> None:
    c.out("LayerNormalization", c.random(*shape, mean=mean), *affine(c, *shape[axis:]), axis=axis)


def residual_norm(c: Sketch, rows: int, width: int) -> None:
    total = c.out("Add", c.random(rows, width), c.random(rows, width))
    c.out("LayerNormalization", total, *affine(c, width))


def channel_norm(c: Sketch) -> None:
    normed = c.op(
        "LayerNormalization", c.transpose(c.random(2, 96, 7, 9), 0, 2, 3, 1), *affine(c, 96)
    )
    c.out("Transpose", normed, perm=[0, 3, 1, 2])


def root_mean_square_norm(c: Sketch) -> None:
    c.out("Identity", rms_norm(c, c.random(5, 2048), 2048))


def instance_norm(c: Sketch) -> None:
    c.out("InstanceNormalization", c.random(2, 6, 17, 19), *affine(c, 6))


def group_norm(c: Sketch) -> None:
    c.out("GroupNormalization", c.random(2, 12, 9, 8), *affine(c, 12), num_groups=3)


def rows_and_columns(c: Sketch) -> None:
    """A square matrix, so that only the axes tell the two reductions apart."""
    x = c.random(48, 48)
    centred = c.op("Sub", x, c.op("ReduceMean", x, c.const([1])))
    c.out("Sub", centred, c.op("ReduceMax", centred, c.const([0])))
    c.out("Add", x, c.op("ReduceMax", x, c.const([1]), keepdims=0))


def integer(c: Sketch) -> None:
    x = c.feed(c.rng.integers(-(2**40), 2**40, (7, 1031)))
    c.out("ReduceSum", x, c.const([1]))
    c.out("ReduceMin", c.feed(c.rng.integers(-99, 99, (300, 5)).astype(np.int32)), c.const([0]))


NORMS: Builders = {
    "layer_norm": partial(layer_norm, shape=(2, 37, 768)),
    "layer_norm_odd": partial(layer_norm, shape=(19, 77)),
    "layer_norm_wide": partial(layer_norm, shape=(3, 40000)),
    "layer_norm_two_axes": partial(layer_norm, shape=(5, 6, 20), axis=1),
    "layer_norm_off_centre": partial(layer_norm, shape=(9, 512), mean=3),
    "residual_norm": partial(residual_norm, rows=33, width=4096),
    "channel_norm": channel_norm,
    "rms_norm": root_mean_square_norm,
    "instance_norm": instance_norm,
    "group_norm": group_norm,
    "softmax_short": partial(softmax, shape=(301, 5)),
    "softmax": partial(softmax, shape=(4, 9, 1000)),
    "softmax_columns": partial(softmax, shape=(3, 50, 33), axis=1),
    "log_softmax_wide": partial(softmax, shape=(2, 50257), op_type="LogSoftmax"),
}
PLAIN: Builders = {
    "sum_rows": partial(reduce, op_type="ReduceSum", shape=(67, 515), axes=[1]),
    "sum_columns": partial(reduce, op_type="ReduceSum", shape=(3001, 72), axes=[0]),
    "mean_of_all": partial(reduce, op_type="ReduceMean", shape=(1009, 1031), axes=[0, 1]),
    "mean_outer_axes": partial(reduce, op_type="ReduceMean", shape=(9, 14, 65), axes=[0, 2]),
    "max_middle": partial(reduce, op_type="ReduceMax", shape=(5, 129, 7), axes=[1]),
    "min_long": partial(reduce, op_type="ReduceMin", shape=(2, 300001), axes=[1]),
    "sum_of_one": partial(reduce, op_type="ReduceSum", shape=(40, 1), axes=[1]),
    "l2_rows": partial(reduce, op_type="ReduceL2", shape=(12, 384), axes=[1]),
    "log_sum_exp": partial(reduce, op_type="ReduceLogSumExp", shape=(12, 100), axes=[1]),
    "arg_max_long": partial(position, op_type="ArgMax", shape=(3, 50257), axis=1, last=0),
    "arg_min_last": partial(position, op_type="ArgMin", shape=(200, 37), axis=0, last=1),
    "rows_and_columns": rows_and_columns,
}
LARGE: Builders = {"many_rows_norm": partial(residual_norm, rows=70001, width=64)}
INTEGERS: Builders = {"reduce_integers": integer}
