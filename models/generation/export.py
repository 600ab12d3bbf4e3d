"""Exports a transformers language model with its cache as inputs and outputs.

usage: python -m models.generation.export MODEL_NAME_OR_FOLDER OUT.onnx
"""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, DynamicCache


class WithCache(nn.Module):
    """Takes and gives the cache as plain tensors: a key and a value for each layer."""

    def __init__(self, model: Any, positions: bool) -> None:
        super().__init__()
        self.model, self.positions = model, positions

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        ids, mask, *past = inputs
        position_ids = past.pop(0) if self.positions else None
        cache = DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer][:, :, :0], past[2 * layer + 1][:, :, :0], layer)
            cache.layers[layer].keys, cache.layers[layer].values = past[2 * layer : 2 * layer + 2]
        result = self.model(
            ids, attention_mask=mask, position_ids=position_ids, past_key_values=cache
        )
        return result.logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


def export(model: Any, path: Path, dynamo: bool = True, positions: bool = True) -> None:
    config = model.config
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    depth = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    fresh, past = 3, 5
    inputs = {
        "input_ids": (torch.zeros(1, fresh, dtype=torch.long), 1, "sequence"),
        "attention_mask": (torch.ones(1, past + fresh, dtype=torch.long), 1, "total"),
    }
    if positions:
        inputs["position_ids"] = (torch.arange(past, past + fresh)[None], 1, "sequence")
    caches = [f"{i}.{part}" for i in range(config.num_hidden_layers) for part in ("key", "value")]
    for name in caches:
        rows = torch.zeros(1, heads, past, depth, dtype=model.dtype)
        inputs[f"past_key_values.{name}"] = (rows, 2, "past")

    axes = {name: {axis: symbol} for name, (_, axis, symbol) in inputs.items()}
    open_sizes: dict[str, Any] = (
        {"dynamic_shapes": (list(axes.values()),)} if dynamo else {"dynamic_axes": axes}
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(
        WithCache(model, positions).eval(),
        ([example for example, _, _ in inputs.values()],),
        str(path),
        input_names=list(inputs),
        output_names=["logits", *(f"present.{name}" for name in caches)],
        opset_version=18,
        dynamo=dynamo,
        verbose=False,
        **open_sizes,
    )


def main(arguments: list[str]) -> None:
    if len(arguments) != 2:
        sys.exit(__doc__)
    model = AutoModelForCausalLM.from_pretrained(arguments[0], dtype=torch.float32)
    export(model, Path(arguments[1]))


if __name__ == "__main__":
    main(sys.argv[1:])
