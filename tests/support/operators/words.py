"""Shorthands for the cases of this folder."""

from __future__ import annotations

from typing import Any

import numpy as np

from models.harness.compare import Array
from models.harness.sketch import Sketch

MICROSOFT = "com.microsoft"


def microsoft(s: Sketch, op_type: str, *inputs: str, **attrs: Any) -> None:
    """`outputs` counts its results, and is no attribute."""
    outputs = attrs.pop("outputs", 1)
    s.outputs += s.multi(op_type, inputs, outputs, domain=MICROSOFT, **attrs)


def ints(s: Sketch, values: Any, dtype: Any = np.int32) -> str:
    return s.feed(np.array(values, dtype))


def random_bytes(s: Sketch, *shape: int) -> str:
    return s.const(s.rng.integers(0, 256, shape, np.uint8))


def expect(s: Sketch, *values: Array) -> None:
    """Gives the formula's values for the next outputs, where ONNX Runtime's CPU has no answer."""
    s.by_formula = [*(s.by_formula or []), *(np.asarray(value, np.float32) for value in values)]


def sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))
