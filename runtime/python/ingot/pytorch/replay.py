"""Queues runs on PyTorch's tensors. For a quick model, every microsecond here shows."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

from ingot.contexts import Context
from ingot.library import Shape
from ingot.tensors import TORCH


class Replay:
    """For inputs of one set of shapes. Several may share a context, if they take turns."""

    def __init__(self, context: Context, shapes: Sequence[Shape], device: Any) -> None:
        self.context, self._shapes = context, shapes
        self._gpu = device.index if device.type == "cuda" else None
        self._makers = [
            functools.partial(torch.empty, room.shape, dtype=TORCH.dtype(room), device=device)
            for room in context.set_shapes(shapes)
        ]

    def start(self, tensors: Sequence[Any]) -> list[Any]:
        """The tensors are dense. The outputs have all their room."""
        outputs = [make() for make in self._makers]
        self.context.set_shapes(self._shapes)
        self.context.start(
            [tensor.data_ptr() for tensor in tensors],
            [output.data_ptr() for output in outputs],
            None if self._gpu is None else TORCH.stream(self._gpu),
        )
        return outputs

    def trimmed(self, outputs: Sequence[Any]) -> list[Any]:
        """Waits for the run. An output that fills its room is given as it is."""
        self.context.call("wait")
        shapes = map(self.context.output_shape, range(len(outputs)))
        return [
            output if shape == output.shape else output.view(-1)[: math.prod(shape)].view(shape)
            for output, shape in zip(outputs, shapes, strict=True)
        ]
