"""A damaged model gets exit status 2 and its cause, quickly and in little memory."""

import resource

import onnx
import pytest
from onnx import TensorProto, helper

from models.harness.commands import run, save_model
from models.harness.ingot import ROOT

DEMO = (ROOT / "models/demo/model.onnx").read_bytes()
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 99\n"
HUGE = "4000000000"


def raw(content):
    return lambda path: path.write_bytes(content)


def graph(nodes, x="float[2] x"):
    return lambda path: save_model(path, f"g ({x}) => (float[] y) {{ {nodes} }}")


def with_weight(dims=(2,), location=None, stored=None):
    def save(path):
        graph("y = Add(x, w)")(path)
        model = onnx.load(path)
        weight = model.graph.initializer.add(name="w", data_type=TensorProto.FLOAT, dims=dims)
        if location:
            weight.data_location = TensorProto.EXTERNAL
            weight.external_data.add(key="location", value=location)
        if stored is not None:
            (path.parent / location).write_bytes(stored)
        path.write_bytes(model.SerializeToString())

    return save


def endless_function(path):
    graph("y = custom.Again(x)")(path)
    model = onnx.load(path)
    again = helper.make_function(
        "custom", "Again", ["x"], ["y"], model.graph.node, model.opset_import
    )
    model.functions.append(again)
    onnx.save(model, path)


def filled(size, then):
    shape = f"s = Constant<value = int64[{size.count(',') + 1}] {{{size}}}>()"
    return graph(f"{shape}\n c = ConstantOfShape(s)\n {then}")


CASES = {
    "empty": (raw(b""), "empty"),
    "truncated": (raw(DEMO[: len(DEMO) // 2]), "truncated"),
    "web page": (raw(b"<!doctype html><html></html>"), "ONNX"),
    "Git LFS pointer": (raw(LFS), "git lfs"),
    "missing data": (with_weight(location="w.bin"), "w.bin"),
    "short data": (with_weight(location="w.bin", stored=bytes(4)), "w.bin"),
    "data outside": (with_weight(location="../w.bin", stored=bytes(8)), "folder"),
    "weight with no bytes": (with_weight(dims=(10**10,)), "'w'"),
    "weight that overflows": (with_weight(dims=(2**40, 2**40)), "'w'"),
    "cycle": (graph("a = Add(x, y)\n y = Relu(a)"), "cycle"),
    "endless function": (endless_function, "deep"),
    "attribute's type": (graph('y = Softmax<axis = "last">(x)'), "axis"),
    "attribute's value": (graph("y = Transpose<perm = [5]>(x)"), "axis 5 is out of range"),
    "input that overflows": (
        graph("y = Relu(x)", f"float[{HUGE},{HUGE},{HUGE}] x"),
        "too many elements",
    ),
    "result that overflows": (filled(f"{HUGE},{HUGE},{HUGE}", "y = Relu(c)"), "ConstantOfShape"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_bad_model_is_refused(compiler, tmp_path, case):
    save, cause = CASES[case]
    (tmp_path / "folder").mkdir()
    save(path := tmp_path / "folder/m.onnx")
    capped = ["sh", "-c", 'ulimit -v 2000000; exec "$@"', "sh", compiler.path]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    options = ["--target", "cpu", "-q", "-o", tmp_path / "out"]
    message = run(*capped, "compile", path, *options, status=2).stderr
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    assert cause in message.replace(str(path), "")
    assert "bug in Ingot" not in message
    # Processor time, which a busy machine does not stretch.
    assert after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime < 2
    assert not (tmp_path / "out").exists()
