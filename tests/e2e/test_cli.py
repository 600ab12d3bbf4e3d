"""The compiler's commands."""

import json
import os
import shutil
import signal
import subprocess
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from models.harness.commands import run, save_model
from models.harness.ingot import has_gpu

SUM = "g (float[n,2] a, float[n,2] b) => (float[n,2] y) { y = Add(a, b) }"
FIXED = ["--dim", "n=3", "--target", "cpu"]
VALUES = np.random.default_rng(0).integers(0, 100, (20, 30, 40))


@pytest.fixture
def cli(compiler):
    return lambda *arguments, **options: run(compiler.path, *arguments, **options)


@pytest.fixture
def model(tmp_path):
    return save_model(tmp_path / "a $(sum).onnx", SUM)


def test_inspect_needs_no_toolchain_and_lists_all_that_is_unsupported(cli, model, tmp_path):
    assert "--dim n=" in cli("inspect", model, PATH="").stdout
    report = json.loads(cli("inspect", model, "--shape", "a:5x2,b:5x2", "--json").stdout)
    assert (report["ready"], report["outputs"][0]["shape"]) == (True, [5, 2])
    graph = "g (float[1] x) => (float[1] y) { t = custom.One(x)\n y = custom.Two(t) }"
    report = json.loads(cli("inspect", save_model(tmp_path / "m.onnx", graph), "--json").stdout)
    assert report["unsupported"] == ["custom.One", "custom.Two"]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 2, "--dim n="),
        (["--target", "tpu"], 2, "sm_90"),
        (["--precision", "fp4"], 2, "bf16"),
        (["--shape", "3x2"], 2, "NAME="),
        (["--data", "absent"], 2, "absent"),
        (["--no-build"], 2, "--emit"),
        (["--dim", "n=3", "--target", "sm_90"], 3, "NVCC"),
    ],
)
def test_a_failure_keeps_the_earlier_program(cli, model, tmp_path, arguments, status, message):
    (tmp_path / "out").write_text("earlier")
    result = cli("compile", model, "-o", tmp_path / "out", *arguments, status=status, NVCC="absent")
    assert message in result.stderr
    assert (tmp_path / "out").read_text() == "earlier"


def test_nothing_of_the_users_is_overwritten(cli, model, tmp_path):
    assert "overwrite" in cli("compile", model, *FIXED, "-o", model, status=2).stderr
    reporting = ["compile", model, *FIXED, "-o", tmp_path / "out", "--report"]
    for taken in (model, tmp_path / "out"):
        assert "overwrite" in cli(*reporting, taken, status=2).stderr
    (tmp_path / "library").mkdir()
    assert (
        "overwrite" in cli("compile", model, *FIXED, "--lib", "--emit", tmp_path, status=2).stderr
    )
    (tmp_path / "Makefile").write_text("mine")
    assert "overwrite" in cli("compile", model, *FIXED, "--emit", tmp_path, status=2).stderr
    assert (tmp_path / "Makefile").read_text() == "mine"


