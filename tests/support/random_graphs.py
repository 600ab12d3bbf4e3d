"""Seeded random graphs, to find fusions that overlook an axis, a second consumer or an output."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace

import numpy as np

from models.harness.case import Case
from models.harness.compare import ROUNDING, Array, difference
from models.harness.reference import run_with_rounding
from models.harness.sketch import Sketch
from tests.support.random_layers import Layers
from tests.support.random_steps import MAX_ELEMENTS, SIZES, Value

# "as_fp16" is a float32 graph for --precision fp16.
KINDS = ("fp32", "fp16", "as_fp16")


class Generator(Layers):
    def generate(self) -> None:
        common = [self.unary, self.binary, self.binary, self.transpose, self.reshape, self.product]
        steps = [*common * 3, self.select, self.slice, self.slice, self.pad, self.repeat]
        steps += [self.concat, self.concat, self.gather, self.outer, self.with_itself, self.roll]
        steps += [self.split, self.triangle, self.gather_elements, self.scatter, self.running_sum]
        steps += [self.largest, self.reduce, self.reduce, self.reduce, self.centre, self.softmax]
        steps += [self.layer_norm, self.rms_norm, self.channel_norm, self.similarity, self.gemm]
        steps += [self.einsum, self.sibling_products, self.self_attention, self.pool, self.resize]
        steps += [
            self.convolution,
            self.convolution,
            self.joined_branches,
            self.transposed_convolution,
        ]
        shape = [self.pick(SIZES) for _ in range(2 + self.below(3))]
        while math.prod(shape) > MAX_ELEMENTS // 4:
            shape[self.below(len(shape))] = self.pick(SIZES[:7])
        self.values.append(Value(self.c.random(*shape), tuple(shape)))
        for _ in range(4 + self.below(11)):
            usable = [v for v in self.values if math.prod(v.shape) <= MAX_ELEMENTS]
            source = usable[-1] if self.below(4) else self.pick(usable)
            self.values.append(self.pick(steps)(source))
        self.choose_outputs()

    def choose_outputs(self) -> None:
        used = {name for node in self.c.nodes for name in node.input}
        self.c.outputs = [
            v.name for v in self.values[1:] if v.name not in used or not self.below(8)
        ]


class HalfValued(Sketch):
    """Float32 whose random numbers float16 can hold, so that narrowing them loses nothing."""

    def normal(self, *shape: int, scale: float = 1.0, mean: float = 0.0) -> Array:
        return super().normal(*shape, scale=scale, mean=mean).astype(np.float16).astype(np.float32)


def kind_of(seed: int) -> str:
    return KINDS[seed // 10 % len(KINDS)]


def random_case(seed: int, generator: type[Generator] = Generator) -> Case:
    """Graphs that amplify rounding are drawn again: their errors would prove nothing."""
    kind = kind_of(seed)
    strict = replace(ROUNDING["fp16"], least_size=1).scaled(0.4)
    for attempt in itertools.count():
        name = f"random_{seed}_{attempt}"
        probe = Sketch(name, "fp16")
        generator(probe).generate()
        narrow = probe.finish(strict)
        if any(output.size > 16 * MAX_ELEMENTS for output in narrow.expected):
            continue
        pairs = zip(run_with_rounding(narrow.model, probe.feeds), narrow.expected, strict=True)
        if not any(difference(rounded, exact, strict) for rounded, exact in pairs):
            break
    sketch = HalfValued(name) if kind == "as_fp16" else Sketch(name, kind)
    generator(sketch).generate()
    return sketch.finish(replace(ROUNDING[kind.removeprefix("as_")], least_size=1))
