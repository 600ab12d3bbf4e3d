"""The compiled program's command line."""

import json
import shutil

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from models.harness.commands import run, save_model

X_NAME = "in/x:0=é"
GRAPH = """g (float[2,3] x, int64[2] ids, int64[1] size) => (float[2,3] y, float[6] flat) {
  table = Constant<value = float[4,3] {0,1,2,3,4,5,6,7,8,9,10,11}>()
  [lookup] rows = Gather(table, ids)
  y = Add(x, rows)
  flat = Reshape(y, size)
}"""
X = np.arange(6, dtype=np.float32).reshape(2, 3) / 4
IDS = np.array([3, 1])
Y = X + np.arange(12, dtype=np.float32).reshape(4, 3)[IDS]


def write_sample(folder, x=X, ids=IDS, size=6, y=Y):
    folder.mkdir(exist_ok=True)
    for number, value in enumerate([x, ids, [size]]):
        np.save(folder / f"input_{number}.npy", value)
    np.save(folder / "output_0.npy", y)
    onnx.save_tensor(numpy_helper.from_array(Y.ravel()), folder / "output_1.pb")
    return folder


@pytest.fixture(scope="module")
def program(ingot, tmp_path_factory):
    folder = tmp_path_factory.mktemp("program")
    model = onnx.load(save_model(folder / "model.onnx", GRAPH))
    model.graph.input[0].name = model.graph.node[2].input[0] = X_NAME
    onnx.save(model, folder / "model.onnx")
    ingot.compile(folder / "model.onnx", folder / "a program", "--data", write_sample(folder))
    return folder / "a program"


@pytest.fixture
def sample(tmp_path):
    return write_sample(tmp_path / "an échantillon")


def test_outputs_go_to_a_folder_an_archive_or_a_summary(program, sample, tmp_path):
    run(program, "--data", sample, "--output", tmp_path / "new/out")
    np.testing.assert_array_equal(np.load(tmp_path / "new/out/output_1.npy"), Y.ravel())
    run(program, "--data", sample, "--output", tmp_path / "out.npz")
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["y"], Y)
    assert "max 11.5 at [0, 2]" in run(program, "--data", sample).stdout


def test_inputs_come_by_name(program, sample, tmp_path):
    np.savez_compressed(tmp_path / "in.npz", **{X_NAME: X, "ids": IDS})
    run(program, "--input", tmp_path / "in.npz", "--expect", sample)
    X.tofile(tmp_path / "x.bin")
    inputs = ["--input", f"{X_NAME}={tmp_path}/x.bin", f"--input=ids={sample}/input_1.npy"]
    run(program, *inputs, "--expect", sample)


def test_other_widths_are_converted_with_a_notice(program, sample):
    write_sample(sample, X.astype(np.float64), IDS.astype(np.int32))
    notices = run(program, "--data", sample, "--expect", sample).stderr
    assert "from float64 to float32" in notices
    assert "from int32 to int64" in notices


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": X.T}, "must be float32 2x3, but"),
        ({"x": X.astype(np.uint8)}, "holds uint8 2x3"),
        ({"ids": np.array([0, 2**63], np.uint64)}, "does not fit in int64"),
        ({"ids": [0, 4]}, "'lookup' met an index that is out of range"),
        ({"size": -1}, "frozen"),
    ],
)
def test_a_wrong_input_is_refused_and_changes_no_file(program, sample, tmp_path, change, message):
    (tmp_path / "out.npz").write_text("earlier")
    write_sample(sample, **change)
    result = run(program, "--data", sample, "--output", tmp_path / "out.npz", status=2)
    assert message in result.stderr
    assert (tmp_path / "out.npz").read_text() == "earlier"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "(float32 2x3) is missing"),
        (["--input", "z=z.npy"], "no input 'z'"),
        (["--input", "ids=absent.npy"], "cannot read absent.npy"),
        (["--rtol", "much"], "--rtol needs a number"),
        (["--data"], "--data needs a value"),
        (["--fast"], "unknown option"),
    ],
)
def test_a_wrong_argument_is_explained(program, arguments, message):
    assert message in run(program, *arguments, status=2).stderr


def test_a_difference_gives_status_1(program, sample):
    write_sample(sample, y=Y + np.float32([0, 0, 0.5]))
    checking = [program, "--data", sample, "--expect", sample]
    first, second = json.loads(run(*checking, "--json", status=1).stdout)["comparisons"]
    assert (first["out_of_tolerance"], first["max_abs_error"], second["passed"]) == (2, 0.5, True)
    run(*checking, "--atol", "0.5")


def test_timing_needs_no_inputs(program):
    result = run(program, "--bench", "--profile", "--repeat", "3", "--json")
    report = json.loads(result.stdout)
    assert min(report["median_us"], report["p99_us"], report["end_to_end_us"]) > 0
    assert report["kernels"] == len(report["profile"])
    assert any("lookup" in step["nodes"] for step in report["profile"])
    assert report["repeatable"]
    assert "out of range" not in result.stderr


def test_info_describes_the_interface(program, ingot):
    info = json.loads(run(program, "--info", "--json").stdout)
    assert info["inputs"][0] == {"name": X_NAME, "dtype": "float32", "shape": [2, 3]}
    assert info["inputs"][2]["frozen"]
    assert info["compiler"] in run(ingot.path, "--version").stdout


def test_a_truncated_executable_says_so(program, tmp_path):
    with shutil.copy(program, tmp_path / "short").open("r+b") as file:
        file.truncate(program.stat().st_size - 30)
    for option in ("--bench", "--verify"):
        assert "truncated" in run(tmp_path / "short", option, status=2).stderr


def test_verify_finds_a_flipped_bit_anywhere_in_the_weights(program, sample, tmp_path):
    assert json.loads(run(program, "--verify", "--json").stdout) == {"verified": True}
    assert "ok" in run(program, "--verify", "--data", sample, "--expect", sample).stdout
    weight_bytes = json.loads(run(program, "--info", "--json").stdout)["weight_bytes"]
    trailer_bytes, damaged = 32, shutil.copy(program, tmp_path / "damaged")
    for distance in range(weight_bytes + trailer_bytes, 0, -7):
        data = bytearray(program.read_bytes())
        data[-distance] ^= 1 << distance % 8
        damaged.write_bytes(data)
        assert "Copy it again" in run(damaged, "--verify", "--bench", status=2).stderr


def test_a_full_disk_keeps_the_earlier_output(program, sample, tmp_path):
    (tmp_path / "out.npz").write_text("earlier")
    limited = ["sh", "-c", 'ulimit -f 0; exec "$@"', "sh", program]
    run(*limited, "--data", sample, "--output", tmp_path / "out.npz", status=3)
    assert (tmp_path / "out.npz").read_text() == "earlier"
    assert not list(tmp_path.glob(".*"))
