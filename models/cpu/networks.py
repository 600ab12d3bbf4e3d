"""The timed files: published architectures with seeded weights, and a sample for each."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import torchvision
import transformers as hf
from onnxruntime.quantization import (
    CalibrationDataReader,
    QuantType,
    quantize_dynamic,
    quantize_static,
)
from torch import Tensor, nn

from models.generation.export import export as export_decoder
from models.real_weights.networks import Network, calibrate, calling, seed
from models.scoreboard.workload import Fn


def export(network: Network, folder: Path) -> None:
    inputs, path = network.inputs, folder / "model.onnx"
    options = {"input_names": list(inputs), "opset_version": 17, "dynamo": False}
    torch.onnx.export(network.model.eval(), tuple(inputs.values()), path, **options)
    np.savez(folder / "inputs.npz", **{name: value.numpy() for name, value in inputs.items()})


def export_for_images(model: nn.Module, side: int, folder: Path) -> None:
    export(calibrate(Network(seed(model), {"image": torch.randn(1, 3, side, side)})), folder)


def minilm(folder: Path) -> None:
    config = hf.BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
    ids = torch.randint(1000, config.vocab_size, (1, 128))
    inputs = {"input_ids": ids, "attention_mask": (torch.arange(128) < 119).long()[None]}
    export(calling(seed(hf.BertModel(config)), inputs, "last_hidden_state"), folder)


def resnet18(folder: Path) -> None:
    export_for_images(torchvision.models.resnet18(), 224, folder)


def mobilenetv2(folder: Path) -> None:
    export_for_images(torchvision.models.mobilenet_v2(), 224, folder)


def shufflenet(folder: Path) -> None:
    export_for_images(torchvision.models.shufflenet_v2_x1_0(), 224, folder)


def ssdlite(folder: Path) -> None:
    """Up to the scores and offsets of all anchors: what is left depends on trained weights."""
    detector = torchvision.models.detection.ssdlite320_mobilenet_v3_large(weights_backbone=None)

    def run(parts: nn.ModuleDict, image: Tensor) -> tuple[Tensor, ...]:
        heads = parts["head"](list(parts["backbone"](image).values()))
        return heads["bbox_regression"], heads["cls_logits"].softmax(-1)

    model = seed(Fn(run, backbone=detector.backbone, head=detector.head))
    # Its last maps have one pixel, so statistics need several images.
    calibrate(Network(model, {"image": torch.randn(4, 3, 320, 320)}))
    export(Network(model, {"image": torch.randn(1, 3, 320, 320)}), folder)


def smollm2(folder: Path) -> None:
    config = hf.LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=30,
        num_attention_heads=9,
        num_key_value_heads=3,
        tie_word_embeddings=True,
    )
    export_decoder(hf.LlamaForCausalLM(config), folder / "model.onnx", dynamo=False)


def dynamic_int8(source: Path, folder: Path) -> None:
    quantize_dynamic(source / "model.onnx", folder / "model.onnx")


def static_int8(source: Path, folder: Path) -> None:
    samples = iter([dict(np.load(source / "inputs.npz"))])

    class Reader(CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> Any:
            return next(samples, None)

    # Unsigned activations are ONNX Runtime's quick form on x86.
    quantize_static(
        source / "model.onnx", folder / "model.onnx", Reader(), activation_type=QuantType.QUInt8
    )


def four_bits(source: Path, folder: Path) -> None:
    # It alone needs onnx-ir.
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(
        onnx.load(source / "model.onnx"), block_size=32, is_symmetric=True
    )
    quantizer.process()
    onnx.save(quantizer.model.model, folder / "model.onnx")


EXPORTS: dict[str, Callable[[Path], None]] = {
    make.__name__: make for make in (minilm, resnet18, mobilenetv2, shufflenet, ssdlite, smollm2)
}
QUANTIZERS = {"int8": dynamic_int8, "qdq": static_int8, "int4": four_bits}


def prepare(name: str, work: Path) -> None:
    """Leaves work/NAME/model.onnx. NAME-FORM is NAME through one of ONNX Runtime's quantisers."""
    if (work / name).exists():
        return
    network, _, form = name.partition("-")
    partial = work / f"{name}.partial"
    partial.mkdir(parents=True, exist_ok=True)
    if form:
        prepare(network, work)
        QUANTIZERS[form](work / network, partial)
    else:
        torch.manual_seed(0)
        EXPORTS[network](partial)
    partial.rename(work / name)
