"""`ingot.compile` and `ingot.load`, and the tensors that a program takes."""

import os
import shutil
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import pytest

import ingot
from ingot.dlpack import read_capsule
from models.harness.commands import run
from models.harness.deployment import Lookup, inputs_for
from models.harness.ingot import ROOT
from tests.support.foreign import Foreign
from tests.support.shapes import assert_close, model_of, normal, reference, saved

pytestmark = pytest.mark.xdist_group("python programs")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("programs")


@pytest.fixture(scope="module")
def program(folder):
    options = {"consts": {"size": np.array([4096])}, "target": "cpu", "threads": 1}
    return ingot.compile(Lookup().save(folder), folder / "lookup", **options)


def assert_right(outputs, inputs, version=0):
    for actual, wanted in zip(outputs, Lookup(version).outputs(inputs).values(), strict=True):
        np.testing.assert_array_equal(actual, wanted, strict=True)


def test_a_program_runs_by_name_or_in_order_and_is_saved(program, folder):
    inputs = inputs_for(1)
    assert program.get_inputs()[0] == ingot.NodeArg("x", "tensor(float)", [64, 64])
    assert_right(program.run(None, inputs), inputs)
    assert_right(program(inputs["x"], tag=inputs["tag"], ids=inputs["ids"]), inputs)
    assert [each.tolist() for each in program.run(["odd", "next"], inputs)] == [[True], [2**60 + 2]]
    assert "lookup" in run(folder / "lookup", "--verify", "--info").stdout


def test_the_cache_goes_by_content(program, folder, tmp_path, builds):
    copy = shutil.copy(folder / "lookup.onnx", tmp_path)
    np.save(tmp_path / "size.npy", [4096])
    again = ingot.compile(copy, target="cpu", consts={"size": tmp_path / "size.npy"})
    assert not builds
    assert_right(again.run(None, inputs_for(2)), inputs_for(2))
    np.save(tmp_path / "size.npy", [4095])
    with pytest.raises(ingot.ModelError, match="4095"):
        ingot.compile(copy, target="cpu", consts={"size": tmp_path / "size.npy"})


def test_changed_external_data_and_a_damaged_entry_are_compiled_again(tmp_path, builds):
    x = normal(0, 2, 64)
    for seed in (1, 2):
        model = model_of(
            "g (float[2,64] x) => (float[2,64] y) { y = MatMul(x, w) }", w=normal(seed, 64, 64)
        )
        expected = reference(model, {"x": x})
        (tmp_path / "w").unlink(missing_ok=True)
        onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="w")
        assert_close({"y": ingot.compile(tmp_path / "m.onnx", target="cpu")(x)}, expected)
    with pytest.raises(ingot.ModelError, match="would overwrite"):
        ingot.compile(tmp_path / "m.onnx", tmp_path / "w", target="cpu")
    library = max(ingot.cache.root().glob("*/*/libmodel.so"), key=os.path.getmtime)
    data = bytearray(library.read_bytes())
    data[data.rindex(b"INGOTWTS") - 100] ^= 1
    library.unlink()
    library.write_bytes(data)
    assert_close({"y": ingot.compile(tmp_path / "m.onnx", target="cpu")(x)}, expected)
    assert len(builds) == 3


def test_load_takes_any_name_and_never_a_stale_library(compiler, tmp_path):
    inputs, loaded = inputs_for(3), []
    for version in (0, 1):
        Lookup(version).compile(compiler, tmp_path / "net", "--lib")
        shutil.copyfile(tmp_path / "libnet.so", tmp_path / "another name")  # In place.
        loaded.append(ingot.load(tmp_path / "another name"))
    for version, each in enumerate(loaded):
        assert_right(each.run(None, inputs), inputs, version)
    (tmp_path / "short").write_bytes((tmp_path / "libnet.so").read_bytes()[:20000])
    for name, message in [("short", "truncated"), ("net", "not a shared"), ("none", "No such")]:
        with pytest.raises(ingot.ModelError, match=message):
            ingot.load(tmp_path / name)


