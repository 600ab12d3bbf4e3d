"""`--lib`, and the examples that use it."""

import ctypes
import shutil
import subprocess
import sys

import numpy as np
import pytest

from examples.python.ingot_model import Model
from models.harness.commands import run
from models.harness.deployment import Lookup, inputs_for, packed
from models.harness.ingot import ROOT, has_gpu

pytestmark = pytest.mark.xdist_group("library")
DEMO = ROOT / "models/demo"
CC = shutil.which("gcc") or "x86_64-conda-linux-gnu-gcc"


@pytest.fixture(scope="module")
def folder(compiler, tmp_path_factory):
    """Two libraries, whose generated code has all the same symbols."""
    folder = tmp_path_factory.mktemp("libraries")
    Lookup(1).compile(compiler, folder / "second-v2", "--lib")
    Lookup(0).compile(compiler, folder / "first", "--lib")
    return folder


@pytest.mark.parametrize("kind", ["a", "so"])
def test_two_models_share_a_process_and_runs_allocate_nothing(folder, tmp_path, kind):
    libraries = [folder / f"lib{name}.{kind}" for name in ("first", "second-v2")]
    source = ROOT / "tests/e2e/deployment/library_client.c"
    flags = ["-Wall", "-Werror", "-pthread", "-lstdc++", "-lm", f"-Wl,-rpath,{folder}"]
    run(CC, source, f"-I{folder}", *libraries, *flags, "-o", tmp_path / "client")
    inputs = inputs_for(3)
    answers = {str(version): Lookup(version).outputs(inputs)["y"] + 0 for version in (0, 1)}
    subprocess.run(tmp_path / "client", input=packed(inputs | answers), check=True, timeout=60)


def test_only_the_interface_is_exported(folder):
    nm = run(CC, "-print-prog-name=nm").stdout.strip()
    for options in (["-D", folder / "libfirst.so"], ["-g", folder / "libfirst.a"]):
        lines = run(nm, "--defined-only", *options).stdout.splitlines()
        names = [line.split()[2] for line in lines if len(line.split()) == 3]
        assert len(names) == 19 and all(name.startswith("first_") for name in names), names


def test_the_program_beside_the_library_works_and_has_no_server(folder):
    run(folder / "first", "--data", folder)
    assert "--server" in run(folder / "first", "--serve", "0", status=2).stderr


@pytest.mark.parametrize(
    ("damage", "create_status", "message"),
    [
        (lambda data, at: data, 0, ""),
        (lambda data, at: data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :], 0, "damaged"),
        (lambda data, at: data[:at], 2, "truncated"),
    ],
    ids=["whole", "flipped", "truncated"],
)
def test_a_library_checks_its_weights(folder, tmp_path, damage, create_status, message):
    data = (folder / "libfirst.so").read_bytes()
    (tmp_path / "copy.so").write_bytes(damage(data, data.rindex(b"INGOTWTS") - 10_000))
    library, context = ctypes.CDLL(tmp_path / "copy.so"), ctypes.c_void_p()
    library.first_last_error.restype = ctypes.c_char_p
    assert library.first_verify() == (2 if message else 0)
    assert message in library.first_last_error().decode()
    assert library.first_create(None, ctypes.byref(context)) == create_status
    library.first_destroy(context)


def test_python_through_ctypes(folder):
    inputs = inputs_for(4)
    with Model(folder / "libsecond-v2.so") as model:
        assert [tensor.name for tensor in model.inputs] == [b"x", b"ids", b"tag"]
        expected = Lookup(1).outputs(inputs).values()
        for actual, wanted in zip(model.run(*inputs.values()), expected, strict=True):
            np.testing.assert_array_equal(actual, wanted, strict=True)
        with pytest.raises(RuntimeError, match="out of range"):
            model.run(inputs["x"], inputs["ids"] + 64, inputs["tag"])


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs cmake")
def test_the_examples_classify_the_demos_digit(compiler, tmp_path):
    settings = [f"-DIngot_DIR={ROOT}/cmake", f"-DINGOT_EXECUTABLE={compiler.path}"]
    settings += [f"-DMODEL={DEMO}/model.onnx", f"-DCMAKE_C_COMPILER={CC}"]
    run("cmake", "-S", ROOT / "examples/cmake", "-B", tmp_path, *settings)
    run("cmake", "--build", tmp_path)
    image = DEMO / "sample/input_0.npy"
    digit = np.load(DEMO / "sample/output_0.npy").argmax()
    said = subprocess.check_output(tmp_path / "classify", input=np.load(image).tobytes())
    assert said.decode() == f"the digit is {digit}\n"
    script, library = ROOT / "examples/python/ingot_model.py", "ingot/digits/libdigits.so"
    assert f"largest at {digit}" in run(sys.executable, script, tmp_path / library, image).stdout


@pytest.mark.parametrize("name", ["a b", "$(x)", "7up"])
def test_a_name_that_c_cannot_spell_is_refused(compiler, tmp_path, name):
    command = [compiler.path, "compile", DEMO / "model.onnx", "--lib", "-o", tmp_path / name]
    assert "-o" in run(*command, status=2).stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.nvcc
@pytest.mark.skipif(not shutil.which("nvcc") or has_gpu(), reason="needs nvcc and no GPU")
def test_a_gpu_library_without_a_gpu_returns_a_status(compiler, tmp_path):
    Lookup().compile(compiler.for_target("sm_90"), tmp_path / "gpu", "--lib", "--precision", "fp16")
    with pytest.raises(RuntimeError, match="needs an sm_90 GPU"):
        Model(tmp_path / "libgpu.so")
    assert "libcu" not in run("ldd", tmp_path / "libgpu.so").stdout
