"""Greedy generation with ONNX Runtime, for a decoder that has past inputs and present outputs."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

TYPES = {
    "tensor(float)": np.float32,
    "tensor(float16)": np.float16,
    "tensor(int32)": np.int32,
    "tensor(int64)": np.int64,
    "tensor(bool)": np.bool_,
}


class Reference:
    """Graph optimisation is off: a reference should not have fusions of its own."""

    def __init__(self, model: Path, threads: int = 1) -> None:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        self.session = onnxruntime.InferenceSession(
            str(model), options, providers=["CPUExecutionProvider"]
        )
        self.inputs = {value.name: value for value in self.session.get_inputs()}
        self.pasts = [name for name in self.inputs if name.startswith("past")]

    def empty_past(self, name: str) -> Any:
        dims = self.inputs[name].shape
        open_axes = [axis for axis, dim in enumerate(dims) if not isinstance(dim, int)]
        shape = [1 if axis in open_axes else dim for axis, dim in enumerate(dims)]
        shape[open_axes[-1]] = 0
        return np.zeros(shape)

    def step(self, tokens: list[int], length: int = 0, past: Any = None) -> tuple[Any, Any]:
        """The logits of `tokens`, which follow `length` others, and the longer cache."""
        total = length + len(tokens)
        known = {
            "input_ids": [tokens],
            "attention_mask": np.ones((1, total)),
            "position_ids": [np.arange(length, total)],
            "use_cache_branch": [length > 0],
            **dict(zip(self.pasts, past or map(self.empty_past, self.pasts), strict=True)),
        }
        feeds: dict[str, Any] = {
            name: np.asarray(known[name], TYPES[x.type]) for name, x in self.inputs.items()
        }
        logits, *present = self.session.run(None, feeds)
        return logits[0], present

    def greedy(self, prompt: list[int], count: int) -> list[int]:
        logits, past = self.step(prompt)
        tokens = [int(logits[-1].argmax())]
        while len(tokens) < count:
            logits, past = self.step(tokens[-1:], len(prompt) + len(tokens) - 1, past)
            tokens.append(int(logits[-1].argmax()))
        return tokens
