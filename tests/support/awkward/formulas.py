"""The specification's formulas, for cases that onnx.reference gets wrong."""

from __future__ import annotations

import numpy as np

from models.harness.compare import Array


def softmax(x: Array, axis: int | tuple[int, ...]) -> Array:
    """Softmax in float64."""
    e = np.exp(x.astype(np.float64) - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def layer_norm(x: Array, gain: Array, bias: Array, epsilon: float) -> Array:
    """Layer normalisation over the last axis in float64."""
    centred = x.astype(np.float64) - x.astype(np.float64).mean(-1, keepdims=True)
    return centred / np.sqrt((centred**2).mean(-1, keepdims=True) + epsilon) * gain + bias
