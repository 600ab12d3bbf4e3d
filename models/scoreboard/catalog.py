"""The workloads' names. Free of PyTorch, so that the coordinating process starts at once."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    """A function of `workloads` or `deployed`, its arguments, and the type of the export."""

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

DEPLOYED = {
    "yolo11n-b1": Recipe("yolo", ("yolo11n", 1)),
    "yolo11m-b16": Recipe("yolo", ("yolo11m", 16)),
    "swin-t-b32": Recipe("vision", ("swin_t", 32)),
    "efficientnet-b0-b32": Recipe("vision", ("efficientnet_b0", 32)),
    "sd15-unet": Recipe("diffusion_unet"),
    "sd-vae-decoder": Recipe("diffusion_decoder"),
    "minilm-b256-s128": Recipe("minilm", (256, 128, 128)),
    "minilm-b64-ragged512": Recipe("minilm", (64, 512, 8)),
    "llama1b-prefill-2k": Recipe("llama_prefill", (2048,)),
    "llama1b-decode-b8": Recipe("llama_decode", (16, 128256, 512, 8)),
    "llama1b-decode-b64": Recipe("llama_decode", (16, 128256, 512, 64)),
    "lstm-200x8": Recipe("lstm", (200, 8)),
    "attention-d64-4k": Recipe("attention", (2, 32, 4096, 64)),
    "attention-d128-8k": Recipe("attention", (1, 16, 8192, 128)),
    "vit-b16-b32-fp32": Recipe("vision", ("vit_b_16", 32), "fp32"),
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

RECIPES = MODELS | PATTERNS | DEPLOYED | EXTRAS
GROUPS = {"models": MODELS, "patterns": PATTERNS, "deployed": DEPLOYED, "extras": EXTRAS}
