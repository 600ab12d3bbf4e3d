"""The files that are checked: a network, an exporter, and perhaps one of ONNX Runtime's tools."""

from __future__ import annotations

from dataclasses import dataclass

EXPORTERS = ("dynamo", "torchscript")
# Relative L2 error of each output against ONNX Runtime, by --precision.
LIMITS = {"model": 1e-4, "tf32": 2e-2, "fp16": 2e-2, "bf16": 1e-1}
# A last digit can move an activation to the next of 256 levels, and later layers amplify that. So a
# quantised file is compared with the float one, and may have this many times ONNX Runtime's error.
QUANTIZED_RATIO = 1.25


@dataclass(frozen=True)
class Entry:
    network: str  # A function in networks.py.
    published: bool = True
    tool: str = "unchanged"  # A function in exports.py, which also gives the expected outputs.
    detects: bool = False  # The last output is a list of detections.


# The slowest to export come first.
ENTRIES = {
    "detr": Entry("detr"),
    "swin": Entry("swin", published=False),
    "t5": Entry("t5"),
    "efficientnet": Entry("efficientnet", published=False),
    "wav2vec2": Entry("wav2vec2"),
    "gpt2": Entry("gpt2"),
    "vit": Entry("vit"),
    "yolo": Entry("yolo", published=False, detects=True),
    "resnet50": Entry("resnet50"),
    "dinov2": Entry("dinov2"),
    "whisper-decoder": Entry("whisper_decoder"),
    "whisper-encoder": Entry("whisper_encoder"),
    "distilbert": Entry("distilbert"),
    "minilm-int8": Entry("minilm", tool="quantize"),
    "minilm-int8-steps": Entry("minilm", tool="quantize_in_steps"),
    "minilm-fused": Entry("minilm", tool="fuse"),
    "unet": Entry("unet", published=False),
}
