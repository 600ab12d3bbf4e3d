"""ONNX's own test cases. Run as a module, it prints their folders for INGOT_ONNX_CASES."""

from __future__ import annotations

import json
import os
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from models.harness.case import Case, opsets_of
from models.harness.compare import Array, Tolerance
from models.harness.ingot import ROOT
from tests.support.node_cases import cached_suites

FOLDER = cached_suites() / "node"
# ./dev keeps an older release of the package there.
OLD_DATA = Path(sys.prefix) / "share/old-onnx/onnx/backend/test/data"
PYTORCH_SETS = ("pytorch-converted", "pytorch-operator")
BATCH_SIZE = 150
# Their stored outputs are one random draw, which no seed repeats.
RANDOM = tuple(
    f"test_bernoulli{kind}{form}" for kind in ("", "_double", "_seed") for form in ("", "_expanded")
)


def all_names() -> list[str]:
    return sorted(model.parent.name for model in FOLDER.glob("*/model.onnx"))


def listed_in(file: str) -> list[str]:
    lines = (ROOT / "tests" / file).read_text().splitlines()
    return [name for line in lines if (name := line.partition("#")[0].strip())]


def expected_refusals() -> list[str]:
    return listed_in("expected_refusals.txt")


def known_differences() -> list[str]:
    return listed_in("known_differences.txt")


def pytorch_names() -> list[str]:
    """The cases that early PyTorch exported, as SET/NAME. Most are in opset 6."""
    models = (m for name in PYTORCH_SETS for m in (OLD_DATA / name).glob("*/model.onnx"))
    return sorted(str(model.parent.relative_to(OLD_DATA)) for model in models)


def folder_of(name: str) -> Path:
    return OLD_DATA / name if "/" in name else FOLDER / name


def batches() -> dict[str, list[str]]:
    """The node cases that should pass."""
    return in_batches(
        sorted(set(all_names()) - {*expected_refusals(), *known_differences(), *RANDOM})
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


if __name__ == "__main__":
    suites = [
        FOLDER,
        FOLDER.parent / "defaults",
        Path(onnx.__file__).parent / "backend/test/data/simple",
    ]
    suites += [OLD_DATA / name for name in PYTORCH_SETS]
    print(os.pathsep.join(str(suite) for suite in suites if suite.is_dir()))
