"""Expected outputs from ONNX Runtime."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from models.harness.compare import Array

# Earlier releases lack some operators and attributes, or compute them otherwise.
IS_NEWEST_RUNTIME = tuple(int(part) for part in onnxruntime.__version__.split(".")[:2]) >= (1, 32)
NARROW = (TensorProto.FLOAT16, TensorProto.BFLOAT16)


def run_as_written(model: onnx.ModelProto, feeds: Mapping[str, Array]) -> list[Array]:
    """Graph optimisation is off: a reference should not have fusions of its own."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    return [np.asarray(value) for value in session.run(None, dict(feeds))]


def widen(array: Array) -> Array:
    narrow = helper.np_dtype_to_tensor_dtype(array.dtype) in NARROW
    return array.astype(np.float32) if narrow else array


def run_in_float32(model: onnx.ModelProto, feeds: Mapping[str, Array]) -> list[Array]:
    """Runs the same weights and inputs with float32 in place of every 16-bit float."""
    wide = onnx.ModelProto()
    wide.CopyFrom(model)
    for tensor in wide.graph.initializer:
        if tensor.data_type in NARROW:
            values = widen(numpy_helper.to_array(tensor))
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    for value in (*wide.graph.input, *wide.graph.output):
        if value.type.tensor_type.elem_type in NARROW:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    for node in wide.graph.node:
        for attribute in node.attribute:
            if node.op_type == "Cast" and attribute.name == "to" and attribute.i in NARROW:
                attribute.i = TensorProto.FLOAT
    return run_as_written(wide, {name: widen(value) for name, value in feeds.items()})


def run_with_rounding(
    model: onnx.ModelProto, feeds: Mapping[str, Array], float32_as: int = TensorProto.FLOAT
) -> list[Array]:
    """Like run_in_float32, but each node's result is rounded to its own type, or to `float32_as`.

    This is the error of the plainest correct implementation.
    """
    typed = onnx.shape_inference.infer_shapes(model)
    graph = typed.graph
    types = {v.name: v.type.tensor_type.elem_type for v in (*graph.value_info, *graph.output)}
    types = {name: float32_as if own == TensorProto.FLOAT else own for name, own in types.items()}
    nodes = []
    for node in graph.node:
        nodes.append(node)
        for index, name in enumerate(node.output):
            if types.get(name) in NARROW:
                node.output[index] = f"{name}.exact"
                # CastLike's type comes from a constant that widening does not reach.
                like = helper.make_tensor("like", types[name], [], [0])
                nodes += [
                    helper.make_node("Constant", [], [f"{name}.like"], value=like),
                    helper.make_node(
                        "CastLike", [f"{name}.exact", f"{name}.like"], [f"{name}.rounded"]
                    ),
                    helper.make_node("Cast", [f"{name}.rounded"], [name], to=TensorProto.FLOAT),
                ]
    rounded = helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer)
    typed.graph.CopyFrom(rounded)
    return run_in_float32(typed, feeds)
