"""What the CUDA executor and the compiler ask of the machine, against stand-ins for its tools."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from models.harness.commands import run, save_model
from models.harness.deployment import Lookup, binary_request, json_request, serving
from models.harness.ingot import ROOT
from tests.support.load import load
from tests.support.shapes import STREAM, STREAM_FLAGS, assert_close, saved, stream_runs

pytestmark = pytest.mark.xdist_group("server")
HERE = Path(__file__).parent
CAPTURE = ["a capture begins", "the capture ends"]


@pytest.fixture(scope="module")
def fake_driver(tmp_path_factory):
    """The command that compiles against CUDA's headers, and the stand-in for two GPUs."""
    if not (nvcc := shutil.which("nvcc")):
        pytest.skip("needs the CUDA Toolkit's headers")
    toolkit, folder = Path(nvcc).resolve().parents[1], tmp_path_factory.mktemp("devices")
    cxx = [shutil.which("g++") or "x86_64-conda-linux-gnu-g++", "-std=c++20", f"-I{ROOT}"]
    cxx += [f"-I{headers}" for headers in (toolkit / "include", *toolkit.glob("targets/*/include"))]
    driver = folder / "libcuda.so.1"
    run(*cxx, "-shared", "-fPIC", HERE / "fake_cuda.cpp", "-Wl,-soname,libcuda.so.1", "-o", driver)
    return cxx, driver


@pytest.fixture(scope="module")
def client(fake_driver):
    """Runs executor_client.cpp, and gives the lines that it and the fake driver print."""
    cxx, driver = fake_driver
    folder = driver.parent
    (folder / "client.cpp").write_text(
        "".join(f'#include "runtime/{name}.cpp"\n' for name in ("host/text", "cuda/executor"))
        + f'#include "{HERE}/executor_client.cpp"\n'
    )
    run(*cxx, "-c", folder / "client.cpp", "-o", folder / "client.o")
    guards = ["-include", "runtime/guard/cuda_pages.cpp", ROOT / "runtime/guard/guards.cpp"]
    for name, more in {"plain": [], "guarded": guards}.items():
        run(*cxx, *more, folder / "client.o", driver, "-ldl", "-o", folder / name)

    def lines(name, **machine):
        return run(folder / name, LD_LIBRARY_PATH=str(folder), **machine).stdout.splitlines()

    return lines


@pytest.mark.nvcc
@pytest.mark.parametrize("name", ["plain", "guarded"])
def test_an_executor_touches_only_its_own_gpu(client, name):
    assert client(name, GPU="1") == ["a context starts on GPU 1", *CAPTURE]
    starts = [f"a context starts on GPU {number}" for number in (0, 1)]
    assert client(name, GPU="1", CALLER_ON_0="1") == [*starts, *CAPTURE]


@pytest.mark.nvcc
def test_a_failed_launch_is_an_error_and_ends_its_capture(client):
    *events, error = client("plain", GPU="1", REFUSE="1")
    assert events == ["a context starts on GPU 1", *CAPTURE]
    assert "a library failed with status 7" in error and "the_kernel" in error


@pytest.mark.nvcc
def test_guards_see_a_stray_write(client):
    assert "2 bytes before the start of buffer 0" in client("guarded", OVERRUN="1")[-1]


@pytest.mark.nvcc
@pytest.mark.parametrize(
    ("machine", "message"),
    [
        ({"GPU": "2"}, "there is no GPU 2"),
        ({"DRIVER_AHEAD": "-1000"}, "update the driver"),
        ({"GENERATION": "7"}, "the fake GPU is sm_70"),
    ],
)
def test_a_machine_that_cannot_run_the_program_is_told_so(client, machine, message):
    (said,) = client("plain", **machine)
    assert message in said


@pytest.fixture
def on_two_gpus(compiler, fake_driver, tmp_path, monkeypatch):
    """Builds a server whose kernels are the CPU's, and whose executor is CUDA's."""
    cxx, driver = fake_driver
    monkeypatch.setenv("LD_LIBRARY_PATH", str(driver.parent))
    monkeypatch.setenv("INGOT_SYNC", "1")

    def build(model, *flags):
        tree = tmp_path / "tree"
        compiler.compile(model, tmp_path / "for_cpu", "--server", "--emit", tree, *flags)
        run(*cxx, "-c", HERE / "fake_gpu_executor.cpp", "-o", tree / "objects/executor.o")
        run("make", "-C", tree, f"CXX={cxx[0]}", f"CXXFLAGS=-Wl,--no-as-needed,{driver},-ldl")
        return tree / "model"

    return build


