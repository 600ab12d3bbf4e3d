"""Seeded exports from PyTorch, with open dimensions."""

from __future__ import annotations

import os
from pathlib import Path

import torch
from torch import Tensor, nn

from models.real_weights.networks import Network, calibrate
from models.scoreboard import workloads


def bert(path: Path) -> None:
    """In float16."""
    workload = workloads.bert(2, 32)
    batch, length = torch.export.Dim("batch_size"), torch.export.Dim("sequence_length", max=512)
    torch.onnx.export(
        workload.model.eval().half(),
        workload.draw_inputs(),
        path,
        input_names=["input_ids", "attention_mask"],
        dynamic_shapes={"inputs": ({0: batch, 1: length},) * 2},
        opset_version=18,
        verbose=False,
    )


def yolo(path: Path) -> None:
    """YOLO11n as Ultralytics exports it with dynamic=True."""
    os.environ.setdefault("YOLO_OFFLINE", "true")
    from ultralytics.nn.tasks import DetectionModel  # type: ignore[import-not-found]

    def run(parts: nn.ModuleDict, images: Tensor) -> object:
        return parts["model"](images)

    model = DetectionModel("yolo11n.yaml", verbose=False)
    workloads.randomize_constants(model)
    calibrate(Network(model, {"images": torch.rand(2, 3, 256, 256)}))
    model = model.eval().fuse(verbose=False)
    head = model.model[-1]
    head.export, head.format, head.dynamic = True, "onnx", True
    torch.onnx.export(
        workloads.Fn(run, model=model).eval(),
        (torch.rand(2, 3, 64, 96),),
        path,
        input_names=["images"],
        dynamic_axes={"images": {0: "batch", 2: "height", 3: "width"}},
        opset_version=18,
        dynamo=False,
    )


def export(name: str, path: Path) -> None:
    torch.manual_seed(0)
    {"bert": bert, "yolo": yolo}[name](path)
