"""Workloads beyond the nine models: detectors, diffusion, embeddings, batched decoding, an LSTM."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.scoreboard import decoder
from models.scoreboard.workload import Fn, Inputs, Workload, normal, settle_norms


def yolo(name: str, batch: int) -> Workload:
    from ultralytics.nn.tasks import DetectionModel

    def run(parts: nn.ModuleDict, x: Tensor) -> Tensor:
        saved = {-1: x}
        for index, layer in enumerate(parts["layers"]):
            given = saved[layer.f] if isinstance(layer.f, int) else [saved[i] for i in layer.f]
            saved[index] = saved[-1] = layer(given)
        # The head keeps its anchors, and those of an export are not real tensors.
        layer.anchors = layer.strides = None
        return saved[-1]

    model = DetectionModel(f"{name}.yaml", verbose=False)
    settle_norms(model, torch.rand(2, 3, 320, 320))
    layers = model.eval().fuse(verbose=False).model
    head = layers[-1]
    head.export, head.format = True, "onnx"
    # Cached anchors would keep the first call's type, and a tensor of strides cannot be captured.
    head.dynamic, head.stride = True, head.stride.tolist()
    images = (batch, 3, 640, 640)
    return Workload(Fn(run, layers=layers), lambda: (torch.rand(images),), takes_images=True)


def diffusion_unet() -> Workload:
    """Stable Diffusion 1.5's sizes, for one 512 x 512 image with guidance."""
    from diffusers import UNet2DConditionModel

    def run(parts: nn.ModuleDict, x: Tensor, step: Tensor, text: Tensor) -> Tensor:
        return parts["net"](x, step, text, return_dict=False)[0]

    def draw() -> Inputs:
        return torch.randn(2, 4, 64, 64), torch.tensor([500, 500]), torch.randn(2, 77, 768)

    net = UNet2DConditionModel(sample_size=64, cross_attention_dim=768)
    return Workload(Fn(run, net=net), draw, takes_images=True)


def diffusion_decoder() -> Workload:
    from diffusers.models.autoencoders.vae import Decoder

    net = Decoder(4, 3, ("UpDecoderBlock2D",) * 4, (128, 256, 512, 512), layers_per_block=2)
    model = Fn(lambda parts, z: parts["net"](z), net=net)
    return Workload(model, normal(1, 4, 64, 64), takes_images=True)


def minilm(batch: int, length: int, shortest: int) -> Workload:
    """Lengths are uniform from `shortest` to `length`, and padding is pooled away."""
    from transformers import BertConfig, BertModel

    def run(parts: nn.ModuleDict, ids: Tensor, mask: Tensor) -> Tensor:
        states = parts["bert"](input_ids=ids, attention_mask=mask).last_hidden_state
        weights = mask[..., None].to(states.dtype)
        return (states * weights).sum(1) / weights.sum(1)

    config = BertConfig(
        hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
    )
    mask = (torch.arange(length) < torch.randint(shortest, length + 1, (batch, 1))).long()
    model = Fn(run, bert=BertModel(config, add_pooling_layer=False))
    return Workload(model, lambda: (torch.randint(30000, mask.shape), mask))


def llama_prefill(length: int) -> Workload:
    from transformers import LlamaConfig, LlamaForCausalLM

    def run(parts: nn.ModuleDict, ids: Tensor) -> Tensor:
        return parts["lm"](input_ids=ids, use_cache=False, logits_to_keep=1).logits

    config = LlamaConfig(
        vocab_size=128256,
        hidden_size=decoder.WIDTH,
        intermediate_size=decoder.HIDDEN,
        num_hidden_layers=16,
        num_attention_heads=decoder.HEADS,
        num_key_value_heads=decoder.KV_HEADS,
        tie_word_embeddings=True,
    )
    model = Fn(run, lm=LlamaForCausalLM(config))
    return Workload(model, lambda: (torch.randint(128000, (1, length)),))


def lstm(steps: int, batch: int) -> Workload:
    model = Fn(lambda parts, x: parts["net"](x)[0], net=nn.LSTM(256, 512, 2))
    return Workload(model, normal(steps, batch, 256))


def attention(batch: int, heads: int, length: int, depth: int) -> Workload:
    model = Fn(lambda _, q, k, v: F.scaled_dot_product_attention(q, k, v))
    return Workload(model, normal(batch, heads, length, depth, count=3))
