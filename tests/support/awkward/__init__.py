"""Small valid models of kinds that other compilers refused or miscompiled."""

from __future__ import annotations

from collections import defaultdict

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from models.harness.case import Case, opsets_of
from models.harness.compare import Tolerance, difference
from models.harness.reference import IS_NEWEST_RUNTIME, run_as_written
from models.harness.sketch import Sketch
from tests.support.awkward import files, fusions, operators, specified

BUILDERS = {b.__name__: b for room in (files, fusions, operators, specified) for b in room.BUILDERS}
# Merging would change the very thing that these test.
ALONE = ("awkward_tensor_names", "external_weights", "nested_local_functions")


def sketch_of(name: str) -> Sketch:
    sketch = Sketch(name, opset=17)
    BUILDERS[name](sketch)
    return sketch


def batches() -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name in BUILDERS:
        opsets = opsets_of(sketch_of(name).model())
        label = "-".join(f"{domain or 'opset'}{version}" for domain, version in opsets)
        groups[name if name in ALONE else label].append(name)
    return dict(groups)


def self_contained(sketch: Sketch) -> onnx.ModelProto:
    model = sketch.model()
    for tensor in model.graph.initializer:
        if place := {entry.key: entry.value for entry in tensor.external_data}:
            content = sketch.side_files[place["location"]][int(place.get("offset", 0)) :]
            tensor.raw_data = content[: int(place.get("length", len(content)))]
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
    return model


def load(name: str) -> Case:
    """ONNX Runtime gives the expected outputs, and a second implementation has to agree."""
    sketch = sketch_of(name)
    model = self_contained(sketch)
    if BUILDERS[name] in specified.BUILDERS and not IS_NEWEST_RUNTIME:
        expected = [value.astype(np.float32) for value in sketch.by_formula or []]
    else:
        expected = run_as_written(model, sketch.feeds)
    limit = 2e-3 if expected[0].dtype == np.float16 else 2e-5
    tolerance = Tolerance(relative=limit, absolute=limit)
    with np.errstate(all="ignore"):
        second = sketch.by_formula or ReferenceEvaluator(model).run(None, sketch.feeds)
    for ours, theirs in zip(expected, second, strict=True):
        disagreement = difference(np.asarray(theirs), ours, tolerance)
        assert not disagreement, f"the references disagree on {name}: {disagreement}"
    return sketch.finish(tolerance, expected)
