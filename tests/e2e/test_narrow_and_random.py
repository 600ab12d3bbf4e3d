"""The narrow types against ml_dtypes, and random operators against ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from models.harness.batch import build
from models.harness.compare import EXACT, Tolerance
from models.harness.ingot import CommandFailed
from models.harness.sketch import Sketch
from tests.support import conformance

MINIFLOATS = ("FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ", "FLOAT4E2M1")


def dtype_of(name):
    return helper.tensor_dtype_to_np_dtype(getattr(TensorProto, name))


def every_value(name):
    return np.arange(16 if "4E2" in name else 256, dtype=np.uint8).view(dtype_of(name))


def boundaries(name):
    """Every value, every tie between two, and the floats on either side of those."""
    values = every_value(name).astype(np.float32)
    values = np.unique(values[np.isfinite(values)])
    values = np.concatenate([values, (values[1:] + values[:-1]) / 2, values[[0, -1]] * 1.5])
    return np.concatenate([np.nextafter(values, -np.inf), values, np.nextafter(values, np.inf)])


def casts(name):
    s, x = Sketch(name, opset=25), boundaries(name)
    s.out("Cast", s.feed(every_value(name)), to=TensorProto.FLOAT)
    expected = [every_value(name), numpy_helper.saturate_cast(x, dtype_of(name))]
    expected.append(expected[1] if "4E2" in name else x.astype(dtype_of(name)))
    for saturate in (1, 0):
        narrow = s.op("Cast", s.feed(x), to=getattr(TensorProto, name), saturate=saturate)
        s.out("Cast", narrow, to=TensorProto.FLOAT)
    return s.finish(EXACT, [value.astype(np.float32) for value in expected])


def test_casts_at_every_boundary(ingot, check_cases):
    check_cases(ingot.with_env(CXXFLAGS="-O0"), [casts(name) for name in MINIFLOATS], "Casts")


def test_npy_files_hold_widened_values(ingot, tmp_path):
    s = Sketch("files", opset=25)
    given = [*(boundaries(name) for name in MINIFLOATS), np.int8([-8, 7, -1])]
    names = (*MINIFLOATS, "INT4")
    narrow = [numpy_helper.saturate_cast(x, dtype_of(n)) for x, n in zip(given, names, strict=True)]
    for value in narrow:
        s.out("Identity", s.feed(value))
    program = build(ingot.with_env(CXXFLAGS="-O0"), [s.finish(EXACT, narrow)], tmp_path)
    for i, value in enumerate(given):
        np.save(tmp_path / f"input_{i}.npy", value)
    ingot.run(program, "--data", tmp_path, "--output", tmp_path)
    for i, value in enumerate(narrow):
        actual = np.load(tmp_path / f"output_{i}.npy")
        np.testing.assert_array_equal(actual, value.astype(given[i].dtype), strict=True)

    np.save(tmp_path / f"input_{len(MINIFLOATS)}.npy", np.int8([0, 8, 0]))
    with pytest.raises(CommandFailed, match=r"exit 2.*does not fit in int4"):
        ingot.run(program, "--data", tmp_path)


def test_random_operators(ingot, check_cases):
    seeded = Sketch("seeded", opset=21)
    seeded.out("RandomNormal", shape=[3, 5], mean=2.0, scale=0.5, seed=7.0)
    seeded.out("RandomUniform", shape=[9], low=-3.0, high=4.0, seed=8.0)
    seeded.out("RandomNormalLike", seeded.random(4, 4), seed=9.0)
    seeded.out("RandomUniformLike", seeded.random(4, 4), seed=10.0)
    seeded.out("Multinomial", seeded.random(3, 6), sample_size=20, seed=11.0)

    # 0.02 is four standard deviations of these means, or more.
    unseeded, chances = Sketch("unseeded", opset=21), np.float32([0, 0.1, 0.7, 1])
    draws = unseeded.op("Bernoulli", unseeded.feed(np.tile(chances, (40000, 1))))
    unseeded.out("ReduceMean", draws, unseeded.const([0]), keepdims=0)
    noises = [unseeded.op("RandomNormal", shape=[40000]) for _ in range(2)]
    unseeded.out("ReduceMean", unseeded.op("Mul", *noises))
    cases = [
        seeded.finish(Tolerance(relative=1e-6, absolute=1e-6)),
        unseeded.finish(Tolerance(absolute=0.02), [chances, np.float32([0])]),
    ]
    check_cases(ingot.with_env(CXXFLAGS="-O0"), cases, "Random cases")


@pytest.mark.parametrize("name", conformance.RANDOM)
def test_node_cases_with_one_stored_draw_compile(compiler, tmp_path, name):
    assert (
        compiler.emit(conformance.FOLDER / name / "model.onnx", tmp_path / "tree")["kernels"] == 1
    )
