"""Files of released versions, which every later one must read whole. Never rewrite them."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from models.harness.commands import run
from models.harness.compare import Tolerance
from models.harness.sketch import Sketch

SAMPLES = Path(__file__).parent / "released"


def test_tuning_file_1(compiler, tmp_path):
    """From --tune on an emulated sm_80, for a product, a convolution and an attention."""
    tuning = SAMPLES / "tuning_1.txt"
    command = [compiler.path, "compile", SAMPLES / "tuning_1.onnx", "--target", "sm_80"]
    command += ["--tuning", tuning, "--emit", tmp_path / "tree", "--no-build"]
    assert "note:" not in run(*command, "--dump-ir", tmp_path / "ir").stderr
    (kernels,) = (tmp_path / "ir").glob("*-kernels.txt")
    choices = tuning.read_text().splitlines()[2:]
    assert len(choices) == 7
    for choice in choices:
        assert choice.replace(" -> ", " by ") in kernels.read_text()


@pytest.mark.parametrize("sizes", ["1..300,5", "1..200,5", "5,64"])
def test_tuning_file_1_outlives_its_rungs(compiler, tmp_path, sizes):
    """Each problem's second candidate for 1..300,5. Lines whose problem has gone do no harm."""
    tuning = SAMPLES / "tuning_1_sizes.txt"
    command = [compiler.path, "compile", SAMPLES / "tuning_1_sizes.onnx", "--target", "sm_80"]
    command += ["--dim", f"batch={sizes}", "--tuning", tuning, "--emit", tmp_path / "tree"]
    run(*command, "--no-build", "--dump-ir", tmp_path / "ir")
    kernels = "".join(file.read_text() for file in (tmp_path / "ir").glob("*-kernels.txt"))
    (choice,) = [line for line in tuning.read_text().splitlines() if " m=35 n=48" in line]
    assert choice.replace(" -> ", " by ") in kernels


def test_calibration_1(ingot, tmp_path):
    """The range gives steps of 1/8, the smoothing halves the input, and the bias is 3."""
    s = Sketch("calibrated")
    x = s.input("x", np.arange(64, dtype=np.float32)[None] / 4 + 0.05)
    for name in "layer", "other":
        s.result(name, "MatMul", x, s.const(np.eye(64) * (1 if name == "layer" else 2)))
    onnx.save(s.finish(Tolerance(0, 0)).model, tmp_path / "m.onnx")
    flags = ["--quantize=int8", "--calibration", SAMPLES / "calibration_1.txt"]
    ingot.compile(tmp_path / "m.onnx", tmp_path / "program", *flags)
    np.save(tmp_path / "x.npy", s.feeds[x])
    ingot.run(tmp_path / "program", "--input", tmp_path / "x.npy", "--output", tmp_path / "out.npz")
    results = np.load(tmp_path / "out.npz")
    np.testing.assert_allclose(results["layer"][0], np.arange(64) / 4 + 3, 1e-6)
    np.testing.assert_allclose(results["other"], 2 * s.feeds[x], 1e-6)


def test_saved_state_1(ingot, tmp_path):
    """After a run on [[1, 2], [3, 4]]. `last` has a shape for each n; `coarse` is bfloat16."""
    states = [f"--state={name}={name}_next" for name in ("total", "runs", "last", "coarse")]
    ingot.compile(SAMPLES / "state_1.onnx", tmp_path / "program", "--dim", "n=1,2", *states)
    np.save(tmp_path / "x.npy", np.ones((2, 2), np.float32))
    files = ["--input", tmp_path / "x.npy", "--output", tmp_path / "out.npz"]
    ingot.run(tmp_path / "program", "--load-state", SAMPLES / "state_1.npz", *files)
    assert {name: value.tolist() for name, value in np.load(tmp_path / "out.npz").items()} == {
        "total_next": [6, 8],
        "runs_next": [2 * (2**60 + 1)],
        "last_next": [[-1, -1], [-1, -1]],
        "coarse_next": [6, 8],
        "y": [[3, 4], [1, 2]],
    }
