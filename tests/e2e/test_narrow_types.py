"""The narrow types against ml_dtypes."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from models.harness.batch import build
from models.harness.compare import EXACT
from models.harness.ingot import CommandFailed
from models.harness.sketch import Sketch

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
