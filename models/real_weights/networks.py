"""The networks as PyTorch modules, with published or seeded weights, and an input for each."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import transformers as hf
from torch import Tensor, nn

from models.real_weights.convolutional import Detector, UNet
from models.scoreboard.workload import Fn, randomize_constants


@dataclass(frozen=True)
class Setting:
    seeded: bool
    large: bool  # Inputs of a size worth timing, rather than the smallest that tests everything.

    def size(self, small: int, large: int) -> int:
        return large if self.large else small

    def load(self, kind: Any, repository: str, config: Callable[[], Any], **options: Any) -> Any:
        if not self.seeded:
            return kind.from_pretrained(repository, **options)
        return seed(kind._from_config(config(), **options))

    def images(self, small: int = 224, large: int = 224, batch: int = 4) -> Tensor:
        side = self.size(small, large)
        return torch.randn(self.size(1, batch), 3, side, side)

    def text(self, vocabulary: int = 30000) -> dict[str, Tensor]:
        """The last row ends in padding."""
        ids = torch.randint(1000, vocabulary, (self.size(2, 8), self.size(24, 128)))
        mask = torch.ones_like(ids)
        mask[-1, -9:] = 0
        return {"input_ids": ids, "attention_mask": mask}


@dataclass
class Network:
    model: nn.Module
    inputs: dict[str, Tensor]


def seed(model: nn.Module) -> nn.Module:
    randomize_constants(model)
    return model


def calibrate(network: Network) -> Network:
    """Takes BatchNorm's statistics from data, as training does, so that activations stay near 1."""
    for layer in network.model.eval().modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.train().momentum = 1.0
    with torch.no_grad():
        network.model(*network.inputs.values())
    return network


def calling(model: nn.Module, inputs: dict[str, Tensor], *fields: str, **options: Any) -> Network:
    """Passes the inputs by name, and returns these fields of the result."""

    def run(parts: nn.ModuleDict, *values: Tensor) -> tuple[Tensor, ...]:
        result = parts["model"](**dict(zip(inputs, values, strict=True)), **options)
        return tuple(result[field] for field in fields)

    return Network(Fn(run, model=model), inputs)


def resnet50(s: Setting) -> Network:
    config = partial(hf.ResNetConfig, num_labels=1000)
    model = s.load(hf.ResNetForImageClassification, "microsoft/resnet-50", config)
    if s.seeded:  # Residuals at full strength amplify rounding: PyTorch's float16 is then 3% off.
        for name, gain in model.named_parameters():
            if name.endswith("layer.2.normalization.weight"):
                gain.data *= 0.2
    network = calling(model, {"pixel_values": s.images()}, "logits")
    return calibrate(network) if s.seeded else network


def vit(s: Setting) -> Network:
    config = partial(hf.ViTConfig, num_labels=1000)
    model = s.load(hf.ViTForImageClassification, "google/vit-base-patch16-224", config)
    return calling(model, {"pixel_values": s.images()}, "logits")


def dinov2(s: Setting) -> Network:
    config = partial(hf.Dinov2Config, hidden_size=384, num_attention_heads=6, image_size=518)
    model = s.load(hf.Dinov2Model, "facebook/dinov2-small", config)
    return calling(model, {"pixel_values": s.images(112)}, "last_hidden_state")


def detr(s: Setting) -> Network:
    config = partial(hf.DetrConfig, num_labels=91)
    model = s.load(hf.DetrForObjectDetection, "facebook/detr-resnet-50", config)
    if s.seeded:  # Its norms are frozen, so nothing else would keep the residuals from growing.
        for name, gain in model.named_buffers():
            if name.endswith("bn3.weight"):
                gain.fill_(0.2)
    return calling(model, {"pixel_values": s.images(160, 640, 1)}, "logits", "pred_boxes")


def distilbert(s: Setting) -> Network:
    model = s.load(hf.DistilBertModel, "distilbert/distilbert-base-uncased", hf.DistilBertConfig)
    return calling(model, s.text(), "last_hidden_state")


