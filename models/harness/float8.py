"""The model that `--quantize fp8` stands for, in standard operators, for a reference to run."""

from __future__ import annotations

import shlex
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from models.harness.compare import Array

HIGHEST = 448
FLOAT8 = helper.tensor_dtype_to_np_dtype(TensorProto.FLOAT8E4M3FN)
FIRST_OPSET = 19


@dataclass
class Layer:
    largest: float
    bias: Array | None = None


def quantized_layers(calibration: str) -> dict[str, Layer]:
    layers: dict[str, Layer] = {}
    name = ""
    for word, *rest in filter(
        None, (shlex.split(s, comments=True) for s in calibration.split("\n"))
    ):
        if word == "layer":
            name = rest[0]
            layers[name] = Layer(max(-float(rest[1]), float(rest[2])))
        elif word == "float":
            del layers[name]
        elif word == "bias" and name in layers:
            layers[name].bias = np.array(rest, np.float32)
    return layers


def with_float8_layers(model: onnx.ModelProto, calibration: str) -> onnx.ModelProto:
    """For a float32 model whose layers are each a MatMul by an initializer of its own.

    It rounds the weights of `model` in place.
    """
    layers, graph = quantized_layers(calibration), model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    nodes = []

    def constant(name: str, value: Array) -> str:
        graph.initializer.append(numpy_helper.from_array(value, name))
        return name

    zero = constant("float8.zero", np.zeros((), FLOAT8))
    for node in graph.node:
        if (layer := layers.pop(node.name, None)) is None:
            nodes.append(node)
            continue
        assert node.op_type == "MatMul", node.name
        (x, weights), (y,) = node.input, node.output
        exact = numpy_helper.to_array(constants[weights])
        steps = np.abs(exact).max(0) / HIGHEST
        rounded = (exact / steps).astype(FLOAT8).astype(np.float32) * steps
        constants[weights].CopyFrom(numpy_helper.from_array(rounded, weights))
        step = constant(f"{y}.step", np.array(layer.largest / HIGHEST, np.float32))
        bias = np.zeros(1, np.float32) if layer.bias is None else layer.bias
        nodes += [
            helper.make_node("QuantizeLinear", [x, step, zero], [f"{y}.levels"]),
            helper.make_node("DequantizeLinear", [f"{y}.levels", step, zero], [f"{y}.coarse"]),
            helper.make_node("MatMul", [f"{y}.coarse", weights], [f"{y}.sums"]),
            helper.make_node("Add", [f"{y}.sums", constant(f"{y}.bias", bias)], [y]),
        ]
    assert not layers, f"no node is named {list(layers)}"
    graph = helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer)
    opsets = [helper.make_opsetid("", FIRST_OPSET)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=model.ir_version)
