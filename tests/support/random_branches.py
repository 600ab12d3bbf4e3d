"""Seeded random graphs that apply the same steps to each slice of a tensor."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from models.harness.case import Case
from models.harness.compare import ROUNDING, Array
from models.harness.sketch import Sketch
from tests.support.random_layers import Layers
from tests.support.random_steps import Value

BRANCHES = 16


class Repeating(Sketch):
    """When its random numbers repeat, it gives the same inputs again, and other weights."""

    gain = 1.0

    def feed(self, value: Array) -> str:
        for name, known in self.feeds.items():
            if known.dtype == value.dtype and np.array_equal(known, value):
                return name
        return super().feed(value)

    def weight(self, *shape: int, terms: int = 1) -> str:
        return self.const(self.normal(*shape, scale=self.gain * max(terms, 1) ** -0.5))


def one_branch(steps: Layers, x: Value) -> Value:
    kinds = [steps.unary, steps.binary, steps.select, steps.transpose, steps.reshape, steps.slice]
    kinds += [steps.pad, steps.concat, steps.gather_elements, steps.roll, steps.with_itself]
    heavy = [steps.reduce, steps.softmax, steps.product, steps.similarity, steps.scatter]
    heavy += [steps.running_sum, steps.largest, steps.pool, steps.convolution, steps.gather]
    steps.values = [x]
    for options in (kinds, heavy, kinds + heavy, kinds):
        steps.values.append(steps.pick(options)(steps.values[-1]))
    return steps.values[-1]


def random_branches(seed: int) -> Case:
    c = Repeating(f"branches_{seed}")
    shape, axis = tuple(int(size) for size in c.rng.integers(1, 6, 3)), int(c.rng.integers(3))
    x = c.random(*(size * BRANCHES if i == axis else size for i, size in enumerate(shape)))
    start, results = c.rng.bit_generator.state, []
    for i in range(BRANCHES):
        c.rng.bit_generator.state, c.gain = start, 1 - seed % 2 * i / 40
        part = c.slice(x, axis, i * shape[axis], (i + 1) * shape[axis])
        results.append(one_branch(Layers(c), Value(part, shape)))
    c.out("Concat", *(each.name for each in results), axis=seed % len(results[0].shape))
    c.outputs.append(results[seed % BRANCHES].name)
    return c.finish(replace(ROUNDING["fp32"], least_size=1))
