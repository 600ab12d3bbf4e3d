"""The workloads' names. Free of PyTorch, so that the coordinating process starts at once."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    """A function of `workloads`, its arguments, and the type that the model is exported in."""

    builder: str
    arguments: tuple[str | int, ...] = ()
    precision: str = "fp16"


MODELS = {
    "resnet50-b1": Recipe("vision", ("resnet50", 1)),
    "mobilenetv2-b1": Recipe("vision", ("mobilenet_v2", 1)),
    "vit-b16-b1": Recipe("vision", ("vit_b_16", 1)),
    "bert-base-b1-s128": Recipe("bert", (1, 128)),
    "gpt2-b1-s512": Recipe("gpt2", (1, 512)),
    "llama1b-decode": Recipe("llama_decode", (16, 128256)),
    "resnet50-b64": Recipe("vision", ("resnet50", 64)),
    "vit-b16-b32": Recipe("vision", ("vit_b_16", 32)),
    "bert-base-b32-s384": Recipe("bert", (32, 384)),
}

PATTERNS = {
    "pointwise": Recipe("pointwise"),
    "residual-layernorm": Recipe("residual_layernorm"),
    "embedding-scale": Recipe("embedding_scale"),
    "linear-gelu": Recipe("linear_gelu"),
    "swiglu": Recipe("swiglu"),
    "attention-4k": Recipe("causal_attention"),
}

# Run by name only. They show whether the figures carry over to models that nobody tuned for.
EXTRAS = {
    "convnext-small-b1": Recipe("vision", ("convnext_small", 1)),
    "convnext-small-b32": Recipe("vision", ("convnext_small", 32)),
    "regnet-y-800mf-b1": Recipe("vision", ("regnet_y_800mf", 1)),
    "regnet-y-800mf-b32": Recipe("vision", ("regnet_y_800mf", 32)),
    "bert-large-b4-s200": Recipe("bert", (4, 200, 1024, 24)),
    "resnet50-b1-fp32": Recipe("vision", ("resnet50", 1), "fp32"),
    "bert-base-b1-s128-fp32": Recipe("bert", (1, 128), "fp32"),
    "llama-small": Recipe("llama_decode", (2, 4096)),
}

RECIPES = MODELS | PATTERNS | EXTRAS
GROUPS = {"models": MODELS, "patterns": PATTERNS, "extras": EXTRAS}
