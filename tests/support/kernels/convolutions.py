"""Convolutions and pools."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from models.harness.sketch import Builders, Sketch

Shape = tuple[int, ...]


def layer(c: Sketch, x: str, inputs: int, outputs: int, window: Sequence[int], **attrs: Any) -> str:
    """Padded to keep the size, unless `attrs` say otherwise."""
    depth = inputs // attrs.get("group", 1)
    weight = c.weight(outputs, depth, *window, terms=depth * math.prod(window))
    attrs.setdefault("pads", [size // 2 for size in window] * 2)
    return c.op("Conv", x, weight, c.weight(outputs, terms=4), **attrs)


def conv(c: Sketch, image: Shape, outputs: int, window: Shape, **attrs: Any) -> None:
    c.out("Relu", layer(c, c.random(*image), image[1], outputs, window, **attrs))


def transposed(c: Sketch, image: Shape, outputs: int, window: Shape, **attrs: Any) -> None:
    depth = outputs // attrs.get("group", 1)
    weight = c.weight(image[1], depth, *window, terms=image[1])
    c.out("ConvTranspose", c.random(*image), weight, c.weight(outputs), **attrs)


def weight_as_input(c: Sketch) -> None:
    c.out("Conv", c.random(2, 16, 9, 9), c.random(24, 16, 3, 3, scale=1 / 12))


def padded_producer(c: Sketch) -> None:
    """The border is zero, not the sigmoid of zero."""
    c.out("Identity", layer(c, c.op("Sigmoid", c.random(1, 16, 10, 10)), 16, 16, (3, 3)))


def batch_norm(c: Sketch, x: str, channels: int) -> str:
    gain, variance = (c.const(c.uniform(channels, low=0.5, high=1.5)) for _ in range(2))
    bias, mean = (c.weight(channels, terms=4) for _ in range(2))
    return c.op("BatchNormalization", x, gain, bias, mean, variance)


def bottleneck(c: Sketch, batch: int, width: int, size: int, stride: int) -> None:
    x = c.random(batch, 2 * width, size, size)
    h = c.op("Relu", batch_norm(c, layer(c, x, 2 * width, width, (1, 1)), width))
    h = c.op("Relu", layer(c, h, width, width, (3, 3), strides=[stride] * 2))
    shortcut = layer(c, x, 2 * width, 4 * width, (1, 1), strides=[stride] * 2)
    c.out("Relu", c.op("Add", layer(c, h, width, 4 * width, (1, 1)), shortcut))


def inverted_residual(c: Sketch) -> None:
    def relu6(x: str) -> str:
        return c.op("Clip", x, c.const(0.0), c.const(6.0))

    x = c.random(1, 24, 14, 14)
    h = relu6(layer(c, relu6(layer(c, x, 24, 144, (1, 1))), 144, 144, (3, 3), group=144))
    c.out("Add", layer(c, h, 144, 24, (1, 1)), x)


def expanded(c: Sketch, image: Shape, width: int, window: Shape, **attrs: Any) -> None:
    """The border that the windows read is zero, not the sigmoid of the bias."""
    x = c.op("Sigmoid", layer(c, c.random(*image), image[1], width, (1, 1)))
    x = c.op("Relu", layer(c, x, width, width, window, group=width, **attrs))
    c.out("Identity", layer(c, x, width, 8, (1, 1)))


def pooled(c: Sketch, **attrs: Any) -> None:
    """Most values are negative, so a border of zeros would show."""
    x = c.op("Sub", layer(c, c.random(3, 16, 13, 17), 16, 40, (3, 3)), c.const(2.0))
    c.out("MaxPool", x, **attrs)


def prepared_pixels(c: Sketch) -> None:
    """Bytes with their channels last. The border is zero after the shift, not before it."""
    pixels = c.feed(c.rng.integers(256, size=(2, 21, 34, 3), dtype=np.uint8))
    x = c.op("Sub", c.op("Div", c.op("Cast", pixels, to=c.element), c.const(128.0)), c.const(1.0))
    c.out("Relu", layer(c, c.transpose(x, 0, 3, 1, 2), 3, 16, (3, 3), strides=[2, 2]))


def thin_residual(c: Sketch, image: Shape, width: int) -> None:
    """As in a small detector, where it reads half of a layer's channels and joins them again."""
    x = c.op("Sigmoid", layer(c, c.random(image[0], 8, *image[1:]), 8, 2 * width, (1, 1)))
    halves = c.multi("Split", [x], 2, axis=1, num_outputs=2)
    inner = c.op("Sigmoid", layer(c, halves[1], width, 8, (3, 3)))
    deeper = c.op("Add", layer(c, inner, 8, width, (3, 3)), halves[1])
    c.out("Relu", layer(c, c.op("Concat", *halves, deeper, axis=1), 3 * width, 8, (1, 1)))


