"""A model with inputs and expected outputs, and how many of them become one program."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import onnx
from onnx import helper

from models.harness.compare import Array, Tolerance


@dataclass
class Case:
    name: str
    model: onnx.ModelProto
    inputs: list[onnx.TensorProto]
    expected: list[Array]
    tolerance: Tolerance
    side_files: dict[str, bytes] = field(default_factory=dict)


def opsets_of(model: onnx.ModelProto) -> tuple[tuple[str, int], ...]:
    """Models can be merged only if these are equal."""
    return tuple(sorted((entry.domain, entry.version) for entry in model.opset_import))


def add_prefix(graph: onnx.GraphProto, prefix: str) -> None:
    """Renames every value, node and symbolic dimension, in nested graphs too."""

    def renamed(names: Iterable[str]) -> list[str]:
        return [name and prefix + name for name in names]

    for tensor in graph.initializer:
        tensor.name = prefix + tensor.name
    for value in (*graph.input, *graph.output, *graph.value_info):
        value.name = prefix + value.name
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param:
                dim.dim_param = prefix + dim.dim_param
    for index, node in enumerate(graph.node):
        node.name = prefix + (node.name or f"{node.op_type}_{index}")
        node.input[:], node.output[:] = renamed(node.input), renamed(node.output)
        for attribute in node.attribute:
            for nested in (attribute.g,) if attribute.HasField("g") else attribute.graphs:
                add_prefix(nested, prefix)


def merge(cases: Sequence[Case]) -> onnx.ModelProto:
    """One model that holds the cases side by side, with inputs and outputs in their order."""
    if len(cases) == 1:
        return cases[0].model
    assert len({opsets_of(case.model) for case in cases}) == 1
    merged = helper.make_model(
        onnx.GraphProto(),
        opset_imports=cases[0].model.opset_import,
        ir_version=max(4, *(case.model.ir_version for case in cases)),
    )
    for case in cases:
        assert not case.side_files and not case.model.functions
        graph = onnx.GraphProto()
        graph.CopyFrom(case.model.graph)
        add_prefix(graph, f"{case.name}/")
        merged.graph.MergeFrom(graph)
    merged.graph.name = "merged"
    return merged


def write(cases: Sequence[Case], folder: Path) -> None:
    """Leaves folder/model.onnx and its inputs in folder/sample."""
    (folder / "sample").mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(merge(cases).SerializeToString())
    for index, tensor in enumerate(tensor for case in cases for tensor in case.inputs):
        unnamed = onnx.TensorProto()
        unnamed.CopyFrom(tensor)
        unnamed.ClearField("name")
        (folder / f"sample/input_{index}.pb").write_bytes(unnamed.SerializeToString())
    for case in cases:
        for name, content in case.side_files.items():
            (folder / name).write_bytes(content)