@pytest.mark.parametrize(
    "form",
    [np.asfortranarray, lambda x: x.astype(x.dtype.newbyteorder()), np.ndarray.tolist, Foreign],
    ids=["fortran", "big-endian", "list", "DLPack"],
)
def test_tensors_in_other_forms(program, form):
    inputs = inputs_for(4)
    assert_right(program.run(None, {name: form(value) for name, value in inputs.items()}), inputs)


def test_a_capsule_gives_its_tensors_place():
    array = np.zeros((5, 1, 3), np.float16)[2:]
    assert read_capsule(array.__dlpack__()) == (array.ctypes.data, "float16", (3, 1, 3))
    with pytest.raises(ingot.InputError, match="dense"):
        read_capsule(array.T.__dlpack__())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.zeros((64, 64))}, "'x' must be float32, not float64"),
        ({"x": np.zeros((64, 63), np.float32)}, "64x63"),
        ({"x": "text"}, "'x' is not a tensor"),
        ({"tag": [1.5]}, "do not fit in int64"),
        ({"ids": np.full(64, 64)}, "'lookup' met an index that is out of range"),
        ({"other": 1}, "no input 'other'"),
    ],
)
def test_a_wrong_input_is_explained(program, change, message):
    with pytest.raises(ingot.InputError, match=message):
        program.run(None, inputs_for(0) | change)
    assert_right(program.run(None, inputs_for(0)), inputs_for(0))


def test_failures_have_types_and_the_compilers_words(folder, monkeypatch):
    demo = ROOT / "models/demo/model.onnx"
    for model, options, message in [
        (demo, {"precision": "fp4"}, "unknown precision 'fp4'"),
        (demo, {"fast": True}, "--fast"),
        (b"nonsense", {}, "'model.onnx' is "),
        (folder / "absent.onnx", {}, "absent.onnx"),
    ]:
        with pytest.raises(ingot.ModelError, match=message):
            ingot.compile(model, target="cpu", **options)
    monkeypatch.setenv("CXX", "absent")
    with pytest.raises(ingot.MachineError, match="CXX"):
        ingot.compile(demo, target="cpu")


def test_threads_get_their_own_answers(program):
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda seed: program.run(None, inputs_for(seed)), range(200))
        for seed, outputs in enumerate(answers):
            assert_right(outputs, inputs_for(seed))


def test_state_narrow_types_and_sizes_that_depend_on_data_with_the_gil_released(tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 21]>
      g (bfloat16[4] x, int4[4] small, float[4] sum, int64 steps)
        => (float[4] sum_next, int64[1,?] places, int4[4] same, float[4] spun) <bool yes = {1}> {
        wide = Cast<to = 1>(x)  sum_next = Add(sum, wide)  places = NonZero(wide)
        same = Identity(small)
        spun = Loop(steps, yes, wide) <body = l (int64 i, bool c, float[4] a)
          => (bool d, float[4] b) { d = Identity(c)  b = Cos(a) }> }""")
    program = ingot.compile(
        saved(model, tmp_path / "m.onnx"), target="cpu", states={"sum": "sum_next"}
    )
    x, small = np.array([1, 0, 2, 0], ml_dtypes.bfloat16), np.array([-8, -1, 0, 7], ml_dtypes.int4)
    program.set_state("sum", np.ones(4, np.float32))
    places, same, _ = program(x, small, 1)
    assert (places.tolist(), same.tolist(), same.dtype) == ([[0, 2]], small.tolist(), small.dtype)
    assert program.get_state("sum").tolist() == [2, 1, 3, 1]
    program.reset()
    assert program.get_state("sum").tolist() == [0, 0, 0, 0]

    worker, ticks = threading.Thread(target=program, args=(x, small, 5_000_000)), 0
    worker.start()
    while worker.is_alive():
        time.sleep(0.001)
        ticks += 1
    assert ticks > 10


def test_the_package_imports_neither_onnx_nor_pytorch():
    script = "import sys, ingot; print({'onnx', 'torch'} & set(sys.modules), ingot.__version__)"
    said = run(sys.executable, "-c", script, PYTHONPATH=str(ROOT / "runtime/python")).stdout
    assert said.startswith("set() 0.")
