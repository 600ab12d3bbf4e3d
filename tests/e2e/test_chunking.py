"""A decoder whose results depend on how its prompt is cut into chunks is refused."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from models.harness.commands import run
from tests.support import decoders
from tests.support.decoders import CACHE_FLAGS, Decoder


def tokens(d):
    return d.op("Sub", d.total, d.past)


def real(d, x):
    return d.op("Cast", x, to=TensorProto.FLOAT)


def places_in_the_run(d):
    return d.op("Range", d.const(0), tokens(d), d.const(1))


def looked_up(d, x, places):
    table = d.weight(2 * d.positions, d.width)
    return d.op("Add", x, d.op("Gather", table, places), name="culprit")


def restarted_positions(d, x):
    return looked_up(d, x, places_in_the_run(d))


def shifted_positions(d, x):
    return looked_up(d, x, d.op("Add", d.rows, tokens(d)))


def scaled_by_tokens(d, x):
    return d.op("Div", x, real(d, tokens(d)), name="culprit")


def marks_the_first_row(d, x):
    first = d.reshape(d.op("Equal", places_in_the_run(d), d.const(0)), -1, 1)
    return d.op("Where", first, d.op("Neg", x, name="culprit"), d.op("Abs", x, name="culprit 2"))


def one_feature_counts_tokens(d, x):
    factors = d.op("Pow", real(d, tokens(d)), d.const(np.eye(d.width)[-1]))
    return d.op("Mul", x, factors, name="culprit")


def attends(d, x, scored):
    keys, values = (d.extended(d.split_heads(x, d.heads), d.heads) for _ in range(2))
    scores = d.op("MatMul", d.split_heads(x, d.heads), d.transpose(keys, 0, 1, 3, 2))
    causal = d.op("GreaterOrEqual", d.distances(), d.const(0))
    return d.weigh(d.op("Where", causal, scored(scores), d.const(-1e30), name="culprit"), values)


def windowed(d, x, start):
    seen = d.op("GreaterOrEqual", d.columns, d.op("Sub", start, d.const(20)))
    seen = d.op("Or", seen, d.op("Equal", d.distances(), d.const(0)))
    return attends(d, x, lambda scores: d.op("Where", seen, scores, d.const(-1e30)))


def window_from_the_end(d, x):
    return windowed(d, x, d.total)


def window_from_the_start(d, x):
    return windowed(d, x, d.past)


def favours_this_run(d, x):
    bonus = real(d, d.op("GreaterOrEqual", d.columns, d.past))
    return attends(d, x, lambda scores: d.op("Add", scores, bonus))


def scores_scaled_by_tokens(d, x):
    return attends(d, x, lambda scores: d.op("Div", scores, real(d, tokens(d))))


def sliding_window(d, x):
    return windowed(d, x, d.reshape(d.rows, -1, 1))


def bias_from_the_end(d, x):
    """As MPT has ALiBi: each row is shifted by the length, which the softmax takes out again."""
    bias = d.op("Mul", real(d, d.op("Sub", d.columns, d.total)), d.const(0.3))
    return attends(d, x, lambda scores: d.op("Add", scores, bias))


def emit(compiler, folder, layer, *flags, status=0):
    onnx.save(Decoder([decoders.grouped, layer]).declared_model(), folder / "model.onnx")
    command = [compiler.path, "compile", folder / "model.onnx", "--target", "cpu", *CACHE_FLAGS]
    command += ["--max-length", "64", "--emit", folder / "tree", "--no-build", "--json"]
    return run(*command, *flags, status=status)


@pytest.mark.parametrize(
    "layer",
    [
        restarted_positions,
        shifted_positions,
        scaled_by_tokens,
        marks_the_first_row,
        one_feature_counts_tokens,
        window_from_the_end,
        window_from_the_start,
        favours_this_run,
        scores_scaled_by_tokens,
    ],
)
def test_it_is_refused_unless_it_goes_token_by_token(compiler, tmp_path, layer):
    message = emit(compiler, tmp_path, layer, "--prompt-chunk", "8", status=2).stderr
    assert all(word in message for word in ("culprit", "chunks", "--prompt-chunk 1")), message
    emit(compiler, tmp_path, layer, "--prompt-chunk", "1")


@pytest.mark.parametrize("layer", [sliding_window, bias_from_the_end, *decoders.EVERY_FORM])
def test_others_keep_their_chunks(compiler, tmp_path, layer):
    assert json.loads(emit(compiler, tmp_path, layer).stdout)["variants"] == 2
