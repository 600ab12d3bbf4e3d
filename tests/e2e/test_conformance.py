"""ONNX's node cases, and its cases from PyTorch, as compiled programs."""

import re
from dataclasses import replace

import numpy as np
import pytest
from onnx import numpy_helper

from models.harness.batch import require_none
from models.harness.compare import ROUNDING
from models.harness.ingot import CommandFailed
from models.harness.reference import run_in_float32
from tests.support import conformance

NAMES = conformance.all_names()
BATCHES = conformance.batches()
PYTORCH_NAMES = conformance.pytorch_names()
PYTORCH_BATCHES = conformance.in_batches(PYTORCH_NAMES)
DIFFERENT_BATCHES = conformance.in_batches(sorted({*conformance.known_differences()} & {*NAMES}))
REFUSAL_SHARES = 4

pytestmark = pytest.mark.conformance


@pytest.mark.parametrize("label", BATCHES)
def test_node_cases(ingot, check_cases, label):
    cases = [conformance.load(name) for name in BATCHES[label]]
    unoptimised = ingot.with_env(CXXFLAGS="-O0")  # The tensors are tiny; building is the cost.
    check_cases(unoptimised, cases, f"Of ONNX's {len(NAMES)} node cases, those")


@pytest.mark.skipif(not PYTORCH_NAMES, reason="only ./dev installs the cases from PyTorch")
@pytest.mark.parametrize("label", PYTORCH_BATCHES)
def test_pytorch_cases(ingot, check_cases, label):
    cases = [conformance.load(name) for name in PYTORCH_BATCHES[label]]
    kind = f"Of ONNX's {len(PYTORCH_NAMES)} cases from PyTorch, those"
    check_cases(ingot.with_env(CXXFLAGS="-O0"), cases, kind)


def test_float16_attention_on_the_cpu(compiler, check_cases):
    """Tensor cores and the interpreter round its probabilities, and so are known to differ."""
    names = [name for name in conformance.known_differences() if "attention" in name]
    cases = [conformance.load(name) for name in names]
    check_cases(compiler, cases, f"Of ONNX's {len(NAMES)} node cases, those")


def with_other_reference(case):
    feeds = {tensor.name: numpy_helper.to_array(tensor) for tensor in case.inputs}
    given = next(iter(feeds.values()))
    if "dft" in case.name:
        exact = np.fft.ifft(given[..., 0].astype(np.float64) + 1j * given[..., 1], axis=1)
        case.expected = [np.stack([exact.real, exact.imag], -1)]
    elif "logsoftmax" in case.name:
        case.tolerance = replace(case.tolerance, absolute=float(np.finfo(given.dtype).eps))
    elif "fp16" in case.name:
        twin = conformance.load(case.name.removesuffix("_expanded"))
        case.expected = run_in_float32(twin.model, feeds)
        case.tolerance = ROUNDING["fp16"]
    else:
        case.expected = run_in_float32(case.model, feeds)
    return case


@pytest.mark.parametrize("label", DIFFERENT_BATCHES)
def test_known_differences_meet_another_reference(ingot, check_cases, label):
    cases = [with_other_reference(conformance.load(name)) for name in DIFFERENT_BATCHES[label]]
    check_cases(ingot.with_env(CXXFLAGS="-O0"), cases, "Node cases with another reference")


@pytest.mark.parametrize("share", range(REFUSAL_SHARES))
def test_the_other_cases_are_refused(compiler, case_pattern, tmp_path, share):
    listed = conformance.expected_refusals()[share::REFUSAL_SHARES]
    names = [name for name in listed if re.search(case_pattern, name)]
    if not names:
        pytest.skip("no case matches --case")
    failures = {}
    for name in names:
        folder = conformance.FOLDER / name
        if name not in NAMES:
            failures[name] = "listed in expected_refusals.txt, but ONNX has no such case"
            continue
        try:
            sample = folder / "test_data_set_0"
            compiler.emit(folder / "model.onnx", tmp_path / name, "--data", sample)
            failures[name] = "compiles now: take it out of expected_refusals.txt"
        except CommandFailed as error:
            if error.status != 2:
                failures[name] = f"not a clean refusal: {error}"
    require_none(failures)
