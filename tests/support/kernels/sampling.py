"""Images that are read at run-time places, in phases, or through wide and dilated windows."""

from __future__ import annotations

from functools import partial

import numpy as np

from models.harness.sketch import Builders, Sketch
from tests.support.kernels.convolutions import Shape, conv, layer


def deformable_attention(c: Sketch) -> None:
    """Each head samples a few points from each level, and the levels lie in one list of tokens."""
    batch, heads, size, queries, points, levels = 2, 3, 16, 21, 4, [(10, 12), (5, 6), (3, 3)]
    tokens = sum(height * width for height, width in levels)
    values = c.linear(c.random(batch, tokens, 40), 40, heads * size)
    start, samples = 0, []
    for height, width in levels:
        own = c.transpose(c.slice(values, 1, start, start + height * width), 0, 2, 1)
        image = c.reshape(own, batch * heads, size, height, width)
        grid = c.random(batch * heads, queries, points, 2, scale=0.7)
        samples.append(c.op("GridSample", image, grid))
        start += height * width
    weights = c.op("Softmax", c.random(batch * heads, 1, queries, len(levels) * points))
    weighted = c.op("Mul", c.op("Concat", *samples, axis=3), weights)
    sums = c.reshape(c.op("ReduceSum", weighted, c.const([3])), batch, heads * size, queries)
    c.out("Identity", c.linear(c.transpose(sums, 0, 2, 1), heads * size, 24))


def warped_features(c: Sketch) -> None:
    features = layer(c, c.random(2, 16, 13, 18), 16, 24, (1, 1))
    warped = c.op("GridSample", features, c.random(2, 11, 16, 2, scale=0.7), padding_mode="border")
    c.out("Identity", warped)
    c.out("Identity", layer(c, warped, 24, 8, (3, 3)))


def lookups_in_views(c: Sketch) -> None:
    """Of a slice, of every other row, backwards, and of axes that no stride describes."""
    c.exact = True
    x = c.random(6, 20, 8)
    rows = c.feed(c.rng.integers(-7, 7, (3, 5)))
    for view in (c.slice(x, 1, 9, 16), c.slice(x, 1, 1, 20, 2), c.slice(x, 1, 15, 2, -1)):
        c.out("Gather", view, rows, axis=1)
    c.out("Gather", c.reshape(c.transpose(x, 1, 0, 2), 120, 8), rows)
    c.out("Gather", c.slice(c.reshape(x, 6, 160), 1, 3, 90), rows, axis=1)


def sub_pixels(c: Sketch, mode: str) -> None:
    """As super-resolution networks enlarge an image between two convolutions."""
    x = layer(c, c.random(2, 16, 9, 11), 16, 128, (3, 3))
    c.out("Identity", layer(c, c.op("DepthToSpace", x, blocksize=2, mode=mode), 32, 24, (3, 3)))


def gathered_pixels(c: Sketch, channels: int) -> None:
    x = c.op("SpaceToDepth", layer(c, c.random(2, 16, 18, 22), 16, channels, (1, 1)), blocksize=2)
    x = c.reshape(c.transpose(c.reshape(x, 2, 4, channels, 9, 11), 0, 2, 1, 3, 4), 2, -1, 9, 11)
    c.out("Identity", layer(c, x, 4 * channels, 24, (3, 3)))


def enlarged(c: Sketch, scores: str, width: int) -> str:
    return c.op("Resize", scores, "", "", c.const([2, 21, 33, width]), mode="linear")


def enlarged_result(c: Sketch, width: int) -> None:
    c.out("Identity", enlarged(c, layer(c, c.random(2, 16, 5, 7), 16, 21, (1, 1)), width))


def enlarged_classes(c: Sketch) -> None:
    """One class leads by far in each image, so that rounding decides nothing."""
    lead = np.zeros((2, 21, 1, 1), c.dtype)
    lead[0, 3] = lead[1, 20] = 30
    scores = c.op("Add", layer(c, c.random(2, 16, 5, 7), 16, 21, (1, 1)), c.feed(lead))
    c.out("ArgMax", enlarged(c, scores, 56), axis=1)
    c.out("Softmax", c.op("Mul", enlarged(c, scores, 48), c.const(0.1)), axis=1)


def waves(c: Sketch) -> None:
    """As a vocoder's activation, and of angles up to float16's largest."""
    x = layer(c, c.random(1, 32, 301), 32, 32, (7,))
    c.out("Add", x, c.op("Pow", c.op("Sin", x), c.const(2.0)))
    angles = c.feed((c.normal(999) * np.geomspace(1e-3, 1e4, 999)).astype(c.dtype))
    c.out("Sin", angles)
    c.out("Cos", angles)


def depthwise(c: Sketch, image: Shape, window: Shape, **attrs: list[int]) -> None:
    """Channels last and large, with a residual whose place the result could take."""
    batch, channels, *sides = image
    x = c.op("Relu", layer(c, c.random(batch, 8, *sides), 8, channels, [1] * len(sides)))
    strides = attrs.get("strides", [1] * len(sides))
    residual = layer(c, x, channels, channels, [1] * len(sides), strides=strides)
    y = c.op("Add", residual, layer(c, x, channels, channels, window, group=channels, **attrs))
    c.out("Identity", layer(c, y, channels, 8, [1] * len(sides)))


SMALL: Builders = {
    "deformable_attention": deformable_attention,
    "warped_features": warped_features,
    "lookups_in_views": lookups_in_views,
    "sub_pixels": partial(sub_pixels, mode="CRD"),
    "sub_pixels_by_phase": partial(sub_pixels, mode="DCR"),
    "gathered_pixels": partial(gathered_pixels, channels=8),
    "gathered_colours": partial(gathered_pixels, channels=3),
    "enlarged_result": partial(enlarged_result, width=56),
    "enlarged_odd_result": partial(enlarged_result, width=29),
    "enlarged_classes": enlarged_classes,
    "waves": waves,
    "two_classes": partial(conv, image=(1, 16, 33, 35), outputs=2, window=(1, 1)),
    "three_classes_in_depth": partial(conv, image=(1, 20, 9, 11, 12), outputs=3, window=(1, 1, 1)),
    "long_line": partial(depthwise, image=(1, 16, 41), window=(31,)),
}
LARGE: Builders = {
    "even_lines": partial(depthwise, image=(5, 96, 56, 56), window=(7, 7)),
    "even_strided_lines": partial(depthwise, image=(24, 96, 56, 56), window=(3, 3), strides=[2, 2]),
    "prime_lines": partial(depthwise, image=(2, 256, 37, 37), window=(5, 5)),
    "prime_strided_lines": partial(
        depthwise, image=(4, 128, 61, 73), window=(5, 5), strides=[2, 2]
    ),
    "dilated_lines": partial(
        depthwise, image=(2, 256, 33, 33), window=(5, 5), dilations=[2, 3], pads=[4, 6, 4, 6]
    ),
    "long_lines": partial(depthwise, image=(3, 256, 499), window=(31,), pads=[30, 0]),
}