def thin_decoder(c: Sketch) -> None:
    """As a small UNet ends: joined, enlarged, transposed and reflected inputs, all thin."""
    x = c.random(2, 8, 12, 14)
    fine, other = (c.op("Relu", layer(c, x, 8, 8, (size, size))) for size in (1, 3))
    coarse = layer(c, c.op("Concat", fine, other, axis=1), 16, 16, (3, 3), strides=[2, 2])
    enlarged = c.op("Resize", coarse, "", c.const(np.array([1, 1, 2, 2], np.float32)))
    c.out("Identity", layer(c, c.op("Concat", enlarged, x, axis=1), 24, 8, (3, 3)))
    options = {"strides": [2, 2], "pads": [1] * 4}
    c.out("ConvTranspose", other, c.weight(8, 16, 4, 4, terms=32), **options)
    reflected = c.op("Pad", fine, c.const([0, 0, 1, 1] * 2), mode="reflect")
    c.out("Identity", layer(c, reflected, 8, 16, (3, 3), pads=[0] * 4))


def gated_signal(c: Sketch) -> None:
    """As in a Conformer."""
    x = layer(c, c.random(2, 24, 37), 24, 64, (3,))
    up, gate = c.multi("Split", [x], 2, axis=1, num_outputs=2)
    c.out("Mul", up, c.op("Sigmoid", gate))


def normed_signal(c: Sketch) -> None:
    x = layer(c, c.random(2, 8, 8209, mean=1), 8, 520, (1,))
    normed = c.op("InstanceNormalization", x, c.weight(520), c.weight(520))
    c.out("Identity", layer(c, normed, 520, 8, (1,)))


def squeeze_excite(c: Sketch) -> None:
    x = layer(c, c.random(2, 32, 7, 7), 32, 64, (1, 1))
    squeezed = c.op("Relu", layer(c, c.op("GlobalAveragePool", x), 64, 12, (1, 1)))
    c.out("Mul", x, c.op("Sigmoid", layer(c, squeezed, 12, 64, (1, 1))))


def normed_planes(c: Sketch, channels: int, plane: tuple[int, int], groups: int) -> None:
    """Large enough for statistics in two rounds. PyTorch writes GroupNorm in this way."""
    x = layer(c, c.random(2, 8, *plane, mean=1), 8, channels, (1, 1))
    gain, bias = c.weight(groups), c.weight(groups)
    normed = c.op("InstanceNormalization", c.reshape(x, 2, groups, -1), gain, bias)
    c.out("Identity", layer(c, c.reshape(normed, 2, channels, *plane), channels, 8, (1, 1)))
    c.out("GlobalAveragePool", c.op("Relu", x))


def enlarged(c: Sketch) -> None:
    x = layer(c, c.random(2, 8, 6, 5), 8, 64, (1, 1))
    x = c.op("ConvTranspose", x, c.weight(64, 64, 2, 2, terms=64), c.weight(64), strides=[2, 2])
    x = c.op("Relu", batch_norm(c, x, 64))
    options = {"strides": [2, 3], "pads": [1, 4, 0, 1], "output_padding": [1, 2]}
    c.out("ConvTranspose", x, c.weight(64, 3, 3, 7, terms=256), **options)


def joined_channels(c: Sketch) -> None:
    """As in detectors: halves of one layer, a layer that reads one half, and an enlarged layer."""
    x = layer(c, c.random(2, 8, 6, 10), 8, 128, (1, 1))
    halves = c.multi("Split", [c.op("Relu", x)], 2, axis=1, num_outputs=2)
    deeper = c.op("Add", layer(c, halves[1], 64, 64, (3, 3)), halves[1])
    coarse = layer(c, deeper, 64, 16, (3, 3), strides=[2, 2])
    enlarged = c.op("Resize", coarse, "", c.const(np.array([1, 1, 2, 2], np.float32)))
    c.out("Relu", layer(c, c.op("Concat", *halves, enlarged, deeper, axis=1), 208, 8, (1, 1)))


