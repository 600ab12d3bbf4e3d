"""Checks and times scoreboard workloads through torch.compile(backend="ingot").

usage: python -m models.torch_backend [NAME...]      with the package installed, or on PYTHONPATH
"""

from __future__ import annotations

import copy
import functools
import json
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import ingot
from ingot.pytorch.backend import backend
from models.harness.gpu_lock import GpuLock
from models.scoreboard.accuracy import ALLOWED_RATIO, relative_error
from models.scoreboard.catalog import RECIPES
from models.scoreboard.workloads import build, convert

NAMES = ("resnet50-b1", "vit-b16-b1", "bert-base-b1-s128")
CALLS, BATCHES = 200, 15
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
synchronize = getattr(torch, DEVICE).synchronize


def microseconds(call: Callable[[], Any], calls: int, wait: bool = True) -> list[float]:
    """The time of a call in each batch of so many, which ends with a wait for the GPU. Without
    `wait` that is not timed, which leaves the host's share."""
    times = []
    for _ in range(BATCHES * CALLS // max(calls, BATCHES)):
        start = time.perf_counter()
        for _ in range(calls):
            call()
        queued = time.perf_counter()
        synchronize()
        times.append(((time.perf_counter() if wait else queued) - start) / calls * 1e6)
    return times


class Probe:
    """The back end for a model of one graph, with its last call kept."""

    def __init__(self) -> None:
        self.idle = False  # Then a call gives the last results, and only Dynamo takes time.

    def __call__(self, graph: Any, examples: Any) -> Callable[..., Any]:
        self.compiled: Any = backend(graph, examples, {"progress": False})

        def call(*arguments: Any) -> Any:
            if not self.idle:
                self.arguments, self.results = arguments, self.compiled(*arguments)
            return self.results

        return call

    def parts(self, call: Callable[[], Any]) -> dict[str, float]:
        export, arguments = self.compiled.repeatable[0], self.arguments
        weights = len(self.compiled.arguments.weights)
        tensors = [arguments[i] for i in export.given]
        (replay,) = export.settled.values()
        self.idle = True
        on_host = {
            "Dynamo": call,
            f"{weights} weights' stamps": lambda: self.compiled.stamps.read(arguments),
            "queueing": lambda: replay.start(tensors),
        }
        times = {
            name: statistics.median(microseconds(part, BATCHES, wait=False))
            for name, part in on_host.items()
        }
        self.idle = False
        return times | {"on the device with copies": min(microseconds(on_host["queueing"], CALLS))}


def first_output(result: Any) -> Any:
    return (result if isinstance(result, torch.Tensor) else result[0]).double().cpu().numpy()


def report(name: str) -> bool:
    workload, probe = build(name), Probe()
    drawn = convert(workload.draw_inputs(), RECIPES[name].precision, DEVICE)
    model = workload.model.to(DEVICE)
    call = functools.partial(torch.compile(model, backend=probe), *drawn)
    with GpuLock().hold(exclusive=False):
        exact = first_output(copy.deepcopy(model).float()(*convert(drawn, "fp32", DEVICE)))
        theirs = relative_error(first_output(model(*drawn)), exact)
    call()  # The first call of a shape takes another path than the rest.
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "graph")
        ingot.compile(probe.compiled.repeatable[0].path, program, progress=False)
        with GpuLock().hold(exclusive=True):
            ours = relative_error(first_output(call()), exact)
            queued, alone = (microseconds(call, calls) for calls in (CALLS, 1))
            parts = probe.parts(call)
            report = json.loads(subprocess.check_output([program, "--bench", "--json"]))
    device, typical = report["median_us"], statistics.median(queued)
    print(
        f"{name}: error {ours:.2g}, eager {theirs:.2g}; the program {device:.0f} us, "
        f"calls back to back {typical:.0f} us ({typical - device:+.0f}), "
        f"at best {min(queued):.0f} us, one call and a wait {statistics.median(alone):.0f} us\n  "
        + ", ".join(f"{part} {time:.0f} us" for part, time in parts.items()),
        flush=True,
    )
    return ours <= ALLOWED_RATIO * theirs


if __name__ == "__main__":
    warnings.simplefilter("error", ingot.FallbackWarning)
    torch.backends.cudnn.allow_tf32 = False
    with torch.no_grad():
        verdicts = [report(name) for name in sys.argv[1:] or NAMES]
    sys.exit(not all(verdicts))