def test_ctrl_c_leaves_nothing_behind(compiler, model, tmp_path):
    (tmp_path / "out").write_text("earlier")
    (tmp_path / "scratch").mkdir()
    with subprocess.Popen(
        [compiler.path, "compile", model, *FIXED, "-o", tmp_path / "out"],
        stderr=subprocess.PIPE,
        env={**os.environ, "TMPDIR": tmp_path / "scratch", "XDG_CACHE_HOME": tmp_path / "cache"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert any(b"building" in line for line in process.stderr)
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.3)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == -signal.SIGINT
    assert (tmp_path / "out").read_text() == "earlier"
    assert not list((tmp_path / "scratch").iterdir())


def test_a_full_disk_keeps_the_earlier_program_and_library(compiler, model, tmp_path):
    for name in ("out", "libout.so"):
        (tmp_path / name).write_text("earlier")
    limited = ["sh", "-c", 'ulimit -f 4; exec "$@"', "sh", compiler.path]
    result = run(*limited, "compile", model, *FIXED, "--lib", "-o", tmp_path / "out", status=3)
    assert "cannot write" in result.stderr
    assert {(tmp_path / name).read_text() for name in ("out", "libout.so")} == {"earlier"}
    assert not list(tmp_path.glob(".*"))


def test_a_program_that_lacks_memory_says_how_much_it_needs(cli, tmp_path):
    graph = "g (float[30000,1] a, float[30000] b) => (float[30000,30000] y) { y = Add(a, b) }"
    cli("compile", save_model(tmp_path / "m.onnx", graph), "--target", "cpu", "-o", tmp_path / "m")
    limited = ["sh", "-c", 'ulimit -v 2000000; exec "$@"', "sh", tmp_path / "m"]
    assert "needs 3.60 GB" in run(*limited, "--bench", status=3, INGOT_THREADS="2").stderr


def test_builds_are_identical_with_or_without_the_cache_and_a_tree(cli, model, tmp_path):
    cache = {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    result = cli("compile", model, *FIXED, "-o", tmp_path / "cold", "--json", **cache)
    assert json.loads(result.stdout)["file_bytes"] == (tmp_path / "cold").stat().st_size
    assert len(list(tmp_path.glob("cache/ingot/objects/*-host.o"))) == 1
    emitting = ["--emit", tmp_path / "a tree", "--dump-ir", tmp_path / "ir"]
    cli("compile", model, *FIXED, "-o", tmp_path / "warm", *emitting, **cache)
    assert (tmp_path / "cold").read_bytes() == (tmp_path / "warm").read_bytes()
    assert len(list((tmp_path / "ir").iterdir())) > 1


def test_const_leaves_the_other_inputs_their_file_numbers(cli, model, tmp_path):
    np.save(tmp_path / "input_1.npy", np.ones((3, 2), np.float32))
    np.save(tmp_path / "output_0.npy", np.full((3, 2), 3.5, np.float32))
    cli("compile", model, *FIXED, "--const", "a=2.5", "-o", tmp_path / "out")
    run(tmp_path / "out", "--data", tmp_path, "--expect", tmp_path)


@pytest.mark.nvcc
@pytest.mark.skipif(not shutil.which("nvcc") or has_gpu(), reason="needs nvcc and no GPU")
def test_a_gpu_program_says_that_it_needs_a_gpu(cli, model, tmp_path):
    cli("compile", model, "--dim", "n=3", "--target", "h100", "-o", tmp_path / "out")
    assert "sm_90" in run(tmp_path / "out", "--bench", status=3).stderr


def save_npy(path, array, version=None):
    with path.with_suffix(".npy").open("wb") as file:
        np.lib.format.write_array(file, array, version)


def save_typed_proto(path, dtype):
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    tensor = helper.make_tensor("t", element, VALUES.shape, VALUES.astype(dtype).ravel())
    onnx.save_tensor(tensor, path.with_suffix(".pb"))


WRITERS = {
    "version 2": lambda path: save_npy(path, VALUES, (2, 0)),
    "version 3": lambda path: save_npy(path, VALUES, (3, 0)),
    "fortran": lambda path: save_npy(path, np.asfortranarray(VALUES)),
    "big-endian": lambda path: save_npy(path, VALUES.astype(">f4")),
    "stored": lambda path: np.savez(path, VALUES),
    "deflated": lambda path: np.savez_compressed(path, VALUES),
    "raw proto": lambda path: onnx.save_tensor(
        numpy_helper.from_array(VALUES), path.with_suffix(".pb")
    ),
    **{
        f"{dtype} proto": lambda path, dtype=dtype: save_typed_proto(path, dtype)
        for dtype in ["float16", "float32", "float64", "int8", "int64", "uint32"]
    },
}


@pytest.mark.parametrize("form", WRITERS)
def test_diff_reads_files_as_people_save_them(cli, tmp_path, form):
    np.save(tmp_path / "plain.npy", VALUES)
    WRITERS[form](tmp_path / "other")
    (other,) = tmp_path.glob("other.*")
    assert "24000 values, all equal" in cli("diff", tmp_path / "plain.npy", other).stdout
    other.write_bytes(other.read_bytes()[:-100])
    assert other.name in cli("diff", tmp_path / "plain.npy", other, status=2).stderr


def test_diff_reports_each_kind_of_difference(cli, tmp_path):
    name = '<a href="&">'
    np.savez(tmp_path / "a.npz", same=[1.0], nan=[1.0], shape=[1.0], gone=[1.0], **{name: [1.0, 2]})
    np.savez(tmp_path / "b.npz", same=[1.0], nan=[np.nan], shape=[[1.0]], **{name: [1.0, 3]})
    reports = ["--json", "--junit", tmp_path / "junit.xml"]
    result = cli("diff", tmp_path / "a.npz", tmp_path / "b.npz", *reports, status=1)
    by_name = {entry["name"]: entry for entry in json.loads(result.stdout)["comparisons"]}
    assert [key for key, entry in by_name.items() if entry["passed"]] == ["same"]
    assert (by_name[name]["max_rel_error"], by_name[name]["max_abs_error_at"]) == (0.5, "[1]")
    failures = ElementTree.parse(tmp_path / "junit.xml").findall(".//testcase[failure]")
    assert {case.get("name") for case in failures} == {"nan", "shape", "gone", name}


def test_check_compares_with_the_interpreter_or_stored_outputs(cli, model, tmp_path):
    assert "ok   y" in cli("check", model, *FIXED).stdout
    for name in ["input_0", "input_1", "output_0"]:
        np.save(tmp_path / name, np.ones((3, 2), np.float32))
    result = cli("check", model, "--target", "cpu", "--data", tmp_path, status=1)
    assert "expected 1, got 2" in result.stdout
    assert "agrees with Ingot's reference interpreter" in result.stdout


def test_check_names_the_node_that_makes_nan(cli, tmp_path):
    nodes = "[negate] a = Neg(x)\n [root] b = Sqrt(a)\n [grow] y = Exp(b)"
    model = save_model(tmp_path / "m.onnx", f"g (float[64] x) => (float[64] y) {{ {nodes} }}")
    result = cli("check", model, "--target", "cpu", "--json", status=1)
    assert json.loads(result.stdout)["first_wrong_node"] == "root"


def test_check_names_the_node_that_overflows_float16(cli, tmp_path):
    nodes = "[turn] t = Transpose(x)\n [gram] g = MatMul(x, t)\n [again] y = MatMul(g, x)"
    model = save_model(tmp_path / "m.onnx", f"g (float[16,16] x) => (float[16,16] y) {{ {nodes} }}")
    np.save(tmp_path / "input_0.npy", np.full((16, 16), 100, np.float32))
    options = ["--target", "cpu", "--precision", "fp16", "--data", tmp_path]
    assert "'gram' reaches 1.6e+05" in cli("check", model, *options, status=1).stdout