def dense_block(c: Sketch) -> None:
    """The parts of a Concat have other readers: windows, a residual and a pool."""
    first = c.op("Relu", layer(c, c.random(2, 8, 6, 10), 8, 128, (1, 1)))
    second = c.op("Relu", layer(c, c.slice(first, 1, 64, 128), 64, 64, (3, 3)))
    third = c.op("Add", layer(c, second, 64, 64, (3, 3)), second)
    c.out("Relu", layer(c, c.op("Concat", second, first, third, axis=1), 256, 8, (1, 1)))
    c.out("MaxPool", third, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)


def growing_block(c: Sketch, activated: bool) -> None:
    """Each layer reads all before it: as in DenseNet if those are activated again, or in ESRGAN."""
    parts = [layer(c, c.random(2, 8, 6, 10), 8, 32, (1, 1))]
    for width in range(32, 112, 16):
        x = c.op("Concat", *parts, axis=1)
        if activated:
            x = c.op("Relu", c.op("Mul", x, c.weight(width, 1, 1)))
        parts.append(layer(c, x, width, 16, (3, 3)))
    c.out("Identity", layer(c, c.op("Concat", *parts[2:5], axis=1), 48, 8, (1, 1)))
    c.out("Identity", layer(c, c.op("Concat", *parts, axis=1), 112, 8, (1, 1)))


def smooth_pyramid(c: Sketch) -> None:
    """As in a segmenter's head: interpolated images, one of them twice, and one that is not."""
    fine = layer(c, c.random(1, 8, 75, 75), 8, 24, (1, 1))
    coarse = [layer(c, fine, 24, 24, (3, 3), strides=[stride] * 2) for stride in (2, 5, 75)]
    sizes = c.const([1, 24, 75, 75])
    parts = [c.op("Resize", x, "", "", sizes, mode="linear") for x in coarse]
    c.out("Relu", layer(c, c.op("Concat", *parts, fine, parts[0], axis=1), 120, 8, (1, 1)))


def pyramid(c: Sketch) -> None:
    """Layers that mix an enlarged image with a fine one, on either side of it."""

    def enlarge(x: str, *factors: int) -> str:
        return c.op("Resize", x, "", c.const(np.array([1, 1, *factors], np.float32)))

    fine = c.op("Relu", layer(c, c.random(2, 8, 12, 18), 8, 32, (1, 1)))
    coarse = c.op("Relu", layer(c, fine, 32, 64, (3, 3), strides=[2, 2]))
    mixed = c.op(
        "Relu", layer(c, c.op("Concat", enlarge(coarse, 2, 2), fine, axis=1), 96, 40, (1, 1))
    )
    coarse = layer(c, mixed, 40, 24, (3, 3), strides=[2, 3])
    c.out(
        "Relu", layer(c, c.op("Concat", mixed, fine, enlarge(coarse, 2, 3), axis=1), 96, 16, (1, 1))
    )


def odd_pyramids(c: Sketch) -> None:
    """A pooled image, a signal, and what must stay whole: a stride, a window and a shifted copy."""
    fine = c.random(2, 16, 6, 6)
    pooled = c.op("Expand", c.random(2, 24, 1, 1), c.const([2, 24, 6, 6]))
    c.out("Identity", layer(c, c.op("Concat", fine, pooled, axis=1), 40, 9, (1, 1)))
    signal = c.op("Resize", c.random(2, 5, 7), "", c.const(np.array([1, 1, 4], np.float32)))
    c.out("Identity", layer(c, c.op("Concat", signal, c.random(2, 3, 28), axis=1), 8, 6, (1,)))
    scales = c.const(np.array([1, 1, 2, 2], np.float32))
    for window, stride, rounding in [(1, 2, "floor"), (3, 1, "floor"), (1, 1, "ceil")]:
        options = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": rounding}
        joined = c.op(
            "Concat", c.op("Resize", c.random(2, 8, 3, 3), "", scales, **options), fine, axis=1
        )
        c.out("Identity", layer(c, joined, 24, 8, (window, window), strides=[stride] * 2))


