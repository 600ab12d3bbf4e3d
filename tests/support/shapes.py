"""Small models with open dimensions or state, and their results from ONNX Runtime."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from models.harness.compare import Array
from models.harness.reference import run_as_written

Arrays = dict[str, Array]


def model_of(text: str, **constants: Any) -> onnx.ModelProto:
    """From ONNX's text syntax. `i0`, `i1`, `im1`, ... are the int64 vectors [0], [1], [-1], ..."""
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["" : 18]>' + text)
    used = {name for node in model.graph.node for name in node.input}
    for number in range(-2, 101):
        if (name := f"i{number}".replace("-", "m")) in used:
            constants[name] = np.array([number])
    for name, value in constants.items():
        if name in used:
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return model


def saved(model: onnx.ModelProto, path: Path) -> Path:
    onnx.save(model, path)
    return path


def normal(seed: int, *shape: int, scale: float = 1) -> Array:
    return (np.random.default_rng(seed).standard_normal(shape) * scale).astype(np.float32)


def reference(model: onnx.ModelProto, feeds: Mapping[str, Array]) -> Arrays:
    names = [output.name for output in model.graph.output]
    return dict(zip(names, run_as_written(model, feeds), strict=True))


def reference_runs(
    model: onnx.ModelProto, runs: Sequence[Mapping[str, Array]], first_state: Mapping[str, Array]
) -> list[Arrays]:
    """The input NAME is fed by the output NAME_next."""
    state, results = dict(first_state), []
    for feeds in runs:
        results.append(reference(model, {**feeds, **state}))
        state = {name: results[-1][f"{name}_next"] for name in state}
    return results


def archive(path: Path, arrays: Mapping[str, Any]) -> Path:
    np.savez(path, **arrays)
    return path


def assert_close(actual: Mapping[str, Array], expected: Mapping[str, Array]) -> None:
    assert sorted(actual) == sorted(expected)
    for name, value in expected.items():
        np.testing.assert_allclose(actual[name], value, 1e-5, 1e-5, err_msg=name, strict=True)


# Rows lie on the first axis of `ids` and `pooled`, and on the second of `extra` and `turned`.
ENCODER = model_of(
    """g (int64[batch,sequence] ids, float[2,batch,16] extra, float[1] gain)
        => (float[batch,16] pooled, float[sequence,batch,16] turned, float[?,16] flat,
            float[1] twice) {
      [lookup] embedded = Gather(table, ids)
      keys = Transpose<perm = [0, 2, 1]>(embedded)
      scores = MatMul(embedded, keys)
      shares = Softmax(scores)
      mixed = MatMul(shares, embedded)
      rows = Reshape(mixed, by_16)
      flat = MatMul(rows, weights)
      mean = ReduceMean<keepdims = 0>(mixed, i1)
      added = ReduceSum<keepdims = 0>(extra, i0)
      scaled = Mul(added, gain)
      pooled = Add(mean, scaled)
      turned = Transpose<perm = [1, 0, 2]>(mixed)
      twice = Add(gain, gain)
    }""",
    table=normal(1, 50, 16, scale=0.5),
    weights=normal(2, 16, 16, scale=0.25),
    by_16=[-1, 16],
)
ENCODER_FLAGS = ("--dim", "batch=4,8", "--dim", "sequence=3,6")


def encoder_inputs(batch: int, sequence: int, seed: int = 0) -> Arrays:
    ids = np.random.default_rng(seed).integers(0, 50, (batch, sequence))
    return {"ids": ids, "extra": normal(seed, 2, batch, 16), "gain": np.full(1, 1.5, np.float32)}


# A cache that is read before and after its update, and states that are awkward in other ways.
STREAM = model_of(
    """g (float[chunk,8] x, float[16,8] cache, int64[1] length, float[128] flat, float[16,8] own,
          float[8] left, float[8] right, float[8] ring, float[8] decay)
        => (float[chunk,8] y, float[16,8] cache_next, int64[1] length_next, float[128] flat_next,
            float[16,8] own_next, float[8] left_next, float[8] right_next, float[8] ring_next,
            float[8] decay_next) {
      count = Shape<end = 1>(x)
      length_next = Add(length, count)
      limit = Squeeze(count)
      offsets = Range(zero, limit, one)
      places = Add(offsets, length)
      at = Unsqueeze(places, i1)
      [append] cache_next = ScatterND(cache, at, x)
      before = ReduceSum(cache, i0)
      after = ReduceMax(cache_next, i0)

      table = Reshape(flat, by_8)
      once = ScatterND<reduction = "add">(table, at, x)
      again = ScatterND<reduction = "add">(once, first_row, after)
      flat_next = Reshape(again, im1)

      upside_down = Slice(own, im1, start, i0, im1)
      taken = Slice(upside_down, i0, count, i0)
      moved = Add(taken, x)
      own_next = ScatterND(own, at, moved)

      sum = ReduceSum<keepdims = 0>(x, i0)
      left_next = Add(right, sum)
      right_next = Identity(left)
      tail = Slice(ring, i1, i8)
      head = Slice(sum, i0, i1)
      ring_next = Concat<axis = 0>(tail, head)
      faded = Mul(decay, half)
      decay_next = Tanh(faded)
      y = Sum(x, before, after, left, ring, decay)
    }""",
    zero=0,
    one=1,
    half=np.float32(0.5),
    by_8=[-1, 8],
    first_row=[[0]],
    start=[-99],
)
STREAM_FLAGS = (
    "--dim",
    "chunk=1,3",
    "--state-init",
    "decay=2",
    *(f"--state={value.name}={value.name}_next" for value in STREAM.graph.input[1:]),
)


def first_stream_state() -> Arrays:
    state = {}
    for value in STREAM.graph.input[1:]:
        shape = [dim.dim_value for dim in value.type.tensor_type.shape.dim]
        state[value.name] = np.zeros(shape, np.int64 if value.name == "length" else np.float32)
    state["decay"] = np.full(8, 2, np.float32)
    return state


def stream_runs(chunks: Sequence[int], seed: int = 0) -> tuple[list[Arrays], list[Arrays]]:
    """The inputs and the outputs of each run."""
    runs = [{"x": normal(100 * seed + run, chunk, 8)} for run, chunk in enumerate(chunks)]
    return runs, reference_runs(STREAM, runs, first_stream_state())


def products() -> onnx.ModelProto:
    """Products whose kernels, at different numbers of rows, each prefer another weight order."""
    return model_of(
        """g (float[batch,64] x, float[batch,32,2,2] image)
            => (float[batch,100] y, float[batch,64,2,2] z) {
          wide = MatMul(x, first)
          biased = Add(wide, bias)
          active = Tanh(biased)
          gate = MatMul(active, gates)
          opened = Sigmoid(gate)
          up = MatMul(active, ups)
          gated = Mul(opened, up)
          y = MatMul(gated, last)
          z = Conv<pads = [1, 1, 1, 1]>(image, filters)
        }""",
        first=normal(1, 64, 256, scale=1 / 8),
        bias=normal(2, 256),
        gates=normal(3, 256, 128, scale=1 / 16),
        ups=normal(4, 256, 128, scale=1 / 16),
        last=normal(5, 128, 100, scale=1 / 11),
        filters=normal(6, 64, 32, 3, 3, scale=1 / 11),
    )


def product_inputs(batch: int) -> Arrays:
    return {"x": normal(batch, batch, 64), "image": normal(batch, batch, 32, 2, 2)}
