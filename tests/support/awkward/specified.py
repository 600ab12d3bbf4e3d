"""Operators whose specification says more than compilers tend to read. Each has its formula."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from models.harness.compare import Array
from models.harness.sketch import Sketch

MICROSOFT = "com.microsoft"


def attend(q: Array, k: Array, v: Array, visible: Any, sink: Any = None, cap: float = 0) -> Array:
    """Attention over [batch, heads, length, size] in float64; a row that sees nothing is zero."""
    k, v = (np.repeat(t, q.shape[1] // t.shape[1], 1).astype(np.float64) for t in (k, v))
    scores = q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])
    weights = np.exp(cap * np.tanh(scores / cap) if cap else scores) * visible
    total = weights.sum(-1, keepdims=True)
    if sink is not None:
        total = total + np.exp(sink)[:, None, None]
    return weights / np.where(total > 0, total, 1) @ v


def merged(x: Array) -> Array:
    """[batch, heads, length, size] as [batch, length, heads * size]."""
    batch, heads, length, size = x.shape
    return np.ascontiguousarray(x.transpose(0, 2, 1, 3)).reshape(batch, length, heads * size)


def distance(queries: int, keys: int) -> Array:
    """How far each key lies before each query, when the queries are the last positions."""
    return np.arange(keys - queries, keys)[:, None] - np.arange(keys)


def grouped_attention(
    c: Sketch, queries: int, fresh: int, past: int, more: Sequence[str] = (), **attributes: Any
) -> tuple[Array, Array, Array]:
    """Add a GroupQueryAttention; return its queries and all its keys and values."""
    c.opsets[MICROSOFT] = 1
    q, k, v = c.normal(1, 4, queries, 16), c.normal(1, 2, fresh, 16), c.normal(1, 2, fresh, 16)
    old_k, old_v = c.normal(1, 2, past, 16), c.normal(1, 2, past, 16)
    inputs = [c.input(name, merged(t)) for name, t in zip("qkv", (q, k, v), strict=True)]
    inputs += [c.input("past_key", old_k), c.input("past_value", old_v)]
    inputs += [c.input("last", np.array([past + fresh - 1], np.int32))]
    inputs += [c.const(np.int32(past + fresh)), *more]
    attributes |= {"domain": MICROSOFT, "num_heads": 4, "kv_num_heads": 2}
    c.outputs.append(c.multi("GroupQueryAttention", inputs, 3, **attributes)[0])
    return q, np.concatenate([old_k, k], 2), np.concatenate([old_v, v], 2)


def linear_along(x: Array, axis: int, places: Array) -> Array:
    """Interpolate linearly at fractional places along an axis, holding the edges."""
    return np.apply_along_axis(lambda r: np.interp(places, np.arange(len(r)), r), axis, x)


def attention_left_padded_batch(c: Sketch) -> None:
    """A query with no visible key gives zeros, so padding cannot spoil the next layer."""
    c.opsets[""] = 23
    hidden = c.normal(2, 2, 5, 8)
    visible = np.tril(np.ones((2, 1, 5, 5), bool))
    visible[1, :, :, :2] = False
    x, mask = c.input("x", hidden), c.input("mask", visible)
    for name in ("first", "second"):
        x = c.result(name, "Add", x, c.op("Attention", x, x, x, mask))
    first = hidden + attend(hidden, hidden, hidden, visible)
    c.by_formula = [first, first + attend(first, first, first, visible)]


def attention_causal_in_static_cache(c: Sketch) -> None:
    """With nonpad_kv_seqlen a causal query sits at the end of the valid keys, not at key 0."""
    c.opsets[""] = 24
    q, k, v, lengths = c.normal(2, 4, 1, 8), c.normal(2, 2, 9, 8), c.normal(2, 2, 9, 8), [7, 4]
    inputs = [c.input(name, t) for name, t in zip("qkv", (q, k, v), strict=True)]
    c.result(
        "y", "Attention", *inputs, "", "", "", c.input("valid", np.array(lengths)), is_causal=1
    )
    c.by_formula = [attend(q, k, v, np.arange(9) < np.reshape(lengths, (2, 1, 1, 1)))]


def attention_sliding_window(c: Sketch) -> None:
    """Attention-25 hides the keys more than left_window_size before a query."""
    c.opsets[""] = 25
    q, k, v = (c.normal(1, 2, 7, 8) for _ in range(3))
    c.result("y", "Attention", c.feed(q), c.feed(k), c.feed(v), is_causal=1, left_window_size=2)
    c.by_formula = [attend(q, k, v, (distance(7, 7) >= 0) & (distance(7, 7) <= 2))]


def grouped_attention_not_causal(c: Sketch) -> None:
    """GroupQueryAttention with causal=0 lets every query see every key."""
    q, k, v = grouped_attention(c, 4, 4, 0, causal=0)
    c.by_formula = [merged(attend(q, k, v, True))]


def grouped_attention_borrowed_cache(c: Sketch) -> None:
    """A layer with empty keys and values attends to a cache that another layer filled."""
    q, k, v = grouped_attention(c, 2, 0, 6)
    c.by_formula = [merged(attend(q, k, v, distance(2, 6) >= 0))]


def grouped_attention_with_sinks(c: Sketch) -> None:
    """head_sink adds one logit for each head to the softmax's denominator."""
    sink = c.normal(4)
    q, k, v = grouped_attention(c, 1, 1, 5, ["", "", "", "", c.const(sink)])
    c.by_formula = [merged(attend(q, k, v, True, sink))]


