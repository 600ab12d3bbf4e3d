"""A U-Net, and a one-stage detector in the style of YOLO."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def unit(inputs: int, outputs: int, window: int = 3, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, window, stride, window // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.SiLU())


def stage(inputs: int, outputs: int) -> nn.Module:
    """Has each of the three norms that U-Nets are made with."""
    norm = nn.GroupNorm(32, outputs) if outputs > 64 else nn.InstanceNorm2d(outputs, affine=True)
    second = nn.Conv2d(outputs, outputs, 3, padding=1)
    return nn.Sequential(unit(inputs, outputs), second, norm, nn.ReLU())


class UNet(nn.Module):
    """Enlarges by transposed convolutions of both usual sizes, and by bilinear interpolation."""

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(stage(*s) for s in [(3, 64), (64, 128), (128, 256), (256, 512)])
        self.enlarge = nn.ModuleList(
            [
                nn.ConvTranspose2d(512, 256, 2, 2),
                nn.ConvTranspose2d(256, 128, 4, 2, 1),
                nn.Sequential(unit(128, 64, 1), nn.Upsample(scale_factor=2, mode="bilinear")),
            ]
        )
        self.up = nn.ModuleList(stage(2 * width, width) for width in (256, 128, 64))
        self.classes = nn.Conv2d(64, 3, 1)

    def forward(self, x: Tensor) -> Tensor:
        skipped = []
        for layer in self.down[:-1]:
            skipped.append(layer(x))
            x = F.max_pool2d(skipped[-1], 2)
        x = self.down[-1](x)
        for enlarge, layer in zip(self.enlarge, self.up, strict=True):
            x = layer(torch.cat([skipped.pop(), enlarge(x)], 1))
        return self.classes(x)


class SplitBlock(nn.Module):
    """Half of the channels pass through residual units, and every step's result is kept."""

    def __init__(self, inputs: int, outputs: int, depth: int = 1) -> None:
        super().__init__()
        half = outputs // 2
        self.enter, self.leave = unit(inputs, outputs, 1), unit((2 + depth) * half, outputs, 1)
        self.steps = nn.ModuleList(
            nn.Sequential(unit(half, half), unit(half, half)) for _ in range(depth)
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.enter(x).chunk(2, 1))
        for step in self.steps:
            parts.append(parts[-1] + step(parts[-1]))
        return self.leave(torch.cat(parts, 1))


class Detector(nn.Module):
    """Returns the boxes and scores of all places, and the detections that suppression leaves."""

    BINS, CLASSES = 16, 80

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(unit(3, 16, 3, 2), unit(16, 32, 3, 2), SplitBlock(32, 32))
        self.levels = nn.ModuleList(
            nn.Sequential(unit(width // 2, width, 3, 2), SplitBlock(width, width, depth))
            for width, depth in [(64, 2), (128, 2), (256, 1)]
        )
        self.narrow, self.pooled = unit(256, 128, 1), unit(512, 256, 1)
        self.merge = nn.ModuleList([SplitBlock(384, 128), SplitBlock(192, 64)])
        self.heads = nn.ModuleList(
            nn.Sequential(unit(width, 80), nn.Conv2d(80, 4 * self.BINS + self.CLASSES, 1))
            for width in (256, 128, 64)
        )

    def features(self, x: Tensor) -> list[Tensor]:
        maps = [self.stem(x)]
        for level in self.levels:
            maps.append(level(maps[-1]))
        pyramid = [self.narrow(maps.pop())]
        for _ in range(3):
            pyramid.append(F.max_pool2d(pyramid[-1], 5, 1, 2))
        result = [self.pooled(torch.cat(pyramid, 1))]
        for merge in self.merge:
            enlarged = F.interpolate(result[-1], scale_factor=2.0)
            result.append(merge(torch.cat([enlarged, maps.pop()], 1)))
        return result

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        from torchvision.ops import nms

        raw, centres, strides = [], [], []
        for head, level, stride in zip(self.heads, self.features(images), (32, 16, 8), strict=True):
            raw.append(head(level).flatten(2))
            rows, columns = (torch.arange(size).float() + 0.5 for size in level.shape[2:])
            centres.append(torch.stack(torch.meshgrid(columns, rows, indexing="xy")).flatten(1))
            strides.append(torch.full_like(centres[-1][0], stride))
        bins, logits = torch.cat(raw, 2)[0].split([4 * self.BINS, self.CLASSES])
        odds = bins.reshape(4, self.BINS, -1).softmax(1)
        sides = (odds * torch.arange(self.BINS).float()[:, None]).sum(1) / 4
        centre = torch.cat(centres, 1)
        boxes = (torch.cat([centre - sides[:2], centre + sides[2:]]) * torch.cat(strides)).T
        scores = logits.sigmoid().T
        best, labels = scores.max(1)
        found = torch.cat([boxes, best[:, None], labels[:, None].float()], 1)[best > 0.8]
        kept = nms(found[:, :4] + 4096 * found[:, 5:], found[:, 4], 0.45)[:100]
        return boxes, scores, found[kept]
