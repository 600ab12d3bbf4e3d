"""A rung on a GPU skips the rows that a run leaves spare. They hold NaN, or -1 as an index.

Without a GPU these run on the emulator.
"""

import re

import numpy as np
import pytest

from models.harness.commands import run
from models.ranges.networks import convolutional, encoder
from tests.support.shapes import archive, model_of, normal, reference, saved

ODD_WIDTHS = model_of(
    """g (float[n,40] x) => (float[n,5] y, float[n] score) {
      wide = MatMul(x, first)
      active = Relu(wide)
      narrow = MatMul(active, second)
      y = Softmax(narrow)
      largest = ReduceMax<keepdims = 0>(narrow, i1)
      score = Sigmoid(largest)
    }""",
    first=normal(0, 40, 64, scale=0.2),
    second=normal(1, 64, 5, scale=0.2),
)
# What a spare row holds would be out of range, here and after the product.
INDICES = model_of(
    """g (float[n,32] x, int64[n,3] ids) => (float[n,3,32] y, float[n,2] top) {
      shifted = Sub(ids, i100)
      rows = Gather(table, shifted)
      scores = MatMul(x, square)
      top, best = TopK(scores, i2)
      shares = Sigmoid(top)
      scaled = Mul(shares, ten)
      place = Cast<to = 7>(scaled)
      chosen = Gather(table, place)
      mean = ReduceMean(chosen, i1)
      y = Add(rows, mean)
    }""",
    table=normal(2, 11, 32),
    square=normal(3, 32, 32, scale=0.2),
    ten=np.float32(10),
)
# A clamped index is not checked, and here one kernel stores it for the next.
CLAMPED = model_of(
    """g (float[n,32] x) => (float[n,32] y) {
      best = ArgMax<axis = 1, keepdims = 0>(x)
      raised = Max(best, i1)
      place = Min(raised, i10)
      rows = Gather(table, place)
      mixed = MatMul(x, square)
      y = Add(mixed, rows)
    }""",
    table=normal(5, 11, 32),
    square=normal(6, 32, 32, scale=0.2),
)
ROWS_SECOND = model_of(
    """g (float[3,n,32] x, float[n,32] z) => (float[n,32] y) {
      mean = ReduceMean<keepdims = 0>(x, i0)
      both = Add(mean, z)
      y = MatMul(both, square)
    }""",
    square=normal(4, 32, 32, scale=0.2),
)


def texts(rows):
    rng, length = np.random.default_rng(rows), 70 - 7 * rows
    mask = np.arange(length) < rng.integers(1, length + 1, (rows, 1))
    return {"input_ids": rng.integers(0, 1000, mask.shape), "attention_mask": mask.astype(np.int64)}


# The model, its flags, inputs for a number of rows, and how many kernels may compute all rows.
CASES = {
    "texts": (encoder(64, 1, 2), "batch_size=1..6 sequence_length=1..64", texts, 1),
    "images": (
        convolutional(8),
        "batch=1..6 height=9..24 width=9..20",
        lambda rows: {"images": normal(rows, rows, 3, 25 - rows, 9 + rows)},
        4,
    ),
    "odd_widths": (ODD_WIDTHS, "n=1..12", lambda rows: {"x": normal(rows, rows, 40)}, 0),
    "indices": (
        INDICES,
        "n=1..12",
        lambda rows: {
            "x": normal(rows, rows, 32),
            "ids": 100 + np.arange(3 * rows).reshape(-1, 3) % 11,
        },
        2,
    ),
    "clamped": (CLAMPED, "n=1..12", lambda rows: {"x": normal(rows, rows, 32)}, 1),
    "rows_second": (
        ROWS_SECOND,
        "n=1..12",
        lambda rows: {"x": normal(rows, 3, rows, 32), "z": normal(0, rows, 32)},
        0,
    ),
}


def flags_of(ranges):
    return ["--rungs=1", *(f"--dim={each}" for each in ranges.split())]


@pytest.mark.parametrize("name", CASES)
def test_any_number_of_rows(ingot, emulated, tmp_path, name):
    model, ranges, inputs_for, _ = CASES[name]
    if ingot.target == "cpu":
        ingot = emulated.with_flags("--portable-kernels")
    if name == "clamped":
        ingot = ingot.with_env(INGOT_GUARD="start")  # Where an index of -1 leads.
    half = name == "texts"  # Which fuses its attention.
    flags = [*flags_of(ranges), *(["--precision=fp16"] if half else [])]
    ingot.compile(saved(model, tmp_path / "model.onnx"), tmp_path / "model", *flags)
    for rows in (1, 2, 5, 6):
        inputs = inputs_for(rows)
        given = archive(tmp_path / "in.npz", inputs)
        run(tmp_path / "model", "--input", given, "--output", tmp_path / "out.npz")
        actual, limit = np.load(tmp_path / "out.npz"), 2**-7 if half else 5e-5
        for output, expected in reference(model, inputs).items():
            np.testing.assert_allclose(actual[output], expected, limit, limit, strict=True)


def test_persistent_blocks_pass_over_spare_tiles(emulated, tmp_path):
    model = model_of(
        "g (float[n,768] x) => (float[n,384] y) { y = MatMul(x, weights) }",
        weights=normal(7, 768, 384, scale=0.03),
    )
    tuning, dumps = tmp_path / "small.tuning", tmp_path / "ir"
    tuning.write_text("ingot-tuning 1\ntarget sm_89 multiprocessors=2\n")
    flags = [*flags_of("n=1..1152"), "--precision=fp16", "--tuning", tuning, "--dump-ir", dumps]
    program = tmp_path / "model"
    emulated.for_target("sm_89").compile(saved(model, tmp_path / "model.onnx"), program, *flags)
    assert re.search(" by .*persistent=1", next(dumps.glob("**/*kernels*")).read_text())
    for rows in (1, 600, 1152):
        inputs = {"x": normal(rows, rows, 768)}
        given = archive(tmp_path / "in.npz", inputs)
        run(program, "--input", given, "--output", tmp_path / "out.npz")
        expected = reference(model, inputs)["y"]
        np.testing.assert_allclose(np.load(tmp_path / "out.npz")["y"], expected, 2**-7, 2**-7)


@pytest.mark.parametrize("name", CASES)
def test_kernels_skip(compiler, tmp_path, name):
    model, ranges, _, most_whole = CASES[name]
    path = saved(model, tmp_path / "model.onnx")
    compiler.for_target("sm_90").emit(path, tmp_path / "tree", *flags_of(ranges))
    code = "".join(path.read_text() for path in tmp_path.glob("tree/kernels_*"))
    functors = re.findall(r"^struct (\w+) (\{.*?^\});", code, re.DOTALL | re.MULTILINE)
    whole = [kernel for kernel, text in functors if " live_" not in text]
    assert len(whole) <= most_whole < len(functors), whole
