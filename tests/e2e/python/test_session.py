"""`ingot.InferenceSession`, against ONNX Runtime's."""

import os
import queue
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import ingot
import ingot.backend
from ingot.sizes import candidates
from models.harness.commands import run
from models.harness.ingot import ROOT
from tests.support.shapes import assert_close, model_of, normal, reference, saved

pytestmark = pytest.mark.xdist_group("python sessions")
CPU = ["CPUExecutionProvider"]
SCORER = model_of(
    """g (float[batch,length,8] x, float[?,?] weights) => (float[batch,4] y) {
      spread = Unsqueeze(weights, i2)  weighted = Mul(x, spread)
      mean = ReduceMean<keepdims = 0>(weighted, i1)  y = MatMul(mean, w) }""",
    w=normal(0, 8, 4),
)


def feed(batch, length):
    return {"x": normal(batch, batch, length, 8), "weights": normal(length, batch, length)}


def script(ort, path):
    """Written for ONNX Runtime."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = 1
    options.enable_mem_pattern = False
    providers = [name for name in ort.get_available_providers() if name in CPU]
    session = ort.InferenceSession(str(path), sess_options=options, providers=providers)
    path.unlink()
    meta = session.get_modelmeta()
    described = [(v.name, v.type, v.shape) for v in session.get_inputs() + session.get_outputs()]
    (y,) = session.run([session.get_outputs()[0].name], feed(2, 3), ort.RunOptions())
    return y, described, session.get_providers(), meta.custom_metadata_map, meta.graph_name


def test_a_script_for_onnx_runtime_runs_with_only_its_import_changed(tmp_path):
    model = onnx.ModelProto.FromString(SCORER.SerializeToString())
    onnx.helper.set_model_props(model, {"names": "{0: 'é'}", "stride": "32"})
    results = [script(module, saved(model, tmp_path / "m.onnx")) for module in (ingot, onnxruntime)]
    assert_close({"y": results[0][0]}, {"y": results[1][0]})
    assert results[0][1:] == results[1][1:]


def test_new_sizes_widen_to_a_range_that_a_later_session_finds(builds):
    session = ingot.InferenceSession(SCORER.SerializeToString(), providers=CPU)
    assert not builds
    sizes = [(1, 5), (1, 5), (2, 9), *((1 + length % 8, length) for length in range(1, 33))]

    def check(session, size):
        assert_close({"y": session.run(None, feed(*size))[0]}, reference(SCORER, feed(*size)))

    for size in sizes[:2]:
        check(session, size)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda size: check(session, size), [sizes[2]] * 4))
    for size in sizes:
        check(session, size)
    check(ingot.InferenceSession(SCORER.SerializeToString(), providers=CPU), (7, 7))
    assert len(builds) == 2
    with pytest.raises(ingot.InputError, match=r"'x' must be \['batch', 'length', 8\]"):
        session.run(None, feed(1, 5) | {"x": normal(0, 1, 5, 7)})

    answers = queue.Queue()
    session.run_async(None, {}, lambda *answer: answers.put(answer), "mine")
    assert answers.get(timeout=30) == ([], "mine", "these inputs are missing: 'x', 'weights'")


def test_ranges_follow_the_axes_that_have_changed():
    (first,) = candidates([(1, 3, 224), (1, 224)], [])
    widest, *_, exact = candidates([(1, 3, 300), (1, 300)], [first])
    assert (widest.axes, widest.ranges) == ([[1, 3, "n0"], [1, "n0"]], {"n0": [1, 512]})
    assert not widest.holds([(1, 3, 300), (1, 301)]) and not exact.ranges
    parted = next(candidates([(1, 3, 300), (1, 4)], [widest]))
    assert parted.axes == [[1, 3, "n0"], [1, "n1"]] and parted.covers(widest)


def test_an_input_that_decides_a_shape_is_never_stale(builds):
    model = model_of("g (float[6] x, int64[2] shape) => (float[?,?] y) { y = Reshape(x, shape) }")
    session = ingot.InferenceSession(model, providers=CPU)
    for seed, shape in enumerate([(2, 3), (3, 2), (2, 3)]):
        (y,) = session.run(None, {"x": normal(seed, 6), "shape": np.array(shape)})
        np.testing.assert_array_equal(y, normal(seed, 6).reshape(shape))
    assert len(builds) == 2


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ("g (float[1] x) => (float[1] y) { y = Nonsense(x) }", "Nonsense"),
        ("g (string[1] x) => (string[1] y) { y = Identity(x) }", "string"),
        ("g (seq(float[1]) x) => (int64 y) { y = SequenceLength(x) }", "sequence"),
    ],
)
def test_an_unsupported_model_is_refused_at_once(graph, message):
    with pytest.raises(ingot.ModelError, match=message):
        ingot.InferenceSession(model_of(graph))


def test_a_second_process_needs_no_toolchain(tmp_path):
    demo = ROOT / "models/demo"
    lines = f"""import ingot, numpy
session = ingot.InferenceSession("{demo}/model.onnx", providers={CPU})
print(session.run(None, {{"image": numpy.load("{demo}/sample/input_0.npy")}})[0].argmax())"""
    objects = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "ingot/objects")
    (tmp_path / "ingot").mkdir()
    (tmp_path / "ingot/objects").symlink_to(objects)  # So that the runtime is not compiled again.
    place = {"PYTHONPATH": str(ROOT / "runtime/python"), "XDG_CACHE_HOME": str(tmp_path)}
    first = run(sys.executable, "-c", lines, **place)
    second = run(sys.executable, "-c", lines, CXX="absent", **place)
    assert first.stdout == second.stdout == f"{np.load(demo / 'sample/output_0.npy').argmax()}\n"
    assert "building" in first.stderr and not second.stderr


def test_onnxs_backend_interface():
    x = normal(0, 2, 3)
    (y,) = ingot.backend.run_node(
        onnx.helper.make_node("Relu", ["x"], ["y"]), [x], opset_version=18
    )
    np.testing.assert_array_equal(y, np.maximum(x, 0))
