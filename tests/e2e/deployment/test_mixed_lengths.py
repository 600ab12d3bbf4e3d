"""The server pads requests to one length only where the compiler proves that no result changes."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from models.harness.commands import run
from models.harness.deployment import binary_request, json_request, serving
from models.ranges.networks import encoder
from tests.support.shapes import model_of, normal, reference, saved

# The worker that has compiled the server once has it in the build cache.
pytestmark = pytest.mark.xdist_group("server")

ATTENTION = """
  hidden = Sub(one, mask)
  lowered = Mul(hidden, {lowest})
  bias = Unsqueeze(lowered, i1)
  keys = Transpose<perm = [0, 2, 1]>(x)
  dots = MatMul(x, keys)
  scores = Add(dots, bias)
  shares = Softmax(scores)
  y = MatMul(shares, x)"""
WEIGHTED = "column = Unsqueeze(mask, i2) kept = Mul(x, column)"
# Each makes y from x[n,length,8] and mask[n,length].
PROVED = {
    "each token": "y = MatMul(x, square)",
    "masked attention": ATTENTION.format(lowest="lowest"),
    "first token": "y = Gather<axis = 1>(x, i0)",
    "masked mean": WEIGHTED
    + " total = ReduceSum(kept, i1) count = ReduceSum(column, i1) y = Div(total, count)",
    "running sum": "axis = Squeeze(i1) y = CumSum(x, axis)",
}
REFUSED = {
    "no mask": "keys = Transpose<perm = [0, 2, 1]>(x) dots = MatMul(x, keys)"
    " shares = Softmax(dots) y = MatMul(shares, x)",
    "weak mask": ATTENTION.format(lowest="minus_twenty"),
    "mean": "y = ReduceMean(x, i1)",
    "largest": "y = ReduceMax(x, i1)",
    "sum after a bias": "raised = Add(x, one) y = ReduceSum(raised, i1)",
    "last token": "y = Gather<axis = 1>(x, im1)",
    "shifted": "later = Slice(x, i1, i99, i1) y = Concat<axis = 1>(later, x)",
    "backward sum": "raised = Add(x, one) axis = Squeeze(i1) y = CumSum<reverse = 1>(raised, axis)",
    "length": "size = Shape<start = 1, end = 2>(x) real = Cast<to = 1>(size) y = Mul(x, real)",
    "windows": "raised = Add(x, one) turned = Transpose<perm = [0, 2, 1]>(raised)"
    " y = Conv<pads = [1, 1]>(turned, filters)",
}


def padded(array, length):
    return np.pad(array, [(0, 0), (0, length - array.shape[1])] + [(0, 0)] * (array.ndim - 2))


@pytest.mark.parametrize("name", PROVED | REFUSED)
def test_the_proof_agrees_with_onnx_runtime(compiler, tmp_path, name):
    steps = (PROVED | REFUSED)[name]
    model = model_of(
        f"g (float[n,length,8] x, float[n,length] mask) => (float[?,?,?] y) {{ {steps} }}",
        one=np.float32(1),
        lowest=np.finfo(np.float32).min,
        minus_twenty=np.float32(-20),
        square=normal(0, 8, 8),
        filters=normal(1, 8, 8, 3),
    )
    inputs = {"x": -np.abs(normal(2, 2, 5, 8)), "mask": np.ones((2, 5), np.float32)}
    if name == "weak mask":
        inputs["mask"][:, 1:], inputs["x"][:, 0] = 0, 9
    alone = reference(model, inputs)["y"]
    joined = reference(model, {key: padded(value, 9) for key, value in inputs.items()})["y"]
    assert np.allclose(joined[tuple(map(slice, alone.shape))], alone, 1e-6, 1e-6) == (
        name in PROVED
    )

    flags = ["--dim=n=1..4", "--dim=length=1..16", "--rungs=1", "--target=cpu", "--no-build"]
    path = saved(model, tmp_path / "model.onnx")
    said = run(compiler.path, "compile", path, *flags, "--emit", tmp_path / "tree").stderr
    assert ("different lengths" if name in PROVED else "only requests with equal 'length'") in said


def test_waiting_requests_of_different_lengths_share_a_run(ingot, tmp_path):
    model, rng = encoder(32, 2, 2), np.random.default_rng(0)
    flags = ["--dim=batch_size=1..4000", "--dim=sequence_length=1..24", "--rungs=2", "--server"]
    ingot.compile(saved(model, tmp_path / "model.onnx"), tmp_path / "model", *flags)

    def texts(rows, length):
        ids = rng.integers(0, 1000, (rows, length))
        return {"input_ids": ids, "attention_mask": np.ones_like(ids)}

    # No two have one length. Padding would show in a text that is hidden whole.
    requests = [texts(1 + length % 2, length) for length in range(8, 24)]
    for inputs in requests[::3]:
        inputs["attention_mask"][0, 2:5] = 0
    requests[1]["attention_mask"][:] = 0
    expected = [reference(model, inputs)["last_hidden_state"] for inputs in requests]
    # Its mask starts with a zero too, so it keeps the model busy and joins no other.
    long = texts(4000, 24)
    long["attention_mask"][:, 0] = 0
    long = binary_request(long)
    with (
        serving(tmp_path / "model", "--max-body", "10000000") as server,
        ThreadPoolExecutor(20) as pool,
    ):
        sent = spared = 0
        while spared < 4 and sent < 2000:
            busy = [pool.submit(server.infer, *long) for _ in range(2)]
            replies = pool.map(server.infer, map(json_request, requests))
            for states, reply in zip(expected, replies, strict=True):
                (output,) = reply.json()["outputs"]
                found = np.float32(output["data"]).reshape(output["shape"])
                np.testing.assert_allclose(found, states, 5e-5, 5e-5, strict=True)
            assert all(each.result().status == 200 for each in busy)
            sent += len(requests) + len(busy)
            spared = sent - server.metric("ingot_batches_total")
        assert spared >= 4
