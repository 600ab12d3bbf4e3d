"""A tiny decoder with one layer for each way in which exporters extend a cache."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from models.harness.compare import Array
from models.harness.reference import run_as_written
from models.harness.sketch import Sketch

VOCABULARY, DEPTH, WINDOW = 2500, 16, 11
LOWEST = np.finfo(np.float32).min
CACHE_FLAGS = ("--state", "past_key_values.*=present.*")


class Decoder(Sketch):
    def __init__(self, layers: Sequence[Layer], heads: int = 4, positions: int = 160) -> None:
        super().__init__("decoder", opset=23)
        self.opsets["com.microsoft"] = 1
        self.heads, self.width, self.positions = heads, heads * DEPTH, positions
        self.outputs.append("logits")
        ids = self.input("input_ids", np.zeros((1, 1), np.int64), ["batch", "sequence"])
        self.mask = self.input("attention_mask", np.ones((1, 1), np.int64), ["batch", "total"])
        self.total = self.size(self.mask, 1)
        self.past = self.op("Sub", self.total, self.size(ids, 1))
        self.rows = self.op("Range", self.past, self.total, self.const(1))
        self.columns = self.op("Range", self.const(0), self.total, self.const(1))
        x = self.op(
            "Add",
            self.op("Gather", self.weight(VOCABULARY, self.width), ids),
            self.op("Gather", self.weight(positions, self.width), self.rows),
        )
        for layer in layers:
            x = self.op("Add", x, layer(self, self.normalized(x)))
        logits = self.linear(self.normalized(x), self.width, VOCABULARY)
        self.op("Mul", logits, self.const(2.0), out="logits")

    def normalized(self, x: str) -> str:
        return self.op("LayerNormalization", x, self.const(np.ones(self.width)))

    def size(self, x: str, axis: int) -> str:
        return self.op("Gather", self.op("Shape", x), self.const(axis))

    def vector(self, *parts: str | int) -> str:
        pieces = [self.const([p]) if isinstance(p, int) else self.reshape(p, 1) for p in parts]
        return self.op("Concat", *pieces, axis=0)

    def cache(self, *dims: int | str) -> tuple[str, str]:
        """The names of a new past input and of its present output."""
        number = len(self.outputs)
        empty = np.zeros([d if isinstance(d, int) else int(d == "batch") for d in dims], np.float32)
        self.outputs.append(f"present.{number}")
        return self.input(f"past_key_values.{number}", empty, dims), self.outputs[-1]

    def project(self, x: str, heads: int) -> str:
        return self.linear(x, self.width, heads * DEPTH, bias=False)

    def split_heads(self, x: str, heads: int) -> str:
        return self.transpose(self.reshape(self.project(x, heads), 1, -1, heads, DEPTH), 0, 2, 1, 3)

    def extended(self, fresh: str, heads: int) -> str:
        past, present = self.cache("batch", heads, "past", DEPTH)
        return self.op("Concat", past, fresh, axis=-2, out=present)

    def weigh(self, scores: str, values: str) -> str:
        mixed = self.op("MatMul", self.op("Softmax", scores), values)
        return self.reshape(self.transpose(mixed, 0, 2, 1, 3), 1, -1, self.width)

    def distances(self) -> str:
        return self.op("Sub", self.reshape(self.rows, -1, 1), self.columns)

    def fused(self, op_type: str, inputs: list[str], presents: list[str], **attrs: Any) -> str:
        out = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [out, *presents], **attrs))
        return out

    def declared_model(self) -> onnx.ModelProto:
        return self.model(
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in self.outputs]
        )

    def logits(self, tokens: Sequence[int]) -> Array:
        """Those of every token, from one run of ONNX Runtime with empty caches."""
        ids = np.array([tokens], np.int64)
        feeds = {**self.feeds, "input_ids": ids, "attention_mask": np.ones_like(ids)}
        return np.asarray(run_as_written(self.declared_model(), feeds)[0][0])


Layer = Callable[[Decoder, str], str]


def grouped(d: Decoder, x: str, causal: bool = True) -> str:
    """As PyTorch exports Llama: shared heads, and a mask that is added."""

    def shared() -> str:
        rows = d.extended(d.split_heads(x, d.heads // 2), d.heads // 2)
        wide = d.vector(1, d.heads // 2, 2, d.size(rows, 2), DEPTH)
        repeated = d.op("Expand", d.op("Unsqueeze", rows, d.const([2])), wide)
        return d.reshape(repeated, 1, d.heads, -1, DEPTH)

    keys = d.op("Mul", d.transpose(shared(), 0, 1, 3, 2), d.const(0.5))
    seen = d.op("Gather", d.op("Cast", d.mask, to=TensorProto.BOOL), d.columns, axis=1)
    if causal:
        seen = d.op("And", seen, d.op("GreaterOrEqual", d.distances(), d.const(0)))
    scores = d.op("MatMul", d.op("Mul", d.split_heads(x, d.heads), d.const(0.5)), keys)
    masked = d.op("Add", scores, d.op("Where", seen, d.const(0.0), d.const(float(LOWEST))))
    return d.weigh(masked, shared())


def stored_triangle(d: Decoder, x: str) -> str:
    """As GPT-2 was exported, with transposed keys, and a bias that grows with the distance."""
    past, present = d.cache("batch", d.heads, DEPTH, "past")
    fresh = d.transpose(d.split_heads(x, d.heads), 0, 1, 3, 2)
    keys = d.op("Concat", past, fresh, axis=3, out=present)
    triangle = d.const(np.tri(d.positions, dtype=bool))
    seen = d.op("Slice", triangle, d.vector(d.past, 0), d.vector(d.total, d.total))
    bias = d.op("Mul", d.op("Cast", d.distances(), to=TensorProto.FLOAT), d.const(-0.05))
    scores = d.op("Div", d.op("MatMul", d.split_heads(x, d.heads), keys), d.const(4.0))
    masked = d.op("Where", seen, d.op("Add", scores, bias), d.const(-1e4))
    return d.weigh(masked, d.extended(d.split_heads(x, d.heads), d.heads))


def group_query(d: Decoder, x: str) -> str:
    """With rotary positions and a window, and its lengths from the mask."""
    caches = [d.cache("batch", 2, "past", DEPTH) for _ in range(2)]
    count = d.op("ReduceSum", d.mask, d.const([1]), keepdims=0)
    lengths = [d.op("Sub", count, d.const(1)), d.total]
    angles = np.outer(np.arange(d.positions), 0.5 ** np.arange(DEPTH // 2))
    inputs = [d.project(x, heads) for heads in (d.heads, 2, 2)] + [past for past, _ in caches]
    inputs += [d.op("Cast", length, to=TensorProto.INT32) for length in lengths]
    return d.fused(
        "GroupQueryAttention",
        [*inputs, d.const(np.cos(angles)), d.const(np.sin(angles))],
        [present for _, present in caches],
        domain="com.microsoft",
        num_heads=d.heads,
        kv_num_heads=2,
        do_rotary=1,
        local_window_size=WINDOW,
    )


def stacked(d: Decoder, x: str) -> str:
    past, present = d.cache(2, "batch", d.heads, "past", DEPTH)
    weights = [d.weight(d.width, 3 * d.width, terms=d.width), d.weight(3 * d.width, terms=4)]
    inputs = [x, *weights, d.op("Cast", d.mask, to=TensorProto.INT32), past]
    return d.fused(
        "Attention", inputs, [present], domain="com.microsoft", num_heads=d.heads, unidirectional=1
    )


def multi_head(d: Decoder, x: str) -> str:
    caches = [d.cache("batch", d.heads, "past", DEPTH) for _ in range(2)]
    inputs = [*(d.project(x, d.heads) for _ in range(3)), "", "", "", *(p for p, _ in caches)]
    presents = [present for _, present in caches]
    return d.fused(
        "MultiHeadAttention",
        inputs,
        presents,
        domain="com.microsoft",
        num_heads=d.heads,
        unidirectional=1,
    )


def multi_head_after_concat(d: Decoder, x: str) -> str:
    """The operator is given whole caches, and its mask as a bias."""
    caches = [d.extended(d.split_heads(x, d.heads), d.heads) for _ in range(2)]
    merged = [d.reshape(d.transpose(rows, 0, 2, 1, 3), 1, -1, d.width) for rows in caches]
    bias = d.op("Where", d.op("Less", d.distances(), d.const(0)), d.const(-np.inf), d.const(0.0))
    inputs = [d.project(x, d.heads), *merged, "", "", d.op("Unsqueeze", bias, d.const([0, 1]))]
    return d.fused("MultiHeadAttention", inputs, [], domain="com.microsoft", num_heads=d.heads)


def standard(d: Decoder, x: str) -> str:
    caches = [d.cache("batch", 2, "past", DEPTH) for _ in range(2)]
    inputs = [*(d.project(x, heads) for heads in (d.heads, 2, 2)), "", *(p for p, _ in caches)]
    presents = [present for _, present in caches]
    return d.fused("Attention", inputs, presents, q_num_heads=d.heads, kv_num_heads=2, is_causal=1)


EVERY_FORM = (
    grouped,
    stored_triangle,
    group_query,
    stacked,
    multi_head,
    multi_head_after_concat,
    standard,
)
