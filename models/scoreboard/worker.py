"""The PyTorch side of one workload, in a process of its own.

usage: python -m models.scoreboard.worker WORK NAME YARDSTICK [PEER...]

Prints one JSON line after each stage: the export, the reference, the peers' preparation and,
once a line arrives on standard input, the peers' times.
"""

from __future__ import annotations

import copy
import json
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from models.harness.gpu_lock import GpuLock
from models.scoreboard import peers
from models.scoreboard.accuracy import relative_error
from models.scoreboard.catalog import RECIPES
from models.scoreboard.export import export
from models.scoreboard.workload import DTYPES, Inputs
from models.scoreboard.workloads import build, convert


def evaluate(model: nn.Module, inputs: Inputs, precision: str, device: str) -> list[NDArray[Any]]:
    """The outputs of a copy of the model in the given type."""
    results = copy.deepcopy(model).to(DTYPES[precision])(*convert(inputs, precision, device))
    outputs = results if isinstance(results, tuple) else (results,)
    return [(y.float() if precision == "bf16" else y).contiguous().cpu().numpy() for y in outputs]


def save(folder: Path, stem: str, arrays: list[NDArray[Any]]) -> None:
    folder.mkdir(exist_ok=True)
    for index, array in enumerate(arrays):
        np.save(folder / f"{stem}_{index}.npy", array)


def main(work: Path, name: str, yardstick: str, modes: list[str]) -> None:
    channel = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Libraries print; keep them off the channel.

    def report(**facts: object) -> None:
        print(json.dumps(facts), file=channel)

    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    folder, precision, lock = work / name, RECIPES[name].precision, GpuLock()
    workload = build(name)
    seed = torch.seed()
    inputs = convert(workload.draw_inputs(), precision)
    export(workload.model, inputs, folder)
    report(seed=seed)

    save(folder / "sample", "input", [x.numpy() for x in inputs])
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = workload.model.to(device)
    for weight in model.parameters():
        weight.data = weight.data.contiguous()
    with lock.hold(exclusive=False):
        with sdpa_kernel(SDPBackend.MATH):  # The fused kernels round fp32 operands.
            reference = evaluate(model, inputs, "fp64" if yardstick == "fp32" else "fp32", device)
        theirs = evaluate(model, inputs, yardstick, device)
    torch.cuda.empty_cache()
    save(folder / "reference", "output", reference)
    report(errors=[relative_error(*pair) for pair in zip(theirs, reference, strict=True)])

    if modes:
        model.to(DTYPES[yardstick])
        runs = peers.prepare(workload, convert(inputs, yardstick, "cuda"), modes, lock)
        report()
        if sys.stdin.readline():
            report(**{mode: peers.measure(run) for mode, run in runs.items()})


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3], sys.argv[4:])
    os._exit(0)  # Unloading PyTorch takes seconds.