def gpt2(s: Setting) -> Network:
    model = s.load(hf.GPT2LMHeadModel, "openai-community/gpt2", hf.GPT2Config)
    return calling(model, s.text(), "logits", use_cache=False, logits_to_keep=10)


def t5(s: Setting) -> Network:
    model = s.load(hf.T5ForConditionalGeneration, "google-t5/t5-small", hf.T5Config)
    inputs = s.text()
    inputs["decoder_input_ids"] = torch.randint(30000, (s.size(2, 8), s.size(8, 32)))
    return calling(model, inputs, "logits", use_cache=False)


def whisper(s: Setting) -> Any:
    return s.load(hf.WhisperForConditionalGeneration, "openai/whisper-tiny", hf.WhisperConfig)


def whisper_encoder(s: Setting) -> Network:
    inputs = {"input_features": torch.randn(1, 80, 3000) / 2}
    return calling(whisper(s).model.encoder, inputs, "last_hidden_state")


def whisper_decoder(s: Setting) -> Network:
    def run(parts: nn.ModuleDict, ids: Tensor, audio: Tensor) -> Tensor:
        model = parts["model"]
        mask = torch.ones_like(ids)  # Without one, the older exporter meets an operator it lacks.
        hidden = model.model.decoder(ids, mask, encoder_hidden_states=audio, use_cache=False)
        return model.proj_out(hidden.last_hidden_state)

    ids, audio = torch.randint(50000, (1, s.size(8, 32))), torch.randn(1, 1500, 384)
    return Network(Fn(run, model=whisper(s)), {"input_ids": ids, "encoder_hidden_states": audio})


def wav2vec2(s: Setting) -> Network:
    model = s.load(hf.Wav2Vec2ForCTC, "facebook/wav2vec2-base-960h", hf.Wav2Vec2Config)
    return calling(model, {"input_values": torch.randn(1, s.size(8000, 80000))}, "logits")


def dividing_attention(_: nn.Module, *operands: Tensor, **__: Any) -> tuple[Tensor, None]:
    """ONNX Runtime's optimiser knows attention only if it divides by its scale."""
    q, k, v, bias = operands
    weights = (q @ k.transpose(2, 3) / float(q.shape[-1]) ** 0.5 + bias).softmax(-1)
    return (weights @ v).transpose(1, 2), None


def minilm(s: Setting) -> Network:
    hf.AttentionInterface.register("dividing", dividing_attention)
    config = partial(hf.BertConfig, hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
    repository = "sentence-transformers/all-MiniLM-L6-v2"
    model = s.load(hf.BertModel, repository, config, attn_implementation="dividing")

    def run(parts: nn.ModuleDict, ids: Tensor, mask: Tensor) -> Tensor:
        # The form of mask by which ONNX Runtime's optimiser knows attention.
        bias = (1.0 - mask.unsqueeze(1).unsqueeze(2).float()) * -10000.0
        bert = parts["model"]
        return bert.encoder(bert.embeddings(ids), attention_mask=bias).last_hidden_state

    return Network(Fn(run, model=model), s.text())


def from_torchvision(name: str, s: Setting) -> Network:
    import torchvision

    model = seed(torchvision.models.get_model(name, weights=None))
    return calibrate(Network(model, {"images": s.images()}))


def swin(s: Setting) -> Network:
    return from_torchvision("swin_t", s)


def efficientnet(s: Setting) -> Network:
    return from_torchvision("efficientnet_b0", s)


def unet(s: Setting) -> Network:
    return calibrate(Network(seed(UNet()), {"images": s.images(64, 256, 1)}))


def yolo(s: Setting) -> Network:
    return calibrate(Network(seed(Detector()), {"images": s.images(128, 640, 1)}))


def build(name: str, setting: Setting) -> Network:
    """The same at every call."""
    torch.manual_seed(0)
    network: Network = globals()[name](setting)
    network.model.eval().requires_grad_(False)
    return network
