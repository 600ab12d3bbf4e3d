"""Seeded random graphs with nested If, Loop and Scan, and with state.

Their results are often each other, their own operands or outer values, or views or updates of
those, since that is where sharing a buffer goes wrong. Shapes are few, so that kernels repeat.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from models.harness.case import Case
from models.harness.compare import ROUNDING, Array, difference
from models.harness.reference import run_as_written
from models.harness.sketch import Sketch, value_info
from tests.support.random_steps import Steps, Value

Shape = tuple[int, ...]
SHAPES = ((4, 4), (4, 4), (4, 4), (4, 4), (2, 8), (3, 4))
DEEPEST, RUNS = 3, 3
TOLERANCE = replace(ROUNDING["fp32"], least_size=1)
FLOAT, INTEGER, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL


def declared(
    name: str, shape: Sequence[int | None] = (), element: int = FLOAT
) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, element, shape)


class NestedSketch(Sketch):
    """Its names stay distinct while `nodes` is that of a nested graph."""

    def __init__(self, name: str) -> None:
        super().__init__(name, opset=21)
        self.names = (f"t{number}" for number in itertools.count())

    def multi(self, op_type: str, inputs: Sequence[str], count: int, **attrs: Any) -> list[str]:
        outputs = [next(self.names) for _ in range(count)]
        self.nodes.append(helper.make_node(op_type, inputs, outputs, **attrs))
        return outputs

    def op(self, op_type: str, *inputs: str, out: str | None = None, **attrs: Any) -> str:
        return super().op(op_type, *inputs, out=out or next(self.names), **attrs)


class Flow(Steps):
    def __init__(self, name: str) -> None:
        self.sketch = NestedSketch(name)
        super().__init__(self.sketch)
        self.depth = 0
        self.counters: list[str] = []  # The step numbers of the loops around.
        self.controls: dict[str, int] = {}  # Inputs that steer, each with a bound on its values.
        self.states: dict[str, str] = {}  # From an input to the output that feeds it.

    def generate(self) -> None:
        self.values = [Value(self.c.random(*shape), shape) for shape in self.shapes()]
        states = [Value(self.c.random(*shape), shape) for shape in self.shapes()][: self.below(4)]
        self.values += states
        self.work(flows=1 + self.below(2))
        for state, result in zip(states, self.results(states), strict=True):
            self.states[state.name] = self.expose(result.name)
        if self.below(2):
            self.expose(self.pick(self.values).name)

    def expose(self, name: str) -> str:
        return self.c.out("Identity", name)

    def shapes(self) -> list[Shape]:
        first = self.pick(SHAPES)
        return [first if self.below(4) else self.pick(SHAPES) for _ in range(1 + self.below(3))]

    def control(self, bound: int, dtype: type) -> str:
        name = self.c.feed(np.array(self.below(bound), dtype))
        self.controls[name] = bound
        return name

    def work(self, flows: int) -> None:
        steps = [self.plain] * self.below(3)
        steps += [self.pick((self.branch, self.loop, self.loop, self.scan)) for _ in range(flows)]
        for position in self.c.rng.permutation(len(steps)):
            steps[position]()

    def recent(self) -> Value:
        return self.pick(self.values[-4:] if self.below(3) else self.values)

    def fitted(self, x: Value, shape: Shape) -> Value:
        if x.shape == shape:
            return x
        have, need, name = math.prod(x.shape), math.prod(shape), self.c.reshape(x.name, -1)
        if have < need:
            name = self.c.op("Tile", name, self.c.const([-(-need // have)]))
        return Value(self.c.reshape(self.c.slice(name, 0, 0, need), *shape), shape)

    def of_shape(self, shape: Shape) -> Value:
        fitting = [v for v in self.values if v.shape == shape]
        return self.pick(fitting[-5:]) if fitting else self.fitted(self.recent(), shape)

    def plain(self) -> None:
        common = [self.unary, self.binary, self.square, self.turned, self.updated]
        rare = [self.select, self.slice, self.pad, self.concat, self.reduce, self.softmax]
        rare += [self.with_itself, self.roll, self.scatter, self.running_sum, self.largest]
        step = self.pick(common if self.below(5) else rare)
        self.values.append(self.fitted(step(x := self.recent()), x.shape))

    def square(self, x: Value) -> Value:
        other = self.of_shape((4, 4)) if self.below(2) else Value(self.weight((4, 4), 4), (4, 4))
        product = self.c.op("MatMul", self.fitted(x, (4, 4)).name, other.name)
        return self.fitted(Value(self.c.op("Tanh", product), (4, 4)), x.shape)

    def turned(self, x: Value) -> Value:
        if self.below(2):
            return Value(self.c.slice(x.name, self.axis(x), -1, -(2**62), -1), x.shape)
        return self.fitted(Value(self.c.transpose(x.name, 1, 0), x.shape[::-1]), x.shape)

    def updated(self, x: Value) -> Value:
        """With one row replaced, perhaps by another of its own."""
        c, rows = self.c, x.shape[0]
        row = self.pick([*self.counters, c.const(self.below(rows)), self.control(rows, np.int64)])
        place = c.reshape(c.op("Mod", row, c.const(rows)), 1, 1)
        source = c.slice(self.pick((x, self.of_shape(x.shape))).name, 0, 1, 2)
        reduction = self.pick(("none", "none", "max"))
        return Value(c.op("ScatterND", x.name, place, source, reduction=reduction), x.shape)

    def results(self, olds: Sequence[Value]) -> list[Value]:
        """A successor for each of `olds`. They are made in any order."""
        made: dict[int, Value] = {}
        for position in self.c.rng.permutation(len(olds)):
            old = olds[position]
            sources = [old, self.pick(olds), self.recent(), self.recent(), self.pick(self.values)]
            sources += [*made.values()] * 3
            x = self.pick(sources)
            if self.below(20) == 0:
                x = Value(self.weight(old.shape), old.shape)
            x = self.fitted(x, old.shape)
            changes = (self.turned, self.updated, self.updated, self.square, self.mixed)
            made[position] = self.pick(changes)(x) if self.below(2) else x
        return [made[position] for position in range(len(olds))]

    def mixed(self, x: Value) -> Value:
        total = self.c.op("Add", x.name, self.of_shape(x.shape).name)
        return Value(self.c.op("Mul", total, self.c.const(0.5)), x.shape)

    def condition(self) -> str:
        c, kind = self.c, self.below(8)
        if kind == 0:
            return c.const(bool(self.below(2)))
        if kind < 3 and self.counters:
            return c.op("Equal", c.op("Mod", self.pick(self.counters), c.const(2)), c.const(0))
        if kind < 5:
            total = c.op("ReduceSum", self.recent().name, keepdims=0)
            return c.op("Greater", total, c.const(0.123))
        return self.control(2, np.bool_)

    @contextmanager
    def nested(self, values: Sequence[Value] = (), counters: Sequence[str] = ()) -> Iterator[None]:
        outside = self.c.nodes, self.values, self.counters
        self.c.nodes, self.values = [], [*self.values, *values]
        self.counters = [*self.counters, *counters]
        self.depth += 1
        self.work(flows=int(self.depth < DEEPEST and self.below(3) == 0))
        yield
        self.depth -= 1
        self.c.nodes, self.values, self.counters = outside

    def graph(
        self, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[onnx.ValueInfoProto]
    ) -> onnx.GraphProto:
        for output in outputs:
            output.name = self.c.op("Identity", output.name)
        return helper.make_graph(self.c.nodes, next(self.sketch.names), inputs, outputs)

    def parameters(self, shapes: Sequence[Shape]) -> list[Value]:
        return [Value(next(self.sketch.names), shape) for shape in shapes]

    def take(self, names: Iterator[str], shapes: Sequence[Shape], *, rows: bool = False) -> None:
        """Makes results available. With `rows`, each has a first axis more, of any size."""
        for shape in shapes:
            name = next(names)
            if self.depth == 0:
                self.expose(name)
            if rows:
                total = self.c.op("ReduceSum", name, self.c.const([0]), keepdims=0)
                name = self.c.op("Tanh", self.c.op("Mul", total, self.c.const(0.125)))
            self.values.append(self.fitted(Value(name, shape), shape if shape[1:] else (4, 4)))

    def selections(self, count: int) -> list[onnx.ValueInfoProto]:
        """Rows of several values, which share their number."""
        c, names = self.c, [self.of_shape((4, 4)).name for _ in range(count)]
        if names and self.below(4):
            column = c.op("Gather", names[0], c.const(0), axis=1)
            passes = c.op("Greater", column, c.const(0.123))
            names = [c.op("Compress", name, passes, axis=0) for name in names]
        return [declared(name, (None, 4)) for name in names]

    def branch(self) -> None:
        olds, selected = [self.of_shape(shape) for shape in self.shapes()], self.pick((0, 0, 0, 2))
        branches: dict[str, Any] = {}
        for name in ("then_branch", "else_branch"):
            with self.nested():
                outputs = [declared(v.name, v.shape) for v in self.results(olds)]
                branches[name] = self.graph([], outputs + self.selections(selected))
        names = iter(self.c.multi("If", [self.condition()], len(olds) + selected, **branches))
        self.take(names, [old.shape for old in olds])
        self.take(names, [(4,)] * selected, rows=True)

    def trips(self) -> str:
        c, given = self.c, self.control(5, np.int64)
        options = [given, c.op("Min", given, c.const(3)), c.const(self.below(4))]
        options += [c.op("Mod", counter, c.const(3)) for counter in self.counters[-1:]]
        return self.pick([*options, c.const(33)] if self.depth == 0 else options)

    def loop(self) -> None:
        c, shapes = self.c, self.shapes()
        carried, stacked = self.parameters(shapes), self.below(3)
        step, goes, count, flag = (next(self.sketch.names) for _ in range(4))
        lists = self.parameters([(4,)] * self.pick((0, 0, 0, 0, 0, 1, 2)))
        counts = self.below(3) == 0
        with self.nested(carried, [step]):
            results = self.results(carried + [self.pick(carried) for _ in range(stacked)])
            goes_on = goes if self.below(3) else self.condition()
            inputs = [declared(step, (), INTEGER), declared(goes, (), BOOL)]
            inputs += [declared(v.name, v.shape) for v in carried]
            outputs = [declared(goes_on, (), BOOL)]
            outputs += [declared(v.name, v.shape) for v in results[: len(carried)]]
            row = c.slice(self.of_shape((4, 4)).name, 0, 0, 1)
            for grown in (c.op("Concat", self.pick(lists).name, row, axis=0) for _ in lists):
                outputs.append(declared(grown, (None, 4)))
            inputs += [declared(v.name, (None, 4)) for v in lists]
            if counts:  # These may be the very values that the loop keeps for itself.
                one_more = c.op("Add", self.pick((step, count)), c.const(1))
                inputs += [declared(count, (), INTEGER), declared(flag, (), BOOL)]
                outputs.append(declared(self.pick((one_more, one_more, step)), (), INTEGER))
                outputs.append(declared(self.pick((goes_on, c.op("Not", flag))), (), BOOL))
            outputs += [declared(v.name, v.shape) for v in results[len(carried) :]]
            body = self.graph(inputs, outputs)
        operands = [self.trips(), c.const(True) if self.below(4) else self.condition()]
        operands += [self.of_shape(shape).name for shape in shapes]
        operands += [self.of_shape((4, 4)).name for _ in lists]
        operands += [c.const(0), c.const(False)] if counts else []
        names = iter(c.multi("Loop", operands, len(outputs) - 1, body=body))
        self.take(names, shapes)
        self.take(names, [(4,)] * len(lists), rows=True)
        for name in itertools.islice(names, 2 if counts else 0):
            shift = c.op("Sin", c.op("Cast", name, to=FLOAT))
            self.take(iter([c.op("Add", self.of_shape((4, 4)).name, shift)]), [(4, 4)])
        self.take(names, [v.shape for v in results[len(carried) :]], rows=True)

    def scan(self) -> None:
        c, shapes = self.c, self.shapes()
        carried, (item,) = self.parameters(shapes), self.parameters([(4, 4)])
        stacked, length = self.below(3), self.pick((1, 3, 33, 33) if self.depth < 2 else (2,))
        with self.nested([*carried, item]):
            results = self.results(carried + [self.pick([*carried, item]) for _ in range(stacked)])
            inputs = [declared(v.name, v.shape) for v in (*carried, item)]
            body = self.graph(inputs, [declared(v.name, v.shape) for v in results])
        items = c.op("Add", c.random(length, 4, 4), self.of_shape((4, 4)).name)
        options: dict[str, Any] = {"scan_input_directions": [self.below(2)], "body": body}
        if stacked:
            options["scan_output_directions"] = [self.below(2) for _ in range(stacked)]
        operands = [*(self.of_shape(shape).name for shape in shapes), items]
        names = iter(c.multi("Scan", operands, len(results), num_scan_inputs=1, **options))
        self.take(names, shapes)
        self.take(names, [v.shape for v in results[len(carried) :]], rows=True)

    def next_inputs(self) -> dict[str, Array]:
        """For a later run, which takes its state from the one before."""
        feeds = {name: value for name, value in self.c.feeds.items() if name not in self.states}
        for name, value in feeds.items():
            if name in self.controls:
                feeds[name] = np.array(self.below(self.controls[name]), value.dtype)
            elif value.dtype == np.float32:
                feeds[name] = self.c.normal(*value.shape)
        return feeds


@dataclass
class Stream:
    """A model, and what it is given and must give in each of several runs."""

    states: dict[str, str]
    feeds: list[dict[str, Array]]
    runs: list[Case]


def reference_runs(
    flow: Flow, feeds: Sequence[dict[str, Array]], change: Callable[[Array], Array]
) -> Iterator[list[Array]]:
    model, state = flow.c.model(), dict[str, Array]()
    for given in feeds:
        outputs = run_as_written(model, {name: change(x) for name, x in (state | given).items()})
        state = {name: outputs[flow.c.outputs.index(out)] for name, out in flow.states.items()}
        yield outputs


def nudged(x: Array) -> Array:
    return np.nextafter(x, np.float32(np.inf)) if x.dtype == np.float32 else x


def random_stream(seed: int) -> Stream:
    """Graphs that amplify rounding are drawn again: their errors would prove nothing."""
    strict = TOLERANCE.scaled(0.1)
    for attempt in itertools.count():
        flow = Flow(f"flow_{seed}_{attempt}")
        flow.generate()
        feeds = [flow.c.feeds, *(flow.next_inputs() for _ in range(RUNS - 1))]
        expected = list(reference_runs(flow, feeds, lambda x: x))
        pairs = zip(
            *map(itertools.chain.from_iterable, (reference_runs(flow, feeds, nudged), expected)),
            strict=True,
        )
        if all(np.all(abs(a) < 1e3) and not difference(a, b, strict) for a, b in pairs):
            break
    outputs = zip(flow.c.outputs, expected[0], strict=True)
    model = flow.c.model([value_info(name, x, [None] * x.ndim) for name, x in outputs])
    runs = [Case(flow.c.name, model, [], each, TOLERANCE) for each in expected]
    return Stream(flow.states, feeds, runs)
