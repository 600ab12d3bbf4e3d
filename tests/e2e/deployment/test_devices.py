"""What the CUDA executor and the compiler ask of the machine, against stand-ins for its tools."""

import shutil
from pathlib import Path

import pytest

from models.harness.commands import run
from models.harness.ingot import ROOT

pytestmark = pytest.mark.xdist_group("devices")
HERE = Path(__file__).parent
CAPTURE = ["a capture begins", "the capture ends"]


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """Runs executor_client.cpp, and gives the lines that it and the fake driver print."""
    if not (nvcc := shutil.which("nvcc")):
        pytest.skip("needs the CUDA Toolkit's headers")
    toolkit, folder = Path(nvcc).resolve().parents[1], tmp_path_factory.mktemp("devices")
    cxx = [shutil.which("g++") or "x86_64-conda-linux-gnu-g++", "-std=c++20", f"-I{ROOT}"]
    cxx += [f"-I{headers}" for headers in (toolkit / "include", *toolkit.glob("targets/*/include"))]
    driver = folder / "libcuda.so.1"
    run(*cxx, "-shared", "-fPIC", HERE / "fake_cuda.cpp", "-Wl,-soname,libcuda.so.1", "-o", driver)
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
