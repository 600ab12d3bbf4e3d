"""A transformer as its publisher exported it: Xenova/all-MiniLM-L6-v2 (Apache-2.0)."""

import json
import shutil

import numpy as np
import onnx
import pytest

from models.harness.commands import run
from models.real_weights.sentences import LIMITS, REPOSITORY
from models.scoreboard.accuracy import relative_error
from tests.support.extras import on_arm
from tests.support.shapes import reference

pytestmark = pytest.mark.xdist_group("published")
# "the cat sat on the mat." and "hello world", padded.
IDS = np.array(
    [[101, 1996, 4937, 2938, 2006, 1996, 13523, 1012, 102], [101, 7592, 2088, 102, *[0] * 5]]
)
FEEDS = {"input_ids": IDS, "attention_mask": np.sign(IDS), "token_type_ids": 0 * IDS}


@pytest.fixture(scope="module")
def model():
    hub = pytest.importorskip("huggingface_hub")
    try:
        return hub.hf_hub_download(REPOSITORY, "onnx/model.onnx")  # 90 MB, kept in its cache.
    except OSError as error:
        pytest.skip(f"cannot download {REPOSITORY}: {error}")


@pytest.fixture
def sample(tmp_path):
    for number, values in enumerate(FEEDS.values()):
        np.save(tmp_path / f"input_{number}.npy", values)
    return tmp_path


def test_it_agrees_with_onnx_runtime(ingot, model, sample):
    ingot.compile(model, sample / "program", "--data", sample)
    ingot.run(sample / "program", "--data", sample, "--output", sample / "actual")
    (expected,) = reference(onnx.load(model), FEEDS).values()
    assert relative_error(np.load(sample / "actual/output_0.npy"), expected) < LIMITS["fp32"]


def test_it_agrees_on_arm(compiler, model, sample):
    qemu = on_arm()
    compiler.compile(model, sample / "program", "--data", sample, "--host", "aarch64")
    run(*qemu, sample / "program", "--data", sample, "--output", sample / "actual")
    (expected,) = reference(onnx.load(model), FEEDS).values()
    assert relative_error(np.load(sample / "actual/output_0.npy"), expected) < LIMITS["fp32"]


@pytest.mark.nvcc
@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_it_builds_for_hopper_in_fp16(compiler, model, tmp_path):
    flags = ["--precision=fp16", "--dim=batch_size=8", "--dim=sequence_length=128"]
    flags += ["--dump-ir", tmp_path / "ir"]
    compiler.for_target("sm_90").compile(model, tmp_path / "program", *flags)
    info = json.loads(run(tmp_path / "program", "--verify", "--info", "--json").stdout)
    assert (info["verified"], info["target"], info["precision"]) == (True, "sm_90", "fp16")
    (kernels,) = (path.read_text() for path in (tmp_path / "ir").glob("*-kernels.txt"))
    assert kernels.count(" by attention_") + kernels.count("\nproduct_attention ") == 6
    assert " by contract_wgmma" in kernels
