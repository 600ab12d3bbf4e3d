"""ONNX's node cases, as they come with the `onnx` package."""

from __future__ import annotations

import json
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from models.harness.case import Case, opsets_of
from models.harness.compare import Array, Tolerance
from models.harness.ingot import ROOT

FOLDER = Path(onnx.__file__).parent / "backend/test/data/node"
PYTORCH_SETS = ("pytorch-converted", "pytorch-operator")
BATCH_SIZE = 150
# Their stored outputs have 1.9e-7 where the exact result is 0, and the tolerance there is 1e-7.
KNOWN_DIFFERENCES = ("test_dft_inverse", "test_dft_inverse_opset19")
# Their stored outputs are one random draw, which no seed repeats.
RANDOM = tuple(
    f"test_bernoulli{kind}{form}" for kind in ("", "_double", "_seed") for form in ("", "_expanded")
)


def all_names() -> list[str]:
    return sorted(model.parent.name for model in FOLDER.glob("*/model.onnx"))


def expected_refusals() -> list[str]:
    lines = (ROOT / "tests/expected_refusals.txt").read_text().splitlines()
    return [name for line in lines if (name := line.partition("#")[0].strip())]


def pytorch_names() -> list[str]:
    """The cases that early PyTorch exported, as SET/NAME. Most are in opset 6."""
    models = (m for name in PYTORCH_SETS for m in (FOLDER.parent / name).glob("*/model.onnx"))
    return sorted(str(model.parent.relative_to(FOLDER.parent)) for model in models)


def folder_of(name: str) -> Path:
    return FOLDER.parent / name if "/" in name else FOLDER / name


def batches() -> dict[str, list[str]]:
    """The node cases that should pass."""
    return in_batches(
        sorted(set(all_names()) - {*expected_refusals(), *KNOWN_DIFFERENCES, *RANDOM})
    )


def in_batches(wanted: list[str]) -> dict[str, list[str]]:
    """Groups that can share a program; the largest first."""
    by_opsets = defaultdict(list)
    for name in wanted:
        opsets = opsets_of(onnx.load(folder_of(name) / "model.onnx"))
        by_opsets["-".join(f"{domain or 'opset'}{v}" for domain, v in opsets)].append(name)
    groups: dict[str, list[str]] = {}
    for label, names in by_opsets.items():
        count = -(-len(names) // BATCH_SIZE)
        groups |= {f"{label}-{part}": names[part::count] for part in range(count)}
    return dict(sorted(groups.items(), key=lambda group: -len(group[1])))


def is_narrow(value: Array) -> bool:
    """Of 8 bits or fewer, and not one of numpy's own types."""
    return value.itemsize == 1 and not issubclass(value.dtype.type, np.number | np.bool_)


def load(name: str) -> Case:
    """With the tolerance that ONNX's own runner gives it."""
    folder = folder_of(name)
    model = onnx.load(folder / "model.onnx")

    def tensors(stem: str) -> list[TensorProto]:
        count = len(list(folder.glob(f"test_data_set_0/{stem}_*.pb")))
        return [onnx.load_tensor(folder / f"test_data_set_0/{stem}_{i}.pb") for i in range(count)]

    limits = {"rtol": 1e-3, "atol": 1e-7}
    if (folder / "data.json").exists():
        limits |= json.loads((folder / "data.json").read_text())
    outputs = tensors("output")
    if any(tensor.data_type == TensorProto.BFLOAT16 for tensor in outputs):
        limits["rtol"] = max(limits["rtol"], 2**-6)
    expected = [numpy_helper.to_array(tensor) for tensor in outputs]
    expected = [value.astype(np.float32) if is_narrow(value) else value for value in expected]
    return Case(name, model, tensors("input"), expected, Tolerance(limits["rtol"], limits["atol"]))
