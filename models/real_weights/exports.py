"""Writes a network as an ONNX file, with a sample and ONNX Runtime's outputs for it."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from numpy.typing import NDArray
from onnx import TensorProto
from onnx.helper import make_tensor_value_info

from models.real_weights.catalog import QUANTIZED_RATIO, Entry
from models.real_weights.networks import Network, Setting, build
from models.scoreboard.accuracy import relative_error

Array = NDArray[Any]
Arrays = dict[str, Array]


def export(network: Network, exporter: str, path: Path, *, fixed: bool = False) -> None:
    """The older exporter leaves the batch and a text's length open, as most published files do."""
    inputs, names = tuple(network.inputs.values()), list(network.inputs)
    if exporter == "dynamo":
        torch.onnx.export(network.model, inputs, path, input_names=names, verbose=False)
        return
    open_axes = {
        name: {0: "batch"} | ({} if value.is_floating_point() else {1: f"{name}_length"})
        for name, value in network.inputs.items()
    }
    options = {
        "input_names": names,
        "dynamic_axes": None if fixed else open_axes,
        "opset_version": 17,
    }
    torch.onnx.export(network.model, inputs, path, dynamo=False, **options)


def reference(model: Path | bytes, values: Arrays) -> list[Array]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return list(
        session.run(None, {given.name: values[given.name] for given in session.get_inputs()})
    )


def quantized(path: Path) -> onnx.ModelProto:
    from onnxruntime.quantization import quantize_dynamic

    model = onnx.load(path)
    model.graph.ClearField("value_info")  # The quantiser transposes weights and not their shapes.
    quantize_dynamic(model, path)
    return onnx.load(path)


def unchanged(path: Path, values: Arrays) -> list[Array]:
    return reference(path, values)


def quantize(path: Path, values: Arrays) -> list[Array]:
    """Expects the float model's outputs, about as nearly as ONNX Runtime gives them."""
    exact = reference(path, values)
    quantized(path)
    error = max(map(relative_error, reference(path, values), exact))
    path.with_name("limit.txt").write_text(str(QUANTIZED_RATIO * error))
    return exact


def quantize_in_steps(path: Path, values: Arrays) -> list[Array]:
    """Feeds each product ONNX Runtime's 8-bit activations, and shows what each quantiser is given.

    No error can then be amplified, and the usual limits hold.
    """
    model = quantized(path)
    graph, first = model.graph, len(model.graph.output)
    nodes = [node for node in graph.node if node.op_type == "DynamicQuantizeLinear"]
    graph.output.extend(onnx.ValueInfoProto(name=node.output[0]) for node in nodes)
    activations = reference(model.SerializeToString(), values)[first:]
    del graph.output[first:]
    for node, activation in zip(nodes, activations, strict=True):
        name, node.output[0] = node.output[0], f"{node.output[0]}.unused"
        values[name] = activation
        graph.input.append(make_tensor_value_info(name, TensorProto.UINT8, activation.shape))
        graph.output.append(make_tensor_value_info(node.input[0], TensorProto.FLOAT, None))
    onnx.save(model, path)
    return reference(path, values)


def fuse(path: Path, values: Arrays) -> list[Array]:
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(onnx.load(path), "bert", 12, 384, opt_level=0).save_model_to_file(str(path))
    return reference(path, values)


def prepare(entry: Entry, exporter: str, setting: Setting, folder: Path) -> None:
    """Leaves folder/model.onnx and, last of all, folder/sample."""
    torch.set_num_threads(1)
    network, path = build(entry.network, setting), folder / "model.onnx"
    # The optimiser cannot count the heads in a shape that is computed.
    export(network, exporter, path, fixed=entry.tool == "fuse")
    values = {name: value.numpy() for name, value in network.inputs.items()}
    expected = globals()[entry.tool](path, values)
    inputs = [values[given.name] for given in onnx.load(path, load_external_data=False).graph.input]
    partial = folder / "partial"
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    for stem, arrays in ("input", inputs), ("output", expected):
        for number, array in enumerate(arrays):
            np.save(partial / f"{stem}_{number}.npy", array)
    partial.rename(folder / "sample")
