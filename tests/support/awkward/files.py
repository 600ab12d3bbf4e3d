"""Unusual but valid ways to write a model file."""

from __future__ import annotations

import numpy as np
import onnx
from onnx import TensorProto, helper

from models.harness.compare import Array
from models.harness.sketch import Sketch, value_info


def initializers_listed_as_inputs(c: Sketch) -> None:
    """Graph inputs that have initializers need no feed, even when listed before the real input."""
    c.opsets[""], c.ir_version = 8, 3
    for name, value in (
        ("kernel", c.normal(4, 2, 3, 3, scale=0.3)),
        ("flat_shape", np.array([1, 64], np.int64)),
        ("dense", c.normal(5, 64, scale=0.2)),
        ("dense_bias", c.normal(5)),
    ):
        c.inputs.append(value_info(c.const(value, name), value))
    image = c.input("image", c.normal(1, 2, 6, 6))
    flat = c.op("Reshape", c.op("Relu", c.op("Conv", image, "kernel")), "flat_shape")
    c.result("scores", "Gemm", flat, "dense", "dense_bias", transB=1)


def omitted_optional_inputs(c: Sketch) -> None:
    """An empty input name means absent and does not shift the inputs after it."""
    c.opsets[""] = 18
    x = c.input("x", c.normal(1, 2, 4, 6, scale=2))
    c.result("capped", "Clip", x, "", c.const(0.5))
    c.result("padded", "Pad", x, c.const([1, 2]), "", c.const([2]))
    c.result("resized", "Resize", x, "", "", c.const([1, 2, 8, 12]), mode="nearest")
    starts, ends, steps = c.const([0] * 4), c.const([1, 2, 4, 6]), c.const([1, 1, 2, 3])
    c.result("strided", "Slice", x, starts, ends, "", steps)


def awkward_tensor_names(c: Sketch) -> None:
    """Names are opaque strings that stay distinct and never leak into generated code or paths."""
    a = c.input("serving/input:0", c.normal(2, 3))
    b = c.input("serving_input_0", c.normal(2, 3))
    value = c.op("Sub", a, b, out="417")
    for name in ("fc.w", "fc_w", "fc/w", "FC.W", "float", "threadIdx", 'a "b" */ %d\\', "größe"):
        scaled = c.op("Mul", value, c.const(c.uniform(3, low=0.6, high=1.4), name))
        value = c.op("Add", scaled, b, out=f"{name} (sum)", name=name)
    c.result("/head/Add_output_0", "Add", value, a)
    c.result("_head_Add_output_0", "Sub", value, a)


def external_weights(c: Sketch) -> None:
    """External tensors load from their own file and offset, relative to the model's folder."""

    def external(name: str, value: Array, location: str, offset: int | None) -> str:
        tensor = TensorProto(name=name, data_type=TensorProto.FLOAT, dims=value.shape)
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=location)
        if offset is not None:
            tensor.external_data.add(key="offset", value=str(offset))
            tensor.external_data.add(key="length", value=str(value.nbytes))
        c.initializers.append(tensor)
        return name

    first, second, bias = c.normal(8, 12, scale=0.4), c.normal(12, 5, scale=0.4), c.normal(12)
    c.side_files["model.onnx_data"] = second.tobytes().ljust(4096, b"\x3f") + first.tobytes()
    c.side_files["hidden.bias"] = bias.tobytes()
    x = c.input("x", c.normal(3, 8))
    hidden = c.op("MatMul", x, external("first", first, "model.onnx_data", 4096))
    hidden = c.op("Relu", c.op("Add", hidden, external("bias", bias, "hidden.bias", None)))
    c.result("y", "MatMul", hidden, external("second", second, "model.onnx_data", 0))


def if_on_shape_changes_rank(c: Sketch) -> None:
    """An If on a dimension picks one branch, which may read outer values and differ in rank."""
    c.opsets[""] = 13

    def branch(node: onnx.NodeProto) -> onnx.GraphProto:
        output = helper.make_tensor_value_info(node.output[0], TensorProto.FLOAT, None)
        return helper.make_graph([node], node.output[0], [], [output])

    for name, channels in (("single", 1), ("triple", 3)):
        x = c.input(name, c.normal(2, channels, 5), ["batch", f"{name}_channels", 5])
        active, axis = c.op("Tanh", x), c.const([1])
        is_one = c.op("Equal", c.op("Gather", c.op("Shape", active), axis), c.const([1]))
        chosen = c.op(
            "If",
            is_one,
            then_branch=branch(helper.make_node("Squeeze", [active, axis], [f"{name}_then"])),
            else_branch=branch(helper.make_node("Identity", [active], [f"{name}_else"])),
        )
        c.result(f"{name}_out", "Softmax", chosen, axis=1)


def nested_local_functions(c: Sketch) -> None:
    """Each call of a local function gets its own attribute values and its own inner names."""
    c.opsets["blocks"] = 1
    opsets = [helper.make_opsetid(*entry) for entry in c.opsets.items()]

    def forward(node: onnx.NodeProto, name: str, source: str) -> onnx.NodeProto:
        node.attribute.add(name=name, ref_attr_name=source, type=onnx.AttributeProto.FLOAT)
        return node

    leak = [forward(helper.make_node("LeakyRelu", ["x"], ["y"]), "alpha", "slope")]
    block = [
        forward(helper.make_node("Leak", ["x"], ["h"], domain="blocks"), "slope", "negative"),
        forward(helper.make_node("Constant", [], ["k"]), "value_float", "gain"),
        helper.make_node("Mul", ["h", "k"], ["scaled"]),
        helper.make_node("Add", ["scaled", "x"], ["y"]),
    ]
    c.functions += [
        helper.make_function("blocks", "Leak", ["x"], ["y"], leak, opsets, ["slope"]),
        helper.make_function("blocks", "Block", ["x"], ["y"], block, opsets, ["negative", "gain"]),
    ]
    values = c.normal(3, 7)
    h = c.op("Block", c.input("x", values), out="h", domain="blocks", negative=0.3, gain=0.5)
    c.result("y", "Sub", c.op("Block", h, domain="blocks", negative=0.8, gain=-2.0), h)
    # onnx.reference cannot forward an attribute through two calls.
    inner = values + 0.5 * np.where(values < 0, 0.3 * values, values)
    c.by_formula = [-2.0 * np.where(inner < 0, 0.8 * inner, inner)]


def outputs_alias_inputs_and_constants(c: Sketch) -> None:
    """Outputs that are inputs, initializers or views of other outputs are all filled in."""
    x, state = c.input("x", c.normal(2, 6)), c.input("state", c.normal(4))
    c.input("unused", c.normal(3))
    anchors = c.const(c.normal(6), "anchors")
    y = c.result("y", "Relu", c.op("Add", x, anchors))
    c.result("y_again", "Identity", y)
    c.result("x_view", "Reshape", x, c.const([3, 4]))
    c.outputs += [state, anchors]


BUILDERS = [
    initializers_listed_as_inputs,
    omitted_optional_inputs,
    awkward_tensor_names,
    external_weights,
    if_on_shape_changes_rank,
    nested_local_functions,
    outputs_alias_inputs_and_constants,
]
