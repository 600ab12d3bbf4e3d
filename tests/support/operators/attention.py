"""The standard's Attention, and ONNX Runtime's kinds of it."""

from __future__ import annotations

from typing import Any

import numpy as np

from models.harness.compare import Array
from models.harness.sketch import Sketch
from tests.support.awkward.specified import attend, distance, merged
from tests.support.operators.words import MICROSOFT, expect, ints, microsoft, sigmoid

HEADS: dict[str, Any] = {"num_heads": 2}
GROUPS: dict[str, Any] = {"num_heads": 4, "kv_num_heads": 2}


def hidden_rows(s: Sketch) -> None:
    """A left-padded batch, as an operator and as PyTorch spells it out. A NaN stays one."""
    q, k, v = (s.normal(2, 2, 9, 16) for _ in range(3))
    visible = np.tril(np.ones((2, 1, 9, 9), bool))
    visible[1, :, :, :3] = False
    inputs = s.feed(q), s.feed(k), s.feed(v)
    added = s.op("Where", s.feed(visible), s.const(0.0), s.const(-np.inf))
    s.out("Attention", *inputs, added)
    scores = s.op(
        "Mul", s.op("MatMul", inputs[0], s.transpose(inputs[1], 0, 1, 3, 2)), s.const(0.25)
    )
    weights = s.op("Softmax", s.op("Add", scores, added))
    s.out("MatMul", s.op("Where", s.op("IsNaN", weights), s.const(0.0), weights), inputs[2])
    spoiled = q.copy()
    spoiled[0, 0, 4, 0] = np.nan
    s.out("Attention", s.feed(spoiled), *inputs[1:], s.feed(visible))
    expect(s, *(attend(queries, k, v, visible) for queries in (q, q, spoiled)))


def grouped(
    s: Sketch,
    length: int,
    past: int,
    last: list[int],
    *more: str,
    total: int = 0,
    outputs: int = 3,
    **attrs: Any,
) -> list[str]:
    batch = len(last)
    inputs = [s.random(batch, length, 16 * heads) for heads in (4, 2, 2)]
    inputs += [s.random(batch, 2, past, 16) for _ in range(2)]
    inputs += [ints(s, last), s.const(np.int32(total or max(last) + 1)), *more]
    return s.multi("GroupQueryAttention", inputs, outputs, domain=MICROSOFT, **GROUPS, **attrs)


def grouped_prompts(s: Sketch) -> None:
    tables = s.weight(20, 8), s.weight(20, 8)
    ids = ints(s, [[4, 9, 2, 1], [7, 7, 1, 0]], np.int64)
    s.outputs += grouped(s, 4, 0, [3, 2], *tables, ids, do_rotary=1, smooth_softmax=1)
    s.outputs += grouped(s, 5, 8, [4, 1], local_window_size=2, causal=1)
    s.outputs += grouped(s, 4, 0, [3, 1], *tables, causal=0)
    more = "", "", "", s.random(1, 4, 3, 7), s.weight(4)
    for stage in (1, 2):
        s.outputs += grouped(
            s, 3, 4, [6], *more, outputs=4, qk_output=stage, softcap=2.0, local_window_size=4
        )


def grouped_chunks(s: Sketch) -> None:
    """Only the rows that are not padding are specified."""
    tables, unused = (s.weight(20, 8), s.weight(20, 8)), [""] * 7
    for attrs, past in (({}, 12), ({"sliding_window_cache": 1, "local_window_size": 3}, 4)):
        more = *tables, *unused, ints(s, [4, 2])
        y, keys, _ = grouped(s, 4, past, [8, 5], *more, total=12, do_rotary=1, **attrs)
        s.out("Identity", s.slice(y, 0, 0, 1))
        s.out("Identity", s.slice(y, 1, 0, 2))
        s.out("Identity", s.slice(keys, 2, 0, 3 if attrs else 6))
    for length, last, held in ((1, [9, 3], 4), (7, [6], 3), (2, [11], 3)):
        more = *tables, "", s.random(1, 1, length, max(last) + 1)
        y, _, values = grouped(
            s, length, 5, last, *more, do_rotary=1, sliding_window_cache=1, local_window_size=3
        )
        s.outputs.append(y)
        s.out("Identity", s.slice(values, 2, 0, held))


