"""Writes workloads as ONNX files, exactly as PyTorch exports them.

usage: python -m models.scoreboard.export DIR NAME...
"""

from __future__ import annotations

import sys
import zlib
from pathlib import Path

import torch
from torch import nn

from models.scoreboard.catalog import RECIPES
from models.scoreboard.workload import Inputs
from models.scoreboard.workloads import build, convert


def fingerprint(model: nn.Module, inputs: Inputs) -> str:
    """Tells whether an export on disk has these weights, from the start of each of them."""
    checksum = zlib.crc32(repr([(x.shape, x.dtype) for x in inputs]).encode())
    for weight in model.state_dict().values():
        checksum = zlib.crc32(torch.atleast_1d(weight)[:8].numpy().tobytes(), checksum)
    return f"{checksum:08x}"


def export(model: nn.Module, inputs: Inputs, folder: Path) -> None:
    """Leaves folder/model.onnx. Always from the CPU, so that every machine gets the same graph."""
    stamp, current = folder / "fingerprint", fingerprint(model, inputs)
    if stamp.exists() and stamp.read_text() == current and (folder / "model.onnx").exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    stamp.unlink(missing_ok=True)
    torch.onnx.export(
        model, inputs, folder / "model.onnx", dynamo=True, opset_version=18, verbose=False
    )
    stamp.write_text(current)


def main(arguments: list[str]) -> None:
    if len(arguments) < 2 or not set(arguments[1:]) <= set(RECIPES):
        sys.exit(f"{__doc__}\nNames: {' '.join(RECIPES)}")
    for name in arguments[1:]:
        workload, folder = build(name), Path(arguments[0], name)
        export(workload.model, convert(workload.draw_inputs(), RECIPES[name].precision), folder)
        print(folder / "model.onnx", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
