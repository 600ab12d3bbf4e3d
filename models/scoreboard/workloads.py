"""The workloads as PyTorch modules on the CPU, with seeded random weights."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.scoreboard import decoder, deployed
from models.scoreboard.catalog import RECIPES
from models.scoreboard.workload import (
    DTYPES,
    Fn,
    Inputs,
    Workload,
    normal,
    randomize_constants,
    settle_norms,
)


def vision(name: str, batch: int) -> Workload:
    import torchvision

    model = torchvision.models.get_model(name, weights=None)
    # ViT's head and ConvNeXt's block scales start at or near zero, which would hide any error.
    for path, weight in model.named_parameters():
        if path == "heads.head.weight":
            nn.init.normal_(weight, std=0.02)
        elif path.endswith("layer_scale"):
            nn.init.uniform_(weight, 0.1, 0.5)
    randomize_constants(model)
    settle_norms(model, torch.randn(4, 3, 224, 224))
    return Workload(model, normal(batch, 3, 224, 224), takes_images=True)


def bert(batch: int, length: int, width: int = 768, layers: int = 12) -> Workload:
    from transformers import BertConfig, BertModel

    def run(parts: nn.ModuleDict, ids: Tensor, mask: Tensor) -> Tensor:
        return parts["bert"](input_ids=ids, attention_mask=mask).last_hidden_state

    config = BertConfig(
        hidden_size=width,
        num_hidden_layers=layers,
        num_attention_heads=width // 64,
        intermediate_size=4 * width,
    )
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[:, -9:] = 0
    model = Fn(run, bert=BertModel(config, add_pooling_layer=False))
    return Workload(model, lambda: (torch.randint(30000, (batch, length)), mask))


def gpt2(batch: int, length: int) -> Workload:
    from transformers import GPT2Config, GPT2LMHeadModel

    def run(parts: nn.ModuleDict, ids: Tensor) -> Tensor:
        return parts["gpt"](input_ids=ids, use_cache=False, logits_to_keep=1).logits

    model = Fn(run, gpt=GPT2LMHeadModel(GPT2Config()))
    return Workload(model, lambda: (torch.randint(50000, (batch, length)),))


def llama_decode(layers: int, vocabulary: int, cached: int = 511, batch: int = 1) -> Workload:
    """A batch only reads its caches, so that nobody pays for a copy of them."""
    pairs = decoder.HEAD_SIZE // 2
    angle = (cached * 500000.0 ** (-torch.arange(pairs) / pairs)).repeat(2)

    def draw() -> Inputs:
        past = torch.randn(layers, 2, batch, decoder.KV_HEADS, cached, decoder.HEAD_SIZE)
        return torch.randint(vocabulary, (batch, 1)), angle.cos(), angle.sin(), past

    return Workload(decoder.random_decoder(layers, vocabulary), draw)


def pointwise() -> Workload:
    return Workload(Fn(lambda _, x: x.relu() * 0.5 + 1), normal(8192, 8192))


def residual_layernorm() -> Workload:
    model = Fn(lambda parts, x, y: parts["norm"](x + y), norm=nn.LayerNorm(4096))
    return Workload(model, normal(16384, 4096, count=2))


def embedding_scale() -> Workload:
    model = Fn(lambda parts, ids: parts["table"](ids) * 64.0, table=nn.Embedding(32000, 4096))
    return Workload(model, lambda: (torch.randint(32000, (16384,)),))


def linear_gelu() -> Workload:
    model = Fn(lambda parts, x: F.gelu(parts["linear"](x)), linear=nn.Linear(1024, 4096))
    return Workload(model, normal(8192, 1024))


def swiglu() -> Workload:
    model = Fn(
        lambda parts, x: parts["down"](F.silu(parts["gate"](x)) * parts["up"](x)),
        gate=nn.Linear(2048, 8192, bias=False),
        up=nn.Linear(2048, 8192, bias=False),
        down=nn.Linear(8192, 2048, bias=False),
    )
    return Workload(model, normal(4096, 2048))


def causal_attention() -> Workload:
    model = Fn(lambda _, q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True))
    return Workload(model, normal(1, 32, 4096, 128, count=3))


def convert(inputs: Inputs, precision: str, device: str = "cpu") -> Inputs:
    moved = (x.to(device) for x in inputs)
    return tuple(x.to(DTYPES[precision]) if x.is_floating_point() else x for x in moved)


def build(name: str) -> Workload:
    """The named workload in its export's type. Its weights are the same at every call."""
    recipe = RECIPES[name]
    torch.manual_seed(0)
    workload: Workload = (vars(deployed) | globals())[recipe.builder](*recipe.arguments)
    randomize_constants(workload.model)
    workload.model.eval().requires_grad_(False).to(DTYPES[recipe.precision])
    return workload