def grouped_quantized_caches(s: Sketch) -> None:
    for bits, kind, scale in ((8, "PER_TENSOR", [1]), (4, "PER_CHANNEL", [1, 2, 1, 16])):
        shape, dtype = (1, 2, 3, 2 * bits), np.int8 if bits == 8 else np.uint8
        inputs = [s.random(1, 2, 16 * heads) for heads in (4, 2, 2)]
        inputs += [s.feed(s.rng.integers(0, 256, shape, np.uint8).view(dtype)) for _ in range(2)]
        inputs += [ints(s, [4]), s.const(np.int32(5)), *[""] * 5]
        inputs += [s.const(s.uniform(*scale, low=2, high=4) / 2**bits) for _ in range(2)]
        attrs = {"k_quant_type": kind, "v_quant_type": kind, "kv_cache_bit_width": bits}
        microsoft(s, "GroupQueryAttention", *inputs, outputs=3, **GROUPS, **attrs)


def grouped_norms(s: Sketch) -> None:
    q, k, v = (s.normal(1, heads, 3, 16) for heads in (4, 2, 2))
    gains = s.normal(16), s.normal(16)
    inputs = [*(s.feed(merged(x)) for x in (q, k, v)), "", "", ints(s, [2]), s.const(np.int32(3))]
    inputs += [*[""] * 7, *map(s.const, gains)]
    epsilons = {"qk_norm_epsilon": 9.0, "q_norm_epsilon": 0.5, "k_norm_epsilon": 0.25}
    microsoft(s, "GroupQueryAttention", *inputs, **GROUPS, **epsilons)
    q = q / np.sqrt(np.mean(q * q, -1, keepdims=True) + 0.5) * gains[0]
    k = k / np.sqrt(np.mean(k * k, -1, keepdims=True) + 0.25) * gains[1]
    expect(s, merged(attend(q, k, v, distance(3, 3) >= 0)))


def multi_head(s: Sketch) -> None:
    x, other = s.random(2, 3, 8), s.random(2, 5, 8)
    op = "MultiHeadAttention"
    microsoft(s, op, x, other, other, unidirectional=1, **HEADS)
    microsoft(s, op, x, x, x, "", ints(s, [[0, 1, 1], [0, 0, 1]]), unidirectional=1, **HEADS)
    lengths = ints(s, [4, 2, 0, 3, 6, 0, 5, 10])
    microsoft(s, op, x, other, other, "", lengths, mask_filter_value=-3.0, **HEADS)

    token, bias = s.random(4, 1, 8), s.weight(24)
    shared = s.random(4, 2, 6, 4), s.random(4, 2, 6, 4), ints(s, [3])
    microsoft(s, op, token, token, token, bias, "", "", *shared, outputs=3, **HEADS)
    beams = ints(s, s.rng.integers(0, 2, (2, 2, 6)))
    inputs = token, token, token, "", s.random(1, 2, 1, 4), *shared, ints(s, [2]), beams, bias
    attrs = {
        "past_present_share_buffer": 1,
        "output_qk": 0,
        "scale": 0.4,
        "mask_filter_value": -9.0,
    }
    s.outputs += s.multi("DecoderMasked" + op, inputs, 3, domain=MICROSOFT, **attrs, **HEADS)


def multi_head_scores(s: Sketch) -> None:
    q, k, v = (s.normal(1, 2, length, 4) for length in (3, 5, 5))
    inputs = [s.feed(merged(x)) for x in (q, k, v)]
    microsoft(s, "MultiHeadAttention", *inputs, outputs=4, **HEADS)
    expect(s, merged(attend(q, k, v, True)), k, v, q @ k.swapaxes(-1, -2) / 2)


