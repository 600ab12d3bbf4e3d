"""--tune and --tuning."""

import csv
import os
import re
import shutil

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from models.harness.case import write
from models.harness.commands import run
from models.harness.ingot import ROOT, has_gpu
from tests.support.kernels import Program

HEADER = "ingot-tuning 1\ntarget sm_80 multiprocessors=108\n"
DRIVER = """extern "C" {
int cuInit(unsigned) { return 0; }
int cuDeviceGet(int*, int) { return 0; }
int cuDeviceGetName(char*, int, int) { return 0; }
int cuDeviceGetAttribute(int* value, int key, int) {
  *value = key == 75 ? 8 : key == 76 ? 0 : 4;  // sm_80, with four multiprocessors.
  return 0;
}
}"""


@pytest.fixture
def cli(compiler, tmp_path):
    """Compiles two products, for which x.npy and y.npy are a sample."""
    random = np.random.default_rng(0)
    x, v, w = (random.normal(0, 0.2, s).astype("f2") for s in [(48, 64), (64, 96), (96, 64)])
    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "y.npy", (np.maximum(x.astype("f4") @ v, 0) @ w).astype("f2"))
    steps = [("MatMul", "xv", "h"), ("Relu", "h", "r"), ("MatMul", "rw", "y")]
    graph = helper.make_graph(
        [helper.make_node(kind, list(inputs), [output]) for kind, inputs, output in steps],
        "g",
        *([helper.make_tensor_value_info(name, TensorProto.FLOAT16, x.shape)] for name in "xy"),
        [numpy_helper.from_array(v, "v"), numpy_helper.from_array(w, "w")],
    )
    model = tmp_path / "m.onnx"
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), model)
    return lambda *flags, **options: run(compiler.path, "compile", model, *flags, **options)


@pytest.fixture
def emulated_gpu(tmp_path):
    """The environment of a machine whose GPU is the host emulator."""
    folder = tmp_path / "machine"
    folder.mkdir()
    (folder / "driver.cpp").write_text(DRIVER)
    run("g++", "-shared", "-fPIC", folder / "driver.cpp", "-o", folder / "libcuda.so.1")
    rules = f"-f Makefile -f '{ROOT}/tests/emulator/tree.mk' TARGET=cpu"
    (folder / "make").write_text(
        "#!/bin/sh\n"
        f"cp -R '{ROOT}/runtime/cpu' \"$4/runtime\"\n"  # $4 is the tree, which lacks an executor.
        f"exec '{shutil.which('make')}' \"$@\" {rules}\n"
    )
    (folder / "make").chmod(0o755)
    return {
        "PATH": f"{folder}:{os.environ['PATH']}",
        "LD_LIBRARY_PATH": str(folder),
        "NVCC": "true",
        "INGOT_GPU_LOCK": str(folder / "lock"),
    }


def check_tuning(cli, folder, **machine):
    file, log, program = folder / "m.tuning", folder / "m.tsv", folder / "program"
    tune = ["--tune", "--tuning", file, "--tune-candidates", "2"]
    first = cli(*tune, "--tune-log", log, "--emit", folder / "tuned", "-o", program, **machine)
    assert "left out" not in first.stderr
    run(program, "--input", folder / "x.npy", "--expect", folder / "y.npy")
    rows = list(csv.DictReader(log.read_text().splitlines(), delimiter="\t"))
    assert sorted(row["rank"] for row in rows) == ["0", "0", "1", "1"]
    assert sum(float(row["us"]) for row in rows) > 0
    text = file.read_text()
    assert set(text.splitlines()[2:]) < {f"{row['problem']} -> {row['candidate']}" for row in rows}

    again = cli(*tune, "--emit", folder / "again", "--no-build", **machine)
    assert "tuning 0 problems; 2 already tuned" in again.stderr
    assert file.read_text() == text

    target = text.split()[3]
    cli("--target", target, "--tuning", file, "--emit", folder / "reused", "--no-build")
    for name in ("kernels_0.cu", "model.cpp", "weights.bin"):
        assert (folder / "reused" / name).read_bytes() == (folder / "tuned" / name).read_bytes()


def test_tuning_on_a_gpu(gpu, cli, tmp_path):
    check_tuning(cli, tmp_path)


@pytest.mark.kernels
def test_tuning_on_the_emulator(cli, emulated_gpu, tmp_path):
    check_tuning(cli, tmp_path, **emulated_gpu)


