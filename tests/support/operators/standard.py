"""The standard's operators, where their sizes or values take another path."""

from __future__ import annotations

import numpy as np

from models.harness.sketch import Sketch
from tests.support.operators.words import expect


def transposed_windows(s: Sketch) -> None:
    """A NaN or an infinity reaches only the outputs in its window."""
    x = s.normal(1, 8, 5, 6)
    x[0, 1, 1, 1], x[0, 2, 3, 4] = np.nan, np.inf
    image = s.feed(x)
    for kernel, strides in (([3, 3], [2, 2]), ([1, 5], [2, 3]), ([4, 4], [2, 2]), ([7, 7], [2, 2])):
        s.out(
            "ConvTranspose",
            image,
            s.weight(8, 8, *kernel),
            strides=strides,
            pads=[0, 1, 0, 1],
            output_padding=[1, 0],
        )
    s.out("ConvTranspose", image, s.weight(8, 1, 3, 3), strides=[2, 2], group=8)


def samples_beyond_a_nan(s: Sketch) -> None:
    """A point outside the image, or a pixel outside a filter, takes nothing from the border."""
    x = s.normal(1, 2, 12, 12)
    x[0, 0, 0, :], x[0, 1, :, -1] = np.nan, np.inf
    image = s.feed(x)
    for mode in ("linear", "nearest"):
        s.out("GridSample", image, s.random(1, 6, 6, 2, scale=1.5), mode=mode)
    x = s.normal(1, 1, 24, 24)
    x[0, 0, 7, 11] = np.nan
    for scales in ([0.3, 0.4], [0.6, 0.9]):
        s.out("Resize", s.feed(x), "", s.const(scales), mode="linear", antialias=1, axes=[2, 3])


def regions_beside_a_nan(s: Sketch) -> None:
    """Small boxes take fewer samples than a round has, and the last box is outside the image."""
    x = np.ones((1, 1, 12, 12), np.float32)
    x[..., 5:, :] = x[..., 5:] = np.nan
    boxes = s.feed(
        np.array([[3.25, 3.25, 4.25, 4.25], [2.2, 2.2, 4.2, 4.2], [20, 20, 24, 24]], np.float32)
    )
    for mode in ("avg", "max"):
        s.out("RoiAlign", s.feed(x), boxes, s.feed(np.zeros(3, np.int64)), mode=mode)
    expect(s, *(np.reshape(v, (3, 1, 1, 1)) for v in ([1, 1, 0], [0.75**2, 0.8**2, 0])))
    s.out(
        "DeformConv", s.feed(x), s.const(np.ones((1, 1, 12, 12))), s.random(1, 288, 1, 1, mean=30)
    )
    expect(s, np.zeros((1, 1, 1, 1)))


def ranges_of_large_integers(s: Sketch) -> None:
    """Their ends are beyond a double's digits."""
    for start, limit, step in ((1, 4, 1), (3, 0, -2), (1, 3, -1), (1, 1, 2)):
        s.out("Range", s.const(2**53 + start), s.const(2**53 + limit), s.const(step))


def long_paddings(s: Sketch) -> None:
    for size, pads in ((9000, (300, 0)), (5, (9000, 12)), (9000, (-3, 7))):
        x = s.normal(2, size)
        for mode in ("reflect", "edge", "wrap"):
            s.out("Pad", s.feed(x), s.const([0, pads[0], 0, pads[1]]), s.const(1.0), mode=mode)
            kept = x[:, max(-pads[0], 0) :]
            expect(s, np.pad(kept, ((0, 0), (max(pads[0], 0), pads[1])), mode))  # type: ignore[call-overload]


def nearest_ties(s: Sketch) -> None:
    x = s.random(20, 14)
    for rounding in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"):
        for transform in ("half_pixel", "asymmetric"):
            s.out(
                "Resize",
                x,
                s.const([0.0] * 4),
                "",
                s.const([6, 46]),
                nearest_mode=rounding,
                coordinate_transformation_mode=transform,
            )


def long_transforms(s: Sketch) -> None:
    """Small factors, a large prime factor, and a prime."""
    for length, components, inverse, onesided in (
        (1000, 2, 1, 0),
        (134, 1, 0, 1),
        (127, 2, 0, 0),
        (200, 2, 1, 1),
    ):
        x = s.normal(2, 101, components, scale=0.1)
        s.out("DFT", s.feed(x), s.const(length), inverse=inverse, onesided=onesided)
        signal = x.astype(np.float64) @ np.array([1, 1j])[:components]
        if inverse and onesided:
            expect(s, np.fft.irfft(signal, length)[..., None])
            continue
        y = (np.fft.ifft if inverse else np.fft.fft)(signal, length)
        expect(s, np.stack([y.real, y.imag], -1)[:, : length // 2 + 1 if onesided else length])

    x, window = s.normal(1, 9000, 1, scale=0.1), np.hanning(6000).astype(np.float32)
    s.out("STFT", s.feed(x), s.const(1500), s.const(window))
    y = np.fft.rfft(
        np.lib.stride_tricks.sliding_window_view(x[..., 0], 6000, 1)[:, ::1500] * window
    )
    expect(s, np.stack([y.real, y.imag], -1))


BUILDERS = (
    transposed_windows,
    samples_beyond_a_nan,
    regions_beside_a_nan,
    ranges_of_large_integers,
    long_paddings,
    nearest_ties,
    long_transforms,
)
