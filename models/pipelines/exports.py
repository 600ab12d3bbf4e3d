"""Seeded exports, each by its makers' own way where there is one.

usage: python -m models.pipelines.exports NAME OUT.onnx
"""

from __future__ import annotations

import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from models.pipelines.catalog import PIPELINES, pictures
from models.scoreboard.workload import Fn, randomize_constants, settle_norms


def trace(model: nn.Module, name: str, path: Path, **options: Any) -> None:
    pipeline = PIPELINES[name]
    feeds = pipeline.feeds(*pipeline.sizes[1])
    inputs = tuple(map(torch.from_numpy, feeds.values()))
    options |= {"input_names": list(feeds), "opset_version": 17, "dynamo": False}
    torch.onnx.export(model.eval(), ([*inputs],) if pipeline.detects else inputs, path, **options)


@torch.no_grad()
def spread_scores(classifier: Any, model: nn.Module, images: Tensor) -> None:
    """A new head finds nothing. This one's logits reach from -3 to about 1, so that few tie."""

    def rescale(layer: Any, _: object, logits: Tensor) -> None:
        layer.weight *= 4 / logits.max()

    classifier.bias.zero_()
    with classifier.register_forward_hook(rescale):
        model.eval()(images)
    classifier.bias -= 3


def yolo(path: Path) -> None:
    os.environ |= {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false"}
    from ultralytics import YOLO

    detector = YOLO("yolo11n.yaml")
    images = torch.from_numpy(pictures(1, 3, 640, 640))
    for name, gain in detector.model.named_parameters():
        if name.endswith("bn.weight"):  # At full strength, rare values grow until all scores are 1.
            nn.init.constant_(gain, 0.2)
    settle_norms(detector.model, images)
    for classifier in detector.model.model[-1].cv3:
        spread_scores(classifier[-1], detector.model, images)
    with tempfile.TemporaryDirectory() as folder:
        detector.save(f"{folder}/yolo.pt")
        options = {"nms": True, "dynamic": True, "batch": 2, "simplify": False}
        exported = YOLO(f"{folder}/yolo.pt").export(format="onnx", **options)
        path.write_bytes(Path(exported).read_bytes())


def mask_rcnn(path: Path) -> None:
    from torchvision.models.detection import maskrcnn_resnet50_fpn

    model = maskrcnn_resnet50_fpn(weights=None, weights_backbone=None)
    for name, gain in model.backbone.named_parameters():
        if name.endswith("bn3.weight"):  # At full strength, the branches amplify rounding.
            nn.init.constant_(gain, 0.2)
    settle_norms(model.backbone, torch.from_numpy(pictures(1, 3, 320, 320) * 4 - 2))
    image = torch.from_numpy(pictures(1, 3, 480, 640))
    spread_scores(model.roi_heads.box_predictor.cls_score, model, image)
    trace(model, "mask-rcnn", path, output_names=["boxes", "labels", "scores", "masks"])


def ssdlite(path: Path) -> None:
    from torchvision.models.detection import ssdlite320_mobilenet_v3_large

    model = ssdlite320_mobilenet_v3_large(weights=None, weights_backbone=None)
    images = torch.from_numpy(pictures(4, 3, 320, 320) * 2 - 1)
    both = Fn(
        lambda parts, x: parts["head"](list(parts["backbone"](x).values())),
        backbone=model.backbone,
        head=model.head,
    )
    settle_norms(both, images)
    trace(model, "ssdlite", path, output_names=["boxes", "scores", "labels"])


def sam(path: Path) -> None:
    from segment_anything import sam_model_registry
    from segment_anything.utils.onnx import SamOnnxModel

    model = SamOnnxModel(sam_model_registry["vit_b"](), return_single_mask=True)
    randomize_constants(model)
    points = {name: {1: "num_points"} for name in ("point_coords", "point_labels")}
    trace(model, "sam", path, dynamic_axes=points)


class Crnn(nn.Module):
    """The text recogniser of Shi, Bai and Yao."""

    def __init__(self) -> None:
        super().__init__()
        square, tall = nn.MaxPool2d(2), nn.MaxPool2d(2, (2, 1), (0, 1))
        pools = [square, square, None, tall, None, tall, None]
        widths, layers = [1, 64, 128, 256, 256, 512, 512, 512], []
        for i, pool in enumerate(pools):
            window = (2, 1, 0) if i == 6 else (3, 1, 1)
            layers += [nn.Conv2d(*widths[i : i + 2], *window), nn.BatchNorm2d(widths[i + 1])]
            layers += [nn.ReLU(), pool or nn.Identity()]
        self.features = nn.Sequential(*layers)
        self.reader = nn.LSTM(512, 256, num_layers=2, bidirectional=True)
        self.letters = nn.Linear(512, 37)

    def forward(self, image: Tensor) -> Tensor:
        columns = self.features(image).squeeze(2).permute(2, 0, 1)
        return self.letters(self.reader(columns)[0])


def crnn(path: Path) -> None:
    model = Crnn()
    settle_norms(model, torch.from_numpy(pictures(4, 1, 32, 200)))
    trace(model, "crnn", path, dynamic_axes={"image": {3: "width"}})


def wav2vec2(path: Path) -> None:
    import transformers

    model = transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config())
    randomize_constants(model)
    trace(model, "wav2vec2", path, dynamic_axes={"input_values": {1: "samples"}})


if __name__ == "__main__":
    torch.manual_seed(0)
    exports = (yolo, mask_rcnn, ssdlite, sam, crnn, wav2vec2)
    dict(zip(PIPELINES, exports, strict=True))[sys.argv[1]](Path(sys.argv[2]))
