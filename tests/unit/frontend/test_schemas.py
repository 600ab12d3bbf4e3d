"""Every attribute and input of every supported operator is either used by a test or refused.

The importer refuses what it does not read, so one that no test uses might refuse a valid model.
"""

import re

import onnx
import pytest
from onnxruntime.capi._pybind_state import get_all_operator_schema

from models.harness.ingot import ROOT
from models.harness.reference import IS_NEWEST_RUNTIME
from tests.support import conformance, operators
from tests.support.operators import rare
from tests.unit.frontend.test_operators import FAMILIES

OLDEST_OPSET = 6
# What Ingot does not support, and the sparse constant, which the text syntax cannot spell.
LEFT_OUT = {
    "Constant sparse_value",
    "Constant value_string",
    "Constant value_strings",
    "com.microsoft GatedAdd 3",
    "com.microsoft GatedRelativePositionBias 6",
    *(f"com.microsoft QMoE {i}" for i in range(15, 21)),
}


def supported():
    page = (ROOT / "docs/operators.md").read_text()
    lists = re.findall(r"^## (\S+) \(\d+\)\n\n(.*?)\n\n", page, re.S | re.M)
    return {
        (domain.removesuffix("ai.onnx"), name)
        for domain, names in lists
        for name in re.findall(r"\w+", names)
    }


def declared():
    """Each attribute by its name, and each input by its number."""
    known = supported()
    schemas = [*onnx.defs.get_all_schemas_with_history(), *get_all_operator_schema()]
    schemas = [s for s in schemas if (s.domain, s.name) in known]
    oldest = {}
    for s in schemas:
        if s.since_version <= OLDEST_OPSET:
            oldest[s.domain, s.name] = max(s.since_version, oldest.get((s.domain, s.name), 0))
    return {
        (s.domain, s.name, part)
        for s in schemas
        if s.since_version >= oldest.get((s.domain, s.name), 0)
        for part in (*s.attributes, *range(len(s.inputs)))
    }


def parts_of(nodes):
    for node in nodes:
        parts = [a.name for a in node.attribute] + [i for i, name in enumerate(node.input) if name]
        yield from ((node.domain, node.op_type, part) for part in parts)
        for attribute in node.attribute:
            yield from parts_of(attribute.g.node)


def never_used():
    refused = {*conformance.expected_refusals()}
    files = conformance.FOLDER.parent.glob("*/*/model.onnx")
    graphs = [
        onnx.load(f).graph
        for f in files
        if not (f.parent.name in refused or "_expanded" in f.parent.name)
    ]
    families = (*FAMILIES.values(), *operators.FAMILIES.values())
    graphs += [rare.model_of(*entry).graph for entry in rare.NODES.items()]
    nodes = [node for graph in graphs for node in graph.node]
    nodes += [
        node
        for family in families
        for builder in family
        for node in operators.sketch_of(builder).nodes
    ]
    return {" ".join(map(str, part)).strip() for part in declared() - set(parts_of(nodes))}


@pytest.mark.skipif(not IS_NEWEST_RUNTIME, reason="needs onnxruntime 1.32's schemas")
def test_every_attribute_and_input_is_used():
    assert never_used() == LEFT_OUT


@pytest.mark.parametrize("opset", rare.NODES)
def test_rare_attributes_are_accepted(compiler, tmp_path, opset):
    onnx.save(rare.model_of(opset, rare.NODES[opset]), tmp_path / "model.onnx")
    assert compiler.emit(tmp_path / "model.onnx", tmp_path / "tree")["kernels"] > 0
