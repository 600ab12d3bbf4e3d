"""The elementary steps of random graphs: views, broadcasts, reductions and products."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from models.harness.sketch import Sketch

T = TypeVar("T")
SIZES = (1, 2, 3, 4, 5, 7, 8, 8, 12, 16, 16, 17, 24, 32, 33, 40, 64, 72, 96, 127, 130)
SUMS = ("ReduceSum", "ReduceL2")
MAX_ELEMENTS = 40_000


@dataclass(frozen=True)
class Value:
    name: str
    shape: tuple[int, ...]

    def resized(self, name: str, axis: int, size: int) -> Value:
        return Value(name, (*self.shape[:axis], size, *self.shape[axis + 1 :]))


class Steps:
    """Each step takes a value and returns a new one, of rank 1 or more and of a size near 1."""

    def __init__(self, sketch: Sketch) -> None:
        self.c = sketch
        self.values: list[Value] = []
        self.weights: dict[tuple[tuple[int, ...], int], str] = {}

    def below(self, limit: int) -> int:
        return int(self.c.rng.integers(limit))

    def pick(self, options: Sequence[T]) -> T:
        return options[self.below(len(options))]

    def axis(self, x: Value) -> int:
        return self.below(len(x.shape))

    def fresh(self, shape: Sequence[int], terms: int = 1) -> str:
        if self.below(2):
            return self.weight(shape, terms)
        return self.c.random(*shape, scale=terms**-0.5)

    def weight(self, shape: Sequence[int], terms: int = 1) -> str:
        """Often one that another node has too."""
        key = tuple(shape), terms
        if key not in self.weights or self.below(2):
            self.weights[key] = self.c.weight(*shape, terms=terms)
        return self.weights[key]

    def partner(self, x: Value) -> str:
        """Something that broadcasts to x: an earlier value if there is one, most of the time."""
        fitting = [
            v
            for v in self.values
            if v != x
            and len(v.shape) <= len(x.shape)
            and all(a in (1, b) for a, b in zip(v.shape[::-1], x.shape[::-1], strict=False))
        ]
        if fitting and self.below(4):
            return self.pick(fitting).name
        return self.fresh([size if self.below(3) else 1 for size in x.shape[self.axis(x) :]])

    def unary(self, x: Value) -> Value:
        op_type = self.pick(("Relu", "Tanh", "Sigmoid", "Neg", "Abs", "Erf", "Cos", "Softplus"))
        return Value(self.c.op(op_type, x.name), x.shape)

    def binary(self, x: Value) -> Value:
        operands = [x.name, self.partner(x)][:: self.pick((1, -1))]
        return Value(self.c.op(self.pick(("Add", "Sub", "Mul", "Max", "Min")), *operands), x.shape)

    def select(self, x: Value) -> Value:
        condition = self.c.feed(self.c.rng.random(x.shape[self.axis(x) :]) < 0.5)
        return Value(self.c.op("Where", condition, x.name, self.partner(x)), x.shape)

    def transpose(self, x: Value) -> Value:
        order = [int(axis) for axis in self.c.rng.permutation(len(x.shape))]
        return Value(self.c.transpose(x.name, *order), tuple(x.shape[axis] for axis in order))

    def reshape(self, x: Value) -> Value:
        rest, shape = math.prod(x.shape), list[int]()
        for _ in range(self.below(4)):
            shape.append(self.pick([d for d in range(1, min(rest, 130) + 1) if rest % d == 0]))
            rest //= shape[-1]
        return Value(self.c.reshape(x.name, *shape, rest), (*shape, rest))

    def slice(self, x: Value) -> Value:
        axis, step = self.axis(x), self.pick((1, 1, 2, 3, -1, -2))
        low = self.below((x.shape[axis] + 1) // 2)
        high = x.shape[axis] - self.below(max(1, (x.shape[axis] - low) // 2))
        start, end = (low, high) if step > 0 else (high - 1, low - 1 if low else -(2**62))
        count = len(range(low, high, abs(step)))
        return x.resized(self.c.slice(x.name, axis, start, end, step), axis, count)

    def pad(self, x: Value) -> Value:
        c, axis, pads = self.c, self.axis(x), [self.below(4), self.below(9)]
        fill, mode = c.const(self.pick((0.0, 0.5))), self.pick(("constant", "constant", "edge"))
        if max(pads) < x.shape[axis] and self.below(2):
            mode = self.pick(("reflect", "wrap"))
        elif mode == "constant" and x.shape[axis] > 2 and self.below(4) == 0:
            pads[0] = -1
        padded = c.op("Pad", x.name, c.const(pads), fill, c.const([axis]), mode=mode)
        return x.resized(padded, axis, x.shape[axis] + sum(pads))

    def repeat(self, x: Value) -> Value:
        axis, count = self.axis(x), self.pick((2, 3, 8))
        if x.shape[axis] == 1:
            shape = x.resized("", axis, count).shape
            return Value(self.c.op("Expand", x.name, self.c.const(shape)), shape)
        counts = self.c.const([count if i == axis else 1 for i in range(len(x.shape))])
        return x.resized(self.c.op("Tile", x.name, counts), axis, x.shape[axis] * count)

    def concat(self, x: Value) -> Value:
        axis = self.axis(x)
        outline = x.resized("", axis, 0)
        fitting = [v for v in self.values if len(v.shape) > axis]
        other = self.pick([v for v in fitting if v.resized("", axis, 0) == outline])
        joined = self.c.op("Concat", other.name, self.unary(x).name, axis=axis)
        return x.resized(joined, axis, x.shape[axis] + other.shape[axis])

    def gather(self, x: Value) -> Value:
        c, axis, count = self.c, self.axis(x), self.pick(SIZES)
        chosen = c.rng.integers(-x.shape[axis], x.shape[axis], count)
        indices = c.feed(chosen) if self.below(2) else c.const(chosen)
        return x.resized(c.op("Gather", x.name, indices, axis=axis), axis, count)

    def reduce(self, x: Value) -> Value:
        axes = sorted({self.axis(x), self.pick((self.axis(x), len(x.shape) - 1))})
        keep = len(axes) == len(x.shape) or self.below(3) > 0
        op_type = self.pick(("ReduceMean", "ReduceMean", "ReduceMax", "ReduceMin", *SUMS))
        name = self.c.op(op_type, x.name, self.c.const(axes), keepdims=int(keep))
        if op_type in SUMS:
            name = self.c.op("Div", name, self.c.const(math.prod(x.shape[a] for a in axes) ** 0.5))
        shape = [1 if i in axes else s for i, s in enumerate(x.shape) if keep or i not in axes]
        return Value(name, tuple(shape))

    def centre(self, x: Value) -> Value:
        op_type = self.pick(("ReduceMean", "ReduceMax"))
        middle = self.c.op(op_type, x.name, self.c.const([self.axis(x)]))
        return Value(self.c.op("Sub", x.name, middle), x.shape)

    def softmax(self, x: Value) -> Value:
        axis = self.pick((self.axis(x), len(x.shape) - 1))
        weights = self.c.op("Softmax", x.name, axis=axis)
        return Value(self.c.op("Mul", weights, self.c.const(x.shape[axis] / 2)), x.shape)

    def layer_norm(self, x: Value) -> Value:
        if x.shape[-1] > 4096:  # ONNX Runtime's own error would be above the limit.
            return self.centre(x)
        gain, bias = (self.fresh(x.shape[-1:]) for _ in range(2))
        return Value(self.c.op("LayerNormalization", x.name, gain, bias, epsilon=0.1), x.shape)

    def product(self, x: Value) -> Value:
        depth, columns = x.shape[-1], self.pick(SIZES)
        batch = x.shape[:-2] if self.below(4) == 0 else ()
        name = self.c.op("MatMul", x.name, self.fresh((*batch, depth, columns), depth))
        return x.resized(name, len(x.shape) - 1, columns)

    def similarity(self, x: Value) -> Value:
        """A product of two computed values, and sometimes the attention that it starts."""
        c, rank = self.c, len(x.shape)
        if rank < 2 or math.prod(x.shape[:-1]) * x.shape[-2] > MAX_ELEMENTS:
            return self.product(x)
        keys, values = (self.pick([v for v in self.values if v.shape == x.shape]) for _ in range(2))
        flipped = c.transpose(keys.name, *range(rank - 2), rank - 1, rank - 2)
        scaled = c.op("Mul", c.op("MatMul", x.name, flipped), c.const(1 / x.shape[-1]))
        scores = x.resized(scaled, rank - 1, x.shape[-2])
        if self.below(3) == 0:
            return scores
        self.values.append(scores)
        weights = c.op("Softmax", self.binary(scores).name, axis=self.pick((-1, -1, -1, -2)))
        return Value(c.op("MatMul", weights, values.name), x.shape)

    def outer(self, x: Value) -> Value:
        """Both operands are broadcast, and the rank grows."""
        c, axis, size = self.c, self.below(len(x.shape) + 1), self.pick(SIZES[:9])
        if len(x.shape) > 4:
            return self.reshape(x)
        rest = [s if self.below(2) else 1 for s in x.shape[axis:]]
        operands = c.op("Unsqueeze", x.name, c.const([axis])), self.fresh((size, *rest))
        name = c.op(self.pick(("Add", "Mul", "Max")), *operands)
        return Value(name, (*x.shape[:axis], size, *x.shape[axis:]))

    def with_itself(self, x: Value) -> Value:
        """Reads a value in two places at once."""
        c, axis = self.c, self.axis(x)
        twins = [i for i, size in enumerate(x.shape) if size == x.shape[axis] and i != axis]
        if twins:
            order = list(range(len(x.shape)))
            order[axis], order[twins[0]] = twins[0], axis
            other = c.transpose(x.name, *order)
        else:
            other = c.slice(x.name, axis, *self.pick(((-1, -(2**62), -1), (0, 1), (0, 2**62))))
        return Value(c.op(self.pick(("Add", "Mul", "Max")), x.name, other), x.shape)

    def roll(self, x: Value) -> Value:
        c, axis = self.c, self.axis(x)
        cut, gap = self.below(x.shape[axis] + 1), self.pick((0, 0, 1))
        parts = c.slice(x.name, axis, cut + gap, 2**62), c.slice(x.name, axis, 0, cut)
        size = cut + max(x.shape[axis] - cut - gap, 0)
        return x.resized(c.op("Concat", *parts, axis=axis), axis, size) if size else self.unary(x)

    def split(self, x: Value) -> Value:
        c, axis = self.c, self.axis(x)
        if x.shape[axis] < 2:
            return self.repeat(x)
        first = self.pick((x.shape[axis] // 2, 1 + self.below(x.shape[axis] - 1)))
        sizes = [first, x.shape[axis] - first]
        left, right = c.multi("Split", [x.name, c.const(sizes)], 2, axis=axis)
        self.values.append(x.resized(left, axis, first))
        if sizes[0] == sizes[1]:
            right = c.op("Mul", c.op("Sigmoid", left), right)
        return x.resized(right, axis, sizes[1])

    def triangle(self, x: Value) -> Value:
        if len(x.shape) < 2:
            return self.outer(x)
        diagonal = self.c.const(self.below(5) - 2)
        return Value(self.c.op("Trilu", x.name, diagonal, upper=self.below(2)), x.shape)

    def gather_elements(self, x: Value) -> Value:
        c, axis = self.c, self.axis(x)
        shape = x.resized("", axis, self.pick(SIZES[:9])).shape
        indices = self.pick((c.feed, c.const))(c.rng.integers(-x.shape[axis], x.shape[axis], shape))
        return Value(c.op("GatherElements", x.name, indices, axis=axis), shape)

    def scatter(self, x: Value) -> Value:
        c, axis = self.c, self.axis(x)
        shape = x.resized("", axis, 1 + self.below(min(4, x.shape[axis]))).shape
        places = c.rng.random(x.shape).argsort(axis).take(range(shape[axis]), axis)
        updates = c.slice(self.unary(x).name, axis, 0, shape[axis])
        options: dict[str, Any] = {"axis": axis, "reduction": self.pick(("none", "add", "max"))}
        return Value(c.op("ScatterElements", x.name, c.feed(places), updates, **options), x.shape)

    def running_sum(self, x: Value) -> Value:
        c, axis = self.c, self.axis(x)
        sums = c.op("CumSum", x.name, c.const(axis), exclusive=self.below(2), reverse=self.below(2))
        return Value(c.op("Mul", sums, c.const(1 / x.shape[axis])), x.shape)

    def largest(self, x: Value) -> Value:
        c, axis = self.c, self.axis(x)
        count = 1 + self.below(x.shape[axis])
        values, _ = c.multi("TopK", [x.name, c.const([count])], 2, axis=axis, largest=self.below(2))
        return x.resized(values, axis, count)