def spoilt_groups(c: Sketch) -> None:
    """A NaN or an infinity stays in its group, though a GPU multiplies several groups at once."""
    for image, outputs, groups, window in [
        ((2, 64, 6, 5), 64, 16, (3, 3)),
        ((1, 48, 5, 5), 96, 2, (3, 3)),
        ((1, 9, 5, 4), 15, 3, (3, 3)),
        ((1, 32, 1, 2), 32, 4, (1, 1)),
        ((1, 32, 9), 24, 4, (5,)),
    ]:
        values = c.normal(*image)
        values[0, 1].flat[0], values[-1, -1].flat[-1] = np.nan, np.inf
        x = c.feed(values)
        convolved = [layer(c, x, image[1], outputs, window, group=groups) for _ in range(3)]
        c.out("Neg", convolved[0])
        c.out("Add", *convolved[1:])


def spoilt_neighbours(c: Sketch) -> None:
    """A NaN or an infinity just beyond a window stays out of it, though one load takes both."""
    for channels, window, stride in [(3, 7, 2), (1, 3, 2), (4, 5, 4)]:
        values = c.normal(1, channels, 18, 40)
        values[0, 0, 3, ::9], values[0, -1, 14, 4::9] = np.nan, np.inf
        c.out("Neg", layer(c, c.feed(values), channels, 16, (window,) * 2, strides=[stride] * 2))


def narrow_groups(c: Sketch) -> None:
    x = layer(c, c.random(2, 8, 9, 9), 8, 128, (1, 1))
    x = c.op("Relu", layer(c, x, 128, 128, (3, 3), group=32))
    c.out("Identity", layer(c, x, 128, 16, (1, 1)))


def wide_groups(c: Sketch) -> None:
    """Groups with enough channels for the copy engine, of a whole image, a slice and a signal."""
    x = layer(c, c.random(2, 8, 9, 13), 8, 192, (1, 1))
    c.out("Relu", layer(c, x, 192, 96, (3, 3), group=6))
    c.out("Relu", layer(c, x, 192, 72, (3, 3), group=3, strides=[2, 2], dilations=[1, 2]))
    c.out("Relu", layer(c, c.slice(x, 1, 64, 192), 128, 48, (3, 1), group=2))
    signal = layer(c, c.random(2, 8, 50), 8, 128, (1,))
    c.out("Relu", layer(c, signal, 128, 64, (5,), group=4))


def interpolated(c: Sketch) -> None:
    x = layer(c, c.random(1, 8, 5, 7), 8, 16, (1, 1))
    for mode, height, width in (
        ("half_pixel", 10, 28),
        ("align_corners", 13, 9),
        ("asymmetric", 4, 21),
    ):
        sizes = c.const([1, 16, height, width])
        x = c.op("Resize", x, "", "", sizes, mode="linear", coordinate_transformation_mode=mode)
        x = layer(c, x, 16, 16, (1, 1))
    c.out("Identity", x)


def shallow_heads(c: Sketch) -> None:
    """As in MobileViT, whose heads are not a whole number of packets."""
    x = c.random(2, 19, 40)
    q, k, v = (
        c.transpose(c.reshape(c.linear(x, 40, 40), 2, 19, 2, 20), *order)
        for order in ((0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3))
    )
    weights = c.op("Softmax", c.op("Mul", c.op("MatMul", q, k), c.const(0.25)))
    c.out("Identity", c.op("MatMul", weights, v))


def whole_range(c: Sketch) -> None:
    """As a dynamic quantiser finds it, after a norm."""
    x = c.op("LayerNormalization", c.random(2, 70, 128), c.weight(128))
    low, high = c.op("ReduceMin", x), c.op("ReduceMax", x)
    c.out("Div", c.op("Sub", x, low), c.op("Sub", high, low))


