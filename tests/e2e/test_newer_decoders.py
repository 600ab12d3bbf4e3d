"""Sinks, windows, a borrowed cache and experts, in a decoder whose caches grow."""

import numpy as np
import pytest
from onnx import TensorProto

from models.harness.reference import IS_NEWEST_RUNTIME
from tests.e2e.test_generation import TOKENS, build
from tests.support.decoders import DEPTH, WINDOW, Decoder
from tests.support.operators.words import MICROSOFT


def sinks_then_borrowed(d, x):
    """The second layer has no keys, and reads those that the first has stored."""
    pasts, presents = zip(*(d.cache("batch", 2, "past", DEPTH) for _ in range(2)), strict=True)
    count = d.op("ReduceSum", d.mask, d.const([1]), keepdims=0)
    lengths = [
        d.op("Cast", n, to=TensorProto.INT32) for n in (d.op("Sub", count, d.const(1)), d.total)
    ]
    attrs = {"domain": MICROSOFT, "num_heads": d.heads, "kv_num_heads": 2}
    inputs = [*(d.project(x, heads) for heads in (d.heads, 2, 2)), *pasts, *lengths]
    inputs += [*[""] * 4, d.weight(d.heads)]
    y = d.fused("GroupQueryAttention", inputs, presents, local_window_size=WINDOW, **attrs)
    none = d.const(np.zeros((1, 0, 2 * DEPTH)))
    inputs = [d.project(y, d.heads), none, none, *presents, *lengths]
    return d.op("Add", y, d.multi("GroupQueryAttention", inputs, 3, **attrs)[0])


def windowed(d, x):
    d.opsets[""] = 25
    pasts, presents = zip(*(d.cache("batch", 2, "past", DEPTH) for _ in range(2)), strict=True)
    inputs = [*(d.project(x, heads) for heads in (d.heads, 2, 2)), "", *pasts]
    heads = {"q_num_heads": d.heads, "kv_num_heads": 2}
    return d.fused("Attention", inputs, presents, is_causal=1, left_window_size=5, **heads)


def experts(d, x):
    logits = d.reshape(d.linear(x, d.width, 4), -1, 4)
    up, down = d.weight(4, 8, d.width, terms=d.width), d.weight(4, d.width, 8, terms=8)
    return d.fused("MoE", [x, logits, up, "", down], [], domain=MICROSOFT, k=2)


@pytest.mark.skipif(not IS_NEWEST_RUNTIME, reason="needs onnxruntime 1.32 as its reference")
def test_any_length_of_prompt(ingot, tmp_path):
    decoder = Decoder([sinks_then_borrowed, windowed, experts], positions=40)
    built = build(ingot.with_env(CXXFLAGS="-O0"), tmp_path, decoder, 8)
    for length in (1, 2, 8, 19, 40):
        built.check_logits(TOKENS[:length])
