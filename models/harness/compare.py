"""Compares a program's output with the expected one, and describes a difference in one line."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Tolerance:
    """An element may be off by absolute + relative * |expected| + typical * (its neighbours' size).

    A sum's rounding error follows the size of its terms, not that of a result that happens to be
    near zero, hence the last part. `norm` bounds the relative L2 error of the whole tensor.
    Integers and booleans always have to be equal.
    """

    relative: float = 0
    absolute: float = 0
    typical: float = 0
    norm: float | None = None
    least_size: float = 0

    def scaled(self, factor: float) -> Tolerance:
        return replace(
            self,
            relative=self.relative * factor,
            absolute=self.absolute * factor,
            typical=self.typical * factor,
            norm=self.norm and self.norm * factor,
        )


EXACT = Tolerance()
# For the 16-bit types: 16 roundings in one element, 4 in the whole. tf32 has fp16's digits.
ROUNDING = {
    "fp32": Tolerance(relative=5e-5, typical=5e-5, norm=1e-5),
    "tf32": Tolerance(relative=2**-7, typical=2**-7, norm=2**-9),
    "fp16": Tolerance(relative=2**-7, typical=2**-7, norm=2**-9),
    "bf16": Tolerance(relative=2**-4, typical=2**-4, norm=2**-6),
}


def root_mean_square(values: Array) -> float:
    return float(np.sqrt(np.square(values).mean()))


def describe(wrong: Array, actual: Array, expected: Array) -> str:
    first, last = (
        [int(i) for i in np.unravel_index(flat, wrong.shape)]
        for flat in np.flatnonzero(wrong)[[0, -1]]
    )
    return (
        f"{wrong.sum()} of {list(wrong.shape)} differ, from {first} to {last}: "
        f"{actual[tuple(first)]:.7g} for {expected[tuple(first)]:.7g}"
    )


def difference(actual: Array, expected: Array, tolerance: Tolerance) -> str | None:
    """None if the two agree."""
    if actual.shape != expected.shape:
        return f"shape {list(actual.shape)} for {list(expected.shape)}"
    if expected.size == 0:
        return None
    actual, expected = np.atleast_1d(actual, expected)
    if expected.dtype.kind in "biu":
        wrong = actual != expected
        return describe(wrong, actual, expected) if wrong.any() else None

    with np.errstate(all="ignore"):
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        magnitude = np.where(np.isfinite(expected), np.abs(expected), 0)
        error = np.where(same, 0, np.abs(actual - expected))
        size = max(root_mean_square(magnitude), tolerance.least_size, 1e-300)
        row_size = np.sqrt(np.square(magnitude).mean(-1, keepdims=True))
        allowed = tolerance.absolute + tolerance.relative * magnitude
        if tolerance.typical:  # The squares of huge doubles overflow, and 0 times that is NaN.
            allowed = allowed + tolerance.typical * np.maximum(size, row_size)
        wrong = ~(error <= allowed)
        norm = root_mean_square(error) / size
    if wrong.any():
        return f"{describe(wrong, actual, expected)}, L2 error {norm:.1e}"
    if tolerance.norm is not None and norm > tolerance.norm:
        return f"L2 error {norm:.1e} is above {tolerance.norm:.1e}"
    return None