def stem_and_pool(c: Sketch, height: int = 62, width: int = 66, channels: int = 64) -> None:
    x = c.op("Relu", layer(c, c.random(2, 3, height, width), 3, channels, (7, 7), strides=[2, 2]))
    c.out("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)


def pool(c: Sketch, op_type: str, image: Shape, **attrs: Any) -> None:
    c.exact = "Max" in op_type
    c.out(op_type, c.random(*image, mean=-1), **attrs)  # Negative, so that zero padding shows.


def max_pool_indices(c: Sketch) -> None:
    c.exact = True
    x = c.random(2, 3, 9, 8)
    c.outputs += c.multi("MaxPool", [x], 2, kernel_shape=[2, 3], strides=[2, 1])


def quantized(c: Sketch) -> None:
    x, w = (c.rng.integers(256, size=s).astype(np.uint8) for s in ((1, 5, 9, 9), (7, 5, 3, 3)))
    c.out("ConvInteger", c.feed(x), c.const(w), c.const(np.uint8(100)), pads=[1] * 4)


DENSE: Builders = {
    "patches": partial(
        conv, image=(2, 3, 64, 80), outputs=96, window=(16, 16), strides=[16, 16], pads=[0] * 4
    ),
    "pointwise": partial(conv, image=(1, 64, 28, 28), outputs=256, window=(1, 1)),
    "three_by_three": partial(conv, image=(3, 64, 14, 14), outputs=64, window=(3, 3)),
    "deep": partial(conv, image=(1, 512, 7, 7), outputs=512, window=(3, 3)),
    "strided": partial(conv, image=(2, 128, 15, 18), outputs=72, window=(3, 3), strides=[2, 2]),
    "dilated": partial(conv, image=(1, 32, 17, 19), outputs=40, window=(3, 3), dilations=[2, 3]),
    "uneven_padding": partial(
        conv, image=(2, 64, 11, 9), outputs=32, window=(2, 5), pads=[0, 3, 2, 1], strides=[1, 2]
    ),
    "odd_channels": partial(conv, image=(2, 13, 10, 11), outputs=21, window=(3, 3)),
    "last_layer": partial(conv, image=(1, 32, 33, 35), outputs=3, window=(3, 3)),
    "last_layer_of_a_signal": partial(conv, image=(2, 10, 601), outputs=1, window=(7,)),
    "padded_producer": padded_producer,
    "bottleneck": partial(bottleneck, batch=2, width=64, size=14, stride=2),
}
# Thin layers, and convolutions with the windows after them.
WINDOWS: Builders = {
    "expanded": partial(expanded, image=(1, 16, 23, 19), width=72, window=(3, 3)),
    "expanded_deep": partial(expanded, image=(2, 200, 7, 7), width=160, window=(5, 5)),
    "expanded_strided": partial(
        expanded, image=(2, 24, 30, 15), width=32, window=(5, 3), strides=[2, 1], pads=[1, 0, 2, 1]
    ),
    "expanded_dilated": partial(
        expanded, image=(1, 8, 11, 12), width=24, window=(3, 2), dilations=[2, 3], strides=[1, 2]
    ),
    "expanded_lines": partial(expanded, image=(1, 32, 9, 33), width=64, window=(1, 7)),
    "prepared_pixels": prepared_pixels,
    "first_of_one_channel": partial(conv, image=(3, 1, 28, 28), outputs=104, window=(5, 5)),
    "first_of_four_channels": partial(
        conv, image=(1, 4, 37, 41), outputs=96, window=(4, 3), strides=[4, 1], dilations=[1, 2]
    ),
    "stem_and_pool": stem_and_pool,
    "pooled": partial(pooled, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
    "pooled_to_the_ceiling": partial(pooled, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1),
}
THIN: Builders = {
    "thin_to_eight": partial(conv, image=(2, 16, 19, 35), outputs=8, window=(3, 3)),
    "thin_strided": partial(conv, image=(1, 16, 37, 22), outputs=32, window=(3, 3), strides=[2, 2]),
    "thin_of_three_cells": partial(
        conv, image=(3, 24, 13, 17), outputs=72, window=(2, 4), dilations=[3, 1], pads=[2, 0, 1, 3]
    ),
    "thin_five_by_five": partial(conv, image=(1, 8, 18, 33), outputs=24, window=(5, 5)),
    "thin_residual": partial(thin_residual, image=(2, 21, 18), width=16),
    "thin_decoder": thin_decoder,
    "spoilt_neighbours": spoilt_neighbours,
    "first_to_eight": partial(conv, image=(2, 3, 23, 40), outputs=8, window=(3, 3)),
}
SPECIAL: Builders = {
    "grouped": partial(conv, image=(2, 64, 12, 12), outputs=64, window=(3, 3), group=4),
    "grouped_odd": partial(conv, image=(1, 9, 8, 7), outputs=15, window=(3, 3), group=3),
    "depthwise_strided": partial(
        conv, image=(2, 96, 15, 15), outputs=96, window=(3, 3), group=96, strides=[2, 2]
    ),
    "depthwise_7x7": partial(conv, image=(1, 40, 14, 14), outputs=40, window=(7, 7), group=40),
    "depthwise_doubling": partial(conv, image=(1, 5, 9, 9), outputs=10, window=(3, 3), group=5),
    "inverted_residual": inverted_residual,
    "squeeze_excite": squeeze_excite,
    "one_dimension": partial(conv, image=(2, 80, 301), outputs=48, window=(3,), strides=[2]),
    "three_dimensions": partial(conv, image=(1, 8, 5, 9, 7), outputs=16, window=(3, 3, 3)),
    "transposed": partial(
        transposed, image=(2, 32, 7, 9), outputs=16, window=(4, 4), strides=[2, 2], pads=[1] * 4
    ),
    "transposed_grouped": partial(
        transposed, image=(1, 6, 11), outputs=4, window=(3,), strides=[3], group=2, dilations=[2]
    ),
    "transposed_signal": partial(
        transposed, image=(2, 64, 33), outputs=16, window=(16,), strides=[8], pads=[4, 4], group=2
    ),
    "gated_signal": gated_signal,
    "enlarged": enlarged,
    "whole_range": whole_range,
    "interpolated": interpolated,
    "shallow_heads": shallow_heads,
    "joined_channels": joined_channels,
    "dense_block": dense_block,
    "growing_block": partial(growing_block, activated=False),
    "growing_activated_block": partial(growing_block, activated=True),
    "smooth_pyramid": smooth_pyramid,
    "pyramid": pyramid,
    "odd_pyramids": odd_pyramids,
    "narrow_groups": narrow_groups,
    "wide_groups": wide_groups,
    "spoilt_groups": spoilt_groups,
    "instance_norm_prime_plane": partial(normed_planes, channels=16, plane=(1, 4099), groups=16),
    "group_norm_prime_plane": partial(normed_planes, channels=64, plane=(1, 1031), groups=4),
    "group_norm_planes": partial(normed_planes, channels=40, plane=(42, 42), groups=4),
    "instance_norm_planes": partial(normed_planes, channels=16, plane=(66, 66), groups=16),
    "weight_as_input": weight_as_input,
}
POOLS: Builders = {
    "max_pool": partial(
        pool, op_type="MaxPool", image=(2, 5, 13, 12), kernel_shape=[3, 3], pads=[1] * 4
    ),
    "max_pool_dilated": partial(
        pool, op_type="MaxPool", image=(1, 8, 31), kernel_shape=[3], dilations=[2], strides=[2]
    ),
    "max_pool_indices": max_pool_indices,
    "average_pool": partial(
        pool, op_type="AveragePool", image=(2, 16, 9, 9), kernel_shape=[3, 3], pads=[1] * 4
    ),
    "average_pool_3d": partial(
        pool, op_type="AveragePool", image=(1, 3, 6, 6, 7), kernel_shape=[2] * 3, strides=[2] * 3
    ),
    "global_average_pool": partial(pool, op_type="GlobalAveragePool", image=(3, 130, 7, 7)),
    "global_max_pool": partial(pool, op_type="GlobalMaxPool", image=(1, 3, 65, 67)),
}
LARGE: Builders = {
    "expanded_many": partial(expanded, image=(12, 24, 57, 56), width=144, window=(3, 3)),
    "persistent_bottleneck": partial(bottleneck, batch=16, width=64, size=56, stride=1),
    "persistent_strided": partial(
        conv, image=(24, 128, 55, 57), outputs=128, window=(3, 3), strides=[2, 2]
    ),
    "normed_signal": normed_signal,
    "group_norm_large": partial(normed_planes, channels=64, plane=(512, 500), groups=8),
    "persistent_stem": partial(
        conv, image=(8, 3, 224, 224), outputs=64, window=(7, 7), strides=[2, 2]
    ),
}
INTEGERS: Builders = {"conv_uint8": quantized}