def resize_align_corners_by_scale(c: Sketch) -> None:
    """align_corners maps corner to corner even when size times scale is not a whole number."""
    image = c.normal(1, 2, 7, 9)
    c.result(
        "y",
        "Resize",
        c.input("x", image),
        "",
        c.const([1, 1, 1.5, 1.5]),
        mode="linear",
        coordinate_transformation_mode="align_corners",
    )
    rows = linear_along(image, 2, np.linspace(0, 6, 10))
    c.by_formula = [linear_along(rows, 3, np.linspace(0, 8, 13))]


def resize_nearest_exact_tie(c: Sketch) -> None:
    """A source coordinate of exactly 14.5 goes up under round_prefer_ceil."""
    line = c.normal(1, 2, 1, 20)
    c.result(
        "y",
        "Resize",
        c.input("x", line),
        "",
        "",
        c.const([1, 2, 1, 6]),
        mode="nearest",
        nearest_mode="round_prefer_ceil",
    )
    # In integers, so that no rounding can move the tie.
    c.by_formula = [line[..., (2 * np.arange(6) + 1) * 20 // 12]]


def unpool_to_odd_size(c: Sketch) -> None:
    """MaxUnpool's indices count within output_shape, as those of the MaxPool before it do."""
    image = c.normal(1, 1, 5, 7)
    window: dict[str, Any] = {"kernel_shape": [2, 2], "strides": [2, 2]}
    x = c.input("x", image)
    pooled = c.multi("MaxPool", [x], 2, **window)
    c.result("y", "MaxUnpool", *pooled, c.op("Shape", x), **window)
    peaks = image[..., :4, :6].reshape(2, 2, 3, 2).max((1, 3))
    c.by_formula = [image * np.isin(image, peaks)]


def four_bit_weights_in_activation_order(c: Sketch) -> None:
    """MatMulNBits with g_idx takes each weight's scale from the block that g_idx names."""
    c.opsets[MICROSOFT] = 1
    x, levels = c.normal(3, 64), c.rng.integers(0, 16, (8, 64), np.uint8)
    scales = c.uniform(8, 4, low=0.01, high=0.05)
    blocks = c.rng.permutation(np.arange(64) // 16).astype(np.int32)
    packed = (levels[:, ::2] | levels[:, 1::2] << 4).reshape(8, 4, 8)
    c.result(
        "y",
        "MatMulNBits",
        c.input("x", x),
        c.const(packed),
        c.const(scales),
        "",
        c.const(blocks),
        domain=MICROSOFT,
        K=64,
        N=8,
        bits=4,
        block_size=16,
    )
    c.by_formula = [x @ ((levels - 8.0) * scales[:, blocks]).T]


def mixture_of_experts(c: Sketch) -> None:
    """MoE sends each token to its two best experts and renormalises their weights."""
    c.opsets[MICROSOFT] = 1
    x, logits = c.normal(5, 8), c.normal(5, 4)
    up, down = c.normal(4, 32, 8, scale=0.3), c.normal(4, 8, 16, scale=0.3)
    c.result(
        "y",
        "MoE",
        c.input("x", x),
        c.input("router", logits),
        c.const(up),
        "",
        c.const(down),
        domain=MICROSOFT,
        k=2,
        normalize_routing_weights=1,
        activation_type="swiglu",
        swiglu_fusion=1,
        activation_alpha=1.0,
        activation_beta=0.0,
    )
    shares = np.exp(logits) * (logits >= np.sort(logits)[:, -2:-1])
    both = np.einsum("td,ehd->teh", x, up)
    gated = both[..., ::2] / (1 + np.exp(-both[..., ::2])) * both[..., 1::2]
    c.by_formula = [np.einsum("te,teh,edh->td", shares / shares.sum(1, keepdims=True), gated, down)]


def image_scaler_before_convolution(c: Sketch) -> None:
    """ImageScaler, which old detectors begin with, scales and then adds a bias for each channel."""
    c.opsets[""] = 8
    c.ir_version = 4
    image, weight = c.uniform(1, 3, 4, 4, low=0, high=255), c.normal(2, 3, 1, 1)
    bias = [-0.5, -0.25, 0.125]
    scaled = c.op("ImageScaler", c.input("image", image), scale=1 / 256, bias=bias)
    c.result("y", "Conv", scaled, c.const(weight))
    shifted = image / 256 + np.reshape(bias, (3, 1, 1))
    c.by_formula = [np.einsum("nchw,mc->nmhw", shifted, weight[..., 0, 0])]


def spectrum_of_8192_samples(c: Sketch) -> None:
    """DFT takes the frame lengths that music models use."""
    signal = c.normal(1, 8192, 1, scale=0.01)
    c.result("y", "DFT", c.input("x", signal), onesided=1)
    spectrum = np.fft.rfft(signal[..., 0].astype(np.float64))
    c.by_formula = [np.stack([spectrum.real, spectrum.imag], -1)]


BUILDERS = (
    attention_left_padded_batch,
    attention_causal_in_static_cache,
    attention_sliding_window,
    grouped_attention_not_causal,
    grouped_attention_borrowed_cache,
    grouped_attention_with_sinks,
    resize_align_corners_by_scale,
    resize_nearest_exact_tie,
    unpool_to_odd_size,
    four_bit_weights_in_activation_order,
    mixture_of_experts,
    image_scaler_before_convolution,
    spectrum_of_8192_samples,
)
