"""The measure of error behind the accuracy rule."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Ingot may be this many times as far from the reference as PyTorch is at the same precision.
ALLOWED_RATIO = 2.0


def relative_error(actual: NDArray[Any], reference: NDArray[Any]) -> float:
    """Relative L2 error; infinite for a wrong shape or a value that is not finite."""
    if actual.shape != reference.shape:
        return math.inf
    flat_actual, flat_reference, step = actual.reshape(-1), reference.reshape(-1), 1 << 18
    error = size = 0.0
    for start in range(0, flat_actual.size, step):
        expected = flat_reference[start : start + step].astype(np.float64)
        error += float(np.square(flat_actual[start : start + step] - expected).sum())
        size += float(np.square(expected).sum())
    return math.sqrt(error / size) if math.isfinite(error) and size > 0 else math.inf