def test_tuning_a_range_on_a_gpu(gpu, cli, tmp_path):
    model = onnx.load(tmp_path / "m.onnx")
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.shape.dim[0].dim_param = "rows"
    onnx.save(model, tmp_path / "m.onnx")
    sizes = ["--dim", "rows=1..64", "--exact-shapes", "--rungs", "1"]
    tuned = cli(*sizes, "--tune", "--tune-candidates", "2", "-o", tmp_path / "program")
    assert "tuning 2 problems" in tuned.stderr and "left out" not in tuned.stderr
    run(tmp_path / "program", "--input", tmp_path / "x.npy", "--expect", tmp_path / "y.npy")


@pytest.mark.parametrize("target", ["auto", "sm_90"])
def test_tune_needs_the_gpu(cli, tmp_path, target):
    if has_gpu():
        pytest.skip("needs a machine without a GPU")
    result = cli("--tune", "--target", target, "-o", tmp_path / "program", status=3)
    assert "--tune needs" in result.stderr


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (HEADER + "\nproduct contract_mma\n", [], "line 4"),
        ("ingot-tuning 2\n", [], "line 1: version 2 is newer"),
        (HEADER.replace("sm_80", "sm_90"), [], "--target sm_90"),
        (None, [], "m.tuning"),
        (HEADER, ["--tune-log", "log"], "requires --tune"),
        (HEADER, ["--tune", "--tune-candidates", "0"], "--tune-candidates"),
    ],
)
def test_mistakes_are_named(cli, tmp_path, text, flags, message):
    file, tree = tmp_path / "m.tuning", tmp_path / "tree"
    if text:
        file.write_text(text)
    common = ["--target", "sm_80", "--tuning", file, "--emit", tree, "--no-build"]
    assert message in cli(*common, *flags, status=2).stderr
    assert not tree.exists()


@pytest.fixture
def fit_costs(compiler):
    tool = compiler.path.with_name("fit_costs")
    if not tool.exists():
        pytest.skip("needs the tool fit_costs, which ./dev test builds")
    return tool


def test_the_costs_are_fitted_to_a_log(cli, fit_costs, tmp_path):
    """These times favour wide tiles, as they would on a GPU whose stores cost nothing."""
    emit = ["--emit", tmp_path / "tree", "--no-build", "--dump-ir", tmp_path / "ir"]
    cli("--target", "sm_90", *emit)
    listed = next((tmp_path / "ir").glob("*kernels*")).read_text()
    rows = [
        f"{problem}\t{candidate}\t0\t1\t{2 + 8 / int(width)}\t1\t0\n"
        for problem, candidate, width in re.findall(
            r"(product .*) -> (contract_wgmma .*tile_n=(\d+).*)", listed
        )
    ]
    (tmp_path / "log.tsv").write_text("".join(rows))
    printed = run(fit_costs, tmp_path / "log.tsv").stdout
    before, after = map(float, re.search(r"2 problems; error (\S+)% -> (\S+)%", printed).groups())
    assert after < before / 2
    assert float(re.search(r"wide_store_rate +28 -> (\S+)", printed)[1]) > 28
    assert "cannot read" in run(fit_costs, tmp_path / "absent.tsv", status=2).stderr


def test_the_costs_of_packed_weights_are_fitted_too(fit_costs, tmp_path):
    """By these times, sharing k among blocks costs far more than the model thinks."""
    problem = "product float16 batch=1 m=16 n=3072x1 k=2048 a=matrix reads=0 work=0 bits=4/32"
    tile = "contract_unpacking_wgmma tile_m=16 warps=4 slabs=1 stages=5"
    rows = [f"{problem}\t{tile} split_k={k}\t0\t1\t{8 + k}\t1\t0\n" for k in (1, 2, 4)]
    (tmp_path / "log.tsv").write_text("".join(rows))
    printed = run(fit_costs, tmp_path / "log.tsv").stdout
    before, after = map(float, re.search(r"1 problems; error (\S+)% -> (\S+)%", printed).groups())
    assert after < before / 2
    old, new = map(float, re.search(r"exchange +(\S+) -> (\S+)", printed).groups())
    assert new > old


def test_a_choice_holds_for_a_problem_that_has_gained_candidates(compiler, tmp_path):
    write(Program("convs", "fp16").cases("^three_by_three$"), tmp_path)

    def kernels(*flags):
        flags += ("--dump-ir", tmp_path / "ir")
        compiler.for_target("sm_90").emit(tmp_path / "model.onnx", tmp_path / "tree", *flags)
        return next((tmp_path / "ir").glob("*kernels*")).read_text()

    offered = re.findall(r"(product .*) with line=.* -> (.*blocks=0)\n", kernels())
    problem, choice = offered[-1]
    file = tmp_path / "old.tuning"
    file.write_text(f"ingot-tuning 1\ntarget sm_90 multiprocessors=132\n{problem} -> {choice}\n")
    assert f" by {choice}\n" in kernels("--tuning", file)