def runs_on_each_gpu(server):
    return [server.metric("ingot_gpu_batches_total", f',gpu="{gpu}"') for gpu in (0, 1)]


@pytest.mark.nvcc
def test_a_server_shares_requests_among_its_gpus(on_two_gpus, tmp_path):
    program = on_two_gpus(Lookup().save(tmp_path), "--data", tmp_path)
    for choice, gpus in {"all": [0, 1], "1": [1]}.items():
        with serving(program, "--gpus", choice) as server:
            load(server, 8, 100)
            assert [gpu for gpu, runs in enumerate(runs_on_each_gpu(server)) if runs > 10] == gpus
            (group,) = server.get("/v2/models/lookup/config").json()["instance_group"]
            assert (group["kind"], group["gpus"]) == ("KIND_GPU", gpus)
    assert "no GPU 2" in run(program, "--serve", "0", "--gpus", "0,2", status=3).stderr
    for wrong in ("0,0", "0,", "-1", "both"):
        assert "0,2" in run(program, "--serve", "0", "--gpus", wrong, status=2).stderr
    assert "CPU" in run(tmp_path / "for_cpu", "--serve", "0", "--gpus", "all", status=2).stderr


@pytest.mark.nvcc
def test_large_requests_overlap_on_one_gpu(on_two_gpus, tmp_path):
    """Runs take far longer than the rest of a request, so their times add up to more than all."""
    products = " ".join(f"t{i + 1} = MatMul(t{i}, t0)" for i in range(12))
    text = f"g (float[512,512] t0) => (float[512,512] t12) {{ {products} }}"
    program = on_two_gpus(save_model(tmp_path / "power.onnx", text))

    def ask(number):
        x = np.eye(512, dtype=np.float32) * (number % 3 + 1)
        assert server.infer(*binary_request({"t0": x})).binary == (x**13).tobytes()

    with serving(program) as server, ThreadPoolExecutor(4) as pool:
        start = time.monotonic()
        list(pool.map(ask, range(8)))
        elapsed = time.monotonic() - start
        assert server.metric("ingot_gpu_batches_total", ',gpu="0"') == 8
        assert server.metric("ingot_run_seconds_total") > elapsed


@pytest.mark.nvcc
def test_a_sequence_stays_on_the_gpu_that_has_its_state(on_two_gpus, tmp_path):
    program = on_two_gpus(saved(STREAM, tmp_path / "stream.onnx"), *STREAM_FLAGS)
    sequences = {id: stream_runs([1, 3, 1], id) for id in range(1, 9)}

    def follow(id):
        for turn, (inputs, outputs) in enumerate(zip(*sequences[id], strict=True)):
            parameters = {"sequence_id": id, "sequence_start": turn == 0}
            (y,) = server.infer(json_request(inputs) | {"parameters": parameters}).json()["outputs"]
            assert_close({"y": np.float32(y["data"]).reshape(y["shape"])}, {"y": outputs["y"]})

    with serving(program, "--gpus", "all") as server, ThreadPoolExecutor(8) as pool:
        list(pool.map(follow, sequences))
        assert min(runs_on_each_gpu(server)) > 0


@pytest.mark.parametrize(
    ("release", "target", "needed"),
    [("11.8", "sm_80", "12.5"), ("12.4", "sm_90", "12.5"), ("12.6", "sm_120", "12.8")],
)
def test_an_old_nvcc_is_refused_before_the_build(compiler, tmp_path, release, target, needed):
    nvcc = tmp_path / "nvcc"
    nvcc.write_text(f"#!/bin/sh\necho 'Cuda compilation tools, release {release}, V{release}.1'\n")
    nvcc.chmod(0o755)
    command = [compiler.path, "compile", ROOT / "models/demo/model.onnx", "-o", tmp_path / "m"]
    said = run(*command, "--target", target, status=3, NVCC=str(nvcc)).stderr
    assert f"CUDA {release}, and {target} needs {needed} or later" in said
