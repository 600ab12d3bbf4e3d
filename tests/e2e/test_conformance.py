"""ONNX's node cases, and its cases from PyTorch, as compiled programs."""

import re

import numpy as np
import pytest
from onnx import numpy_helper

from models.harness.batch import check, compare_outputs, require_none
from models.harness.ingot import CommandFailed
from tests.support import conformance

NAMES = conformance.all_names()
BATCHES = conformance.batches()
PYTORCH_NAMES = conformance.pytorch_names()
PYTORCH_BATCHES = conformance.in_batches(PYTORCH_NAMES)
REFUSAL_SHARES = 4

pytestmark = [
    pytest.mark.conformance,
    pytest.mark.skipif(not NAMES, reason="this onnx package comes without its node cases"),
]


@pytest.mark.parametrize("label", BATCHES)
def test_node_cases(ingot, check_cases, label):
    cases = [conformance.load(name) for name in BATCHES[label]]
    unoptimised = ingot.with_env(CXXFLAGS="-O0")  # The tensors are tiny; building is the cost.
    check_cases(unoptimised, cases, f"Of ONNX's {len(NAMES)} node cases, those")


@pytest.mark.parametrize("label", PYTORCH_BATCHES)
def test_pytorch_cases(ingot, check_cases, label):
    cases = [conformance.load(name) for name in PYTORCH_BATCHES[label]]
    kind = f"Of ONNX's {len(PYTORCH_NAMES)} cases from PyTorch, those"
    check_cases(ingot.with_env(CXXFLAGS="-O0"), cases, kind)


@pytest.mark.parametrize("name", conformance.KNOWN_DIFFERENCES)
def test_known_differences_are_the_stored_outputs_noise(ingot, tmp_path, name):
    case = conformance.load(name)
    assert check(ingot, [case], tmp_path), "passes now: take it out of KNOWN_DIFFERENCES"
    pairs = numpy_helper.to_array(case.inputs[0]).astype(np.float64)
    exact = np.fft.ifft(pairs[..., 0] + 1j * pairs[..., 1], axis=1)
    case.expected = [np.stack([exact.real, exact.imag], -1)]
    require_none(compare_outputs([case], tmp_path / "actual"))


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
