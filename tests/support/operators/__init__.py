"""Attributes and inputs that ONNX's node cases leave out, against ONNX Runtime or a formula."""

from __future__ import annotations

from collections.abc import Callable

from models.harness.compare import Tolerance
from models.harness.sketch import Sketch
from tests.support.operators import attention, layers, standard
from tests.support.operators.words import MICROSOFT

TOLERANCE = Tolerance(relative=1e-4, absolute=1e-4)
FAMILIES = {
    "attention": attention.BUILDERS,
    "layers": layers.BUILDERS,
    "standard": standard.BUILDERS,
}


def sketch_of(builder: Callable[[Sketch], None]) -> Sketch:
    sketch = Sketch(builder.__name__, opset=25)
    sketch.opsets[MICROSOFT] = 1
    sketch.ir_version = 12
    builder(sketch)
    return sketch
