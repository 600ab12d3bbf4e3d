"""Each pipeline's flags, and inputs of several sizes for its one program."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from models.harness.compare import Array

Feeds = dict[str, Array]


@dataclass(frozen=True)
class Pipeline:
    flags: str
    feeds: Callable[..., Feeds]
    sizes: list[tuple[int, ...]]
    detects: bool = False  # Its outputs have a row for each detection, and its first their boxes.


def noise(*shape: int) -> Array:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def pictures(*shape: int) -> Array:
    """Blocks of colour with some grain, from 0 to 1."""
    *outer, height, width = shape
    blocks = noise(*outer, height // 24 + 1, width // 24 + 1).repeat(24, -2).repeat(24, -1)
    return np.clip(0.5 + 0.2 * blocks[..., :height, :width] + 0.05 * noise(*shape), 0, 1)


def clicks(points: int, height: int, width: int) -> Feeds:
    return {
        "image_embeddings": noise(1, 256, 64, 64),
        "point_coords": 512 + 150 * noise(1, points, 2),
        "point_labels": np.arange(points, dtype=np.float32)[None] % 2,
        "mask_input": noise(1, 1, 256, 256),
        "has_mask_input": np.array([points % 2], np.float32),
        "orig_im_size": np.array([height, width], np.float32),
    }


PIPELINES = {
    "yolo": Pipeline(
        "--dim batch=1..2 --dim height=320..640:32 --dim width=320..640:32",
        lambda *shape: {"images": pictures(shape[0], 3, *shape[1:])},
        [(1, 640, 640), (2, 320, 416), (1, 480, 352)],
        detects=True,
    ),
    "mask-rcnn": Pipeline(
        "",
        lambda seed: {"image": np.roll(pictures(3, 480, 640), 100 * seed, 2)},
        [(0,), (1,)],
        detects=True,
    ),
    "ssdlite": Pipeline(
        "",
        lambda seed: {"image": np.roll(pictures(3, 320, 320), 100 * seed, 2)},
        [(0,), (1,)],
        detects=True,
    ),
    "sam": Pipeline(
        "--dim num_points=1..16 --capacity 2048",
        clicks,
        [(1, 480, 640), (5, 1200, 1800), (16, 333, 211)],
    ),
    "crnn": Pipeline(
        "--dim width=16..1024",
        lambda width: {"image": pictures(1, 1, 32, width)},
        [(16,), (100,), (333,), (1024,)],
    ),
    "wav2vec2": Pipeline(
        "--dim samples=400..160000",
        lambda samples: {"input_values": noise(1, samples)},
        [(400,), (23457,), (160000,)],
    ),
}
