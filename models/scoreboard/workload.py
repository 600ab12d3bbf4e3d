"""What a workload is, and what its builders share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

Inputs = tuple[Tensor, ...]
DTYPES = {
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
    "fp32": torch.float32,
    "fp64": torch.float64,
}


@dataclass
class Workload:
    model: nn.Module
    draw_inputs: Callable[[], Inputs]
    takes_images: bool = False


class Fn(nn.Module):
    """A function of some inputs and of the given submodules."""

    def __init__(self, fn: Callable[..., object], **parts: nn.Module) -> None:
        super().__init__()
        self.fn = fn
        self.parts = nn.ModuleDict(parts)

    def forward(self, *inputs: Tensor) -> object:
        return self.fn(self.parts, *inputs)


def normal(*shape: int, count: int = 1) -> Callable[[], Inputs]:
    return lambda: tuple(torch.randn(shape) for _ in range(count))


def randomize_constants(model: nn.Module) -> None:
    """Redraws biases of zeros and gains of ones, which a compiler could otherwise drop."""
    for weight in model.parameters():
        if weight.squeeze().dim() > 1:
            continue
        if (weight == 0).all():
            nn.init.normal_(weight, std=0.05)
        elif (weight == 1).all():
            nn.init.uniform_(weight, 0.8, 1.2)


def settle_norms(model: nn.Module, images: Tensor) -> None:
    """Real BatchNorm statistics keep activations inside fp16's range."""
    norms = [layer for layer in model.modules() if isinstance(layer, nn.BatchNorm2d)]
    for layer in norms:
        layer.momentum = 1.0
    if norms:
        with torch.no_grad():
            model.train()(images)