def rotated(x: Array, positions: Array, width: int) -> Array:
    angles = positions[:, None] / 10000 ** (np.arange(0, width, 2) / width)
    pairs = (x[..., : width // 2] + 1j * x[..., width // 2 : width]) * np.exp(1j * angles)
    return np.concatenate([pairs.real, pairs.imag, x[..., width:]], -1)


def projected_attention(s: Sketch) -> None:
    """What only ONNX Runtime's CUDA kernel has: a rotation, a shared buffer, a square mask."""
    x, weight, buffer = s.normal(1, 2, 8), s.normal(8, 48, scale=0.3), s.normal(2, 1, 2, 6, 8)
    q, k, v = (x @ weight).reshape(1, 2, 3, 2, 8).transpose(2, 0, 3, 1, 4)
    projection = s.feed(x), s.const(weight), s.const(np.zeros(48))
    attrs = {
        "do_rotary": 1,
        "rotary_embedding_dim": 4,
        "past_present_share_buffer": 1,
        "unidirectional": 1,
    }
    inputs = *projection, "", s.feed(buffer), "", ints(s, [3])
    microsoft(s, "Attention", *inputs, outputs=2, qkv_hidden_sizes=[16] * 3, **attrs, **HEADS)
    present = buffer.copy()
    present[..., 3:5, :] = rotated(k, np.arange(3, 5), 4), v
    keys, values = present[..., :5, :]
    expect(
        s,
        merged(attend(rotated(q, np.arange(3, 5), 4), keys, values, distance(2, 5) >= 0)),
        present,
    )

    square = np.tril(np.ones((1, 1, 4, 4), np.int32))
    microsoft(
        s, "Attention", *projection, s.feed(square), scale=8**-0.5, mask_filter_value=-1e9, **HEADS
    )
    expect(s, merged(attend(q, k, v, square[..., :2, :2])))


def rotations(s: Sketch) -> None:
    x, tables = s.random(2, 3, 32), (s.weight(9, 6), s.weight(9, 6))
    ids = ints(s, s.rng.integers(0, 9, (3, 2, 3)), np.int64)
    attrs = {"num_heads": 2, "rotary_embedding_dim": 12, "scale": 1.0, "is_packed_batching": 0}
    for layout in (0, 1):
        microsoft(
            s,
            "MRotaryEmbedding",
            x,
            ids,
            *tables,
            mrope_section=[3, 2, 1],
            mrope_layout=layout,
            interleaved=layout,
            **attrs,
        )
    microsoft(s, "RotaryEmbedding", x, ints(s, [2], np.int64), *tables, **attrs)


def position_biases(s: Sketch) -> None:
    """The buckets are those of T5's definition."""
    table, ahead = s.normal(2, 8), np.arange(12) - np.arange(12)[:, None]
    lengths = s.const(np.int64(12)), s.const(np.int64(12))
    for both in (0, 1):
        microsoft(
            s,
            "RelativePositionBias",
            s.const(table.reshape(8, 2)),
            *lengths,
            max_distance=9,
            is_bidirectional=both,
        )
        far, count = (np.abs(ahead), 4) if both else (np.maximum(-ahead, 0), 8)
        exact = count // 2
        wide = exact + (np.log(np.maximum(far, 1) / exact) / np.log(9 / exact) * exact).astype(int)
        buckets = np.where(far < exact, far, np.minimum(wide, count - 1))
        expect(s, table[None, :, buckets + both * count * (ahead > 0)])

    q, shift, bias = s.normal(1, 2, 3, 4), s.normal(8), s.normal(1, 2, 3, 3)
    weight, offset, gain = s.normal(4, 6), s.normal(6), s.normal(1, 2, 1, 1)
    inputs = s.feed(merged(q)), *map(s.const, (shift, bias, weight, offset, gain))
    microsoft(s, "GatedRelativePositionBias", *inputs, **HEADS)
    gates = sigmoid(((q + shift.reshape(2, 1, 4)) @ weight + offset).reshape(1, 2, 3, 2, 3).sum(-1))
    expect(s, (gates[..., :1] * (gates[..., 1:] * gain - 1) + 2) * bias)

    angles, halves = s.normal(1, 3, 4), [s.normal(1, 2, 3, 4) for _ in range(4)]
    microsoft(s, "GemmaRotaryEmbedding", s.feed(angles), *map(s.feed, halves), outputs=2)
    expect(s, *(halves[i] * np.cos(angles) + halves[i + 1] * np.sin(angles) for i in (0, 2)))


def linear_layers(s: Sketch) -> None:
    """40 tokens make a loop."""
    for length in (3, 40):
        q, k, v = (s.random(1, length, 8, scale=0.3) for _ in range(3))
        gates = s.random(1, length, 2), s.weight(2), s.const([-0.5, -0.2]), s.random(1, length, 2)
        decay, rate = s.multi("LinearAttentionGate", gates, 2, domain=MICROSOFT)
        attrs = {"q_num_heads": 2, "kv_num_heads": 2, "chunk_size": 8, "state_window": 0}
        inputs: tuple[str, ...] = q, k, v, s.random(1, 2, 4, 4), decay, rate
        microsoft(
            s, "LinearAttention", *inputs, outputs=2, update_rule="gated_delta", scale=0.7, **attrs
        )
    inputs = s.random(1, 3, 5), s.weight(3, 1, 3), s.weight(3), s.random(1, 3, 4)
    microsoft(s, "CausalConvWithState", *inputs, outputs=2, dilation=2, activation="silu", ndim=1)
    microsoft(
        s,
        "GatedRMSNorm",
        s.random(2, 8),
        s.weight(4),
        s.random(2, 8),
        activation="sigmoid",
        epsilon=0.1,
    )


BUILDERS = (
    hidden_rows,
    grouped_prompts,
    grouped_chunks,
    grouped_quantized_caches,
    grouped_norms,
    multi_head,
    multi_head_scores,
    projected_attention,
    rotations,
    position_biases,
    linear_layers,
)
