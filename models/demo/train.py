"""Trains the demo's digit classifier, and writes model.onnx and sample/ beside this file.

usage: python models/demo/train.py     (needs torch, onnxscript, onnxruntime and scikit-learn)

The data are scikit-learn's copy of "Optical Recognition of Handwritten Digits" by E. Alpaydin and
C. Kaynak (UCI Machine Learning Repository, 1998): 1,797 images of 8x8 pixels.
"""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn

HERE = Path(__file__).parent
HELD_OUT = 297
EPOCHS = 30


def block(inputs: int, outputs: int) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2))


def train(images: Tensor, labels: Tensor) -> nn.Module:
    model = nn.Sequential(block(1, 16), block(16, 32), nn.Flatten(), nn.Linear(128, 10))
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(50):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
        schedule.step()
    return nn.Sequential(model, nn.Softmax(1)).eval()


def export(model: nn.Module, image: Tensor, path: Path) -> None:
    names = {"input_names": ["image"], "output_names": ["probabilities"]}
    proto = torch.onnx.export(model, (image,), opset_version=18, verbose=False, **names).model_proto
    for node in proto.graph.node:
        del node.metadata_props[:]  # Stack traces, with the paths of the machine that trained it.
    onnx.save(proto, path)


def main() -> None:
    torch.manual_seed(0)
    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32).unsqueeze(1)
    labels = torch.tensor(digits.target)
    model = train(images[:-HELD_OUT], labels[:-HELD_OUT])
    images, labels = images[-HELD_OUT:], labels[-HELD_OUT:]
    correct = int((model(images).argmax(1) == labels).sum())
    print(f"{correct} of {HELD_OUT} held-out digits are right")

    export(model, images[:1], HERE / "model.onnx")
    image = images[1:2].numpy()
    (probabilities,) = onnxruntime.InferenceSession(HERE / "model.onnx").run(None, {"image": image})
    (HERE / "sample").mkdir(exist_ok=True)
    np.save(HERE / "sample/input_0.npy", image)
    np.save(HERE / "sample/output_0.npy", probabilities)
    print(f"The sample is a {labels[1]}, and the model says {probabilities.argmax()}")


if __name__ == "__main__":
    main()
