"""Builds small ONNX graphs, together with their inputs."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from models.harness.case import Case
from models.harness.compare import Array, Tolerance
from models.harness.reference import run_in_float32

Dims = Sequence[int | str | None]
ELEMENTS = {"fp32": TensorProto.FLOAT, "fp16": TensorProto.FLOAT16, "bf16": TensorProto.BFLOAT16}


def value_info(name: str, value: Array, dims: Dims | None = None) -> onnx.ValueInfoProto:
    """Describes a tensor like `value`, optionally with other declared dimensions."""
    element = helper.np_dtype_to_tensor_dtype(value.dtype)
    return helper.make_tensor_value_info(name, element, value.shape if dims is None else dims)


class Sketch:
    """A graph under construction. Its random numbers are seeded by its name."""

    def __init__(self, name: str, element: str = "fp32", opset: int = 22) -> None:
        self.name = name
        self.element = ELEMENTS[element]
        self.dtype = helper.tensor_dtype_to_np_dtype(self.element)
        self.rng = np.random.default_rng(zlib.crc32(name.encode()))
        self.opsets = {"": opset}
        self.ir_version: int | None = None  # None: the oldest that carries the opset.
        self.nodes: list[onnx.NodeProto] = []
        self.functions: list[onnx.FunctionProto] = []
        self.initializers: list[TensorProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.outputs: list[str] = []
        self.feeds: dict[str, Array] = {}
        self.side_files: dict[str, bytes] = {}
        self.by_formula: list[Array] | None = None  # A second opinion on the expected outputs.
        self.exact = False  # The graph only moves or selects values.

    def normal(self, *shape: int, scale: float = 1.0, mean: float = 0.0) -> Array:
        return np.asarray(self.rng.standard_normal(shape, np.float32) * scale + mean, self.dtype)

    def uniform(self, *shape: int, low: float, high: float) -> Array:
        return np.asarray(self.rng.uniform(low, high, shape), self.dtype)

    def input(self, name: str, value: Array, dims: Dims | None = None) -> str:
        """Adds a graph input and the value that the test feeds it."""
        self.inputs.append(value_info(name, value, dims))
        self.feeds[name] = value
        return name

    def feed(self, value: Array) -> str:
        return self.input(f"x{len(self.inputs)}", value)

    def random(self, *shape: int, scale: float = 1.0, mean: float = 0.0) -> str:
        """Adds an input of normal values."""
        return self.feed(self.normal(*shape, scale=scale, mean=mean))

    def const(self, value: Any, name: str | None = None) -> str:
        """Adds an initializer. Python's floats take the sketch's element type."""
        array = np.asarray(value)
        if array.dtype == np.float64:
            array = array.astype(self.dtype)
        name = name or f"c{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(array, name))
        return name

    def weight(self, *shape: int, terms: int = 1) -> str:
        """Adds a random initializer that keeps a sum of so many terms near 1."""
        return self.const(self.normal(*shape, scale=max(terms, 1) ** -0.5))

    def multi(self, op_type: str, inputs: Sequence[str], count: int, **attrs: Any) -> list[str]:
        """Adds a node with several outputs."""
        outputs = [f"t{len(self.nodes)}_{index}" for index in range(count)]
        self.nodes.append(helper.make_node(op_type, inputs, outputs, **attrs))
        return outputs

    def op(self, op_type: str, *inputs: str, out: str | None = None, **attrs: Any) -> str:
        """Adds a node with one output."""
        out = out or f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [out], **attrs))
        return out

    def result(self, name: str, op_type: str, *inputs: str, **attrs: Any) -> str:
        """Adds a node whose output is a graph output of the given name."""
        self.outputs.append(self.op(op_type, *inputs, out=name, **attrs))
        return name

    def out(self, op_type: str, *inputs: str, **attrs: Any) -> str:
        return self.result(f"y{len(self.outputs)}", op_type, *inputs, **attrs)

    def reshape(self, x: str, *shape: int) -> str:
        return self.op("Reshape", x, self.const(np.array(shape, np.int64)), allowzero=1)

    def transpose(self, x: str, *order: int) -> str:
        return self.op("Transpose", x, perm=order)

    def slice(self, x: str, axis: int, start: int, end: int, step: int = 1) -> str:
        return self.op("Slice", x, *(self.const([v]) for v in (start, end, axis, step)))

    def linear(self, x: str, inputs: int, outputs: int, *, bias: bool = True) -> str:
        product = self.op("MatMul", x, self.weight(inputs, outputs, terms=inputs))
        return self.op("Add", product, self.weight(outputs, terms=4)) if bias else product

    def model(self, outputs: Sequence[onnx.ValueInfoProto] | None = None) -> onnx.ModelProto:
        """Without declarations the outputs have names only, which ONNX Runtime accepts."""
        outputs = outputs or [onnx.ValueInfoProto(name=name) for name in self.outputs]
        graph = helper.make_graph(self.nodes, self.name, self.inputs, outputs, self.initializers)
        opsets = [helper.make_opsetid(*entry) for entry in self.opsets.items()]
        ir_version = self.ir_version or helper.find_min_ir_version_for(opsets, True)
        return helper.make_model(
            graph, opset_imports=opsets, functions=self.functions, ir_version=ir_version
        )

    def finish(self, tolerance: Tolerance, expected: list[Array] | None = None) -> Case:
        """Unless given, the expected outputs are those of a float32 run."""
        expected = expected or run_in_float32(self.model(), self.feeds)
        symbolic = any(d.dim_param for i in self.inputs for d in i.type.tensor_type.shape.dim)
        declared = [
            value_info(name, value, [None] * value.ndim if symbolic else None)
            for name, value in zip(self.outputs, expected, strict=True)
        ]
        for value in declared:
            if value.type.tensor_type.elem_type == TensorProto.FLOAT:
                value.type.tensor_type.elem_type = self.element
        inputs = [numpy_helper.from_array(value, name) for name, value in self.feeds.items()]
        return Case(self.name, self.model(declared), inputs, expected, tolerance, self.side_files)


# Functions that fill in a sketch, by the name of the case.
Builders = Mapping[str, Callable[[Sketch], None]]
