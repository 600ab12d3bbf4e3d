"""Seeded random graphs, to find fusions that overlook an axis, a second consumer or an output."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from tests.support.case import Case
from tests.support.compare import ROUNDING, difference
from tests.support.reference import run_with_rounding
from tests.support.sketch import Sketch

T = TypeVar("T")
SIZES = (1, 2, 3, 4, 5, 7, 8, 8, 12, 16, 16, 17, 24, 32, 33, 40, 64, 72, 130)
MAX_ELEMENTS = 40_000
PER_PROGRAM = 10


@dataclass(frozen=True)
class Value:
    name: str
    shape: tuple[int, ...]

    def resized(self, name: str, axis: int, size: int) -> Value:
        return Value(name, (*self.shape[:axis], size, *self.shape[axis + 1 :]))


class Generator:
    """Each step takes a value and returns a new one, of rank 1 or more and of a size near 1."""

    def __init__(self, sketch: Sketch) -> None:
        self.c = sketch
        self.values: list[Value] = []

    def below(self, limit: int) -> int:
        return int(self.c.rng.integers(limit))

    def pick(self, options: Sequence[T]) -> T:
        return options[self.below(len(options))]

    def axis(self, x: Value) -> int:
        return self.below(len(x.shape))

    def fresh(self, shape: Sequence[int], terms: int = 1) -> str:
        c = self.c
        return (
            c.weight(*shape, terms=terms) if self.below(2) else c.random(*shape, scale=terms**-0.5)
        )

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
        rest, shape = math.prod(x.shape), []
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
        op_type = self.pick(("ReduceMean", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceSum"))
        name = self.c.op(op_type, x.name, self.c.const(axes), keepdims=int(keep))
        if op_type == "ReduceSum":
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

    def convolution(self, x: Value) -> Value:
        if len(x.shape) < 3:
            return self.product(x)
        batch, channels, *extent = x.shape
        window, stride = [self.pick((1, 3)) for _ in extent], self.pick((1, 1, 2))
        group = self.pick((1, 1, channels))
        outputs, depth = self.pick(SIZES) if group == 1 else channels, channels // group
        weight = self.c.weight(outputs, depth, *window, terms=depth * math.prod(window))
        pads, strides = [size // 2 for size in window] * 2, [stride] * len(extent)
        name = self.c.op("Conv", x.name, weight, pads=pads, strides=strides, group=group)
        return Value(name, (batch, outputs, *(-(-size // stride) for size in extent)))

    def generate(self) -> None:
        steps = [self.unary, self.binary, self.binary, self.transpose, self.reshape, self.product]
        steps += [*steps, self.select, self.slice, self.pad, self.repeat, self.concat, self.gather]
        steps += [self.reduce, self.reduce, self.centre, self.softmax, self.layer_norm]
        steps += [self.similarity, self.convolution]
        shape = [self.pick(SIZES) for _ in range(2 + self.below(3))]
        while math.prod(shape) > MAX_ELEMENTS // 4:
            shape[self.below(len(shape))] = self.pick(SIZES[:7])
        self.values.append(Value(self.c.random(*shape), tuple(shape)))
        for _ in range(4 + self.below(11)):
            usable = [v for v in self.values if math.prod(v.shape) <= MAX_ELEMENTS]
            source = usable[-1] if self.below(4) else self.pick(usable)
            self.values.append(self.pick(steps)(source))
        used = {name for node in self.c.nodes for name in node.input}
        self.c.outputs = [
            v.name for v in self.values[1:] if v.name not in used or not self.below(8)
        ]


def random_case(seed: int, element: str) -> Case:
    """Graphs that amplify rounding are drawn again: their errors would prove nothing."""
    tolerance = replace(ROUNDING[element], least_size=1)
    strict = replace(ROUNDING["fp16"], least_size=1).scaled(0.4)
    for attempt in itertools.count():
        name = f"random_{seed}_{attempt}"
        probe, sketch = Sketch(name, "fp16"), Sketch(name, element)
        Generator(probe).generate()
        narrow = probe.finish(strict)
        pairs = zip(run_with_rounding(narrow.model, probe.feeds), narrow.expected, strict=True)
        if not any(difference(rounded, exact, strict) for rounded, exact in pairs):
            break
    Generator(sketch).generate()
    return sketch.finish(tolerance)
