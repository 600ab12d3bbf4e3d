"""Times PyTorch as favourably as we know how: channels last, frozen, replayed as a CUDA graph."""

from __future__ import annotations

import statistics
from collections.abc import Callable
from functools import partial

import torch

from models.harness.gpu_lock import GpuLock
from models.scoreboard.workload import Inputs, Workload

Run = Callable[[], object]


def prepare(workload: Workload, inputs: Inputs, modes: list[str], lock: GpuLock) -> dict[str, Run]:
    """A warmed-up call for each mode. The model and the inputs are on the GPU already."""
    from torch._inductor import config
    from torch._inductor.runtime.benchmarking import benchmarker

    torch.backends.cudnn.benchmark = True
    config.freezing = True
    benchmarker.benchmark_gpu = lock.hold(exclusive=True)(benchmarker.benchmark_gpu)

    model = workload.model
    if workload.takes_images:
        model = model.to(memory_format=torch.channels_last)
        inputs = (inputs[0].contiguous(memory_format=torch.channels_last),)
    with lock.hold(exclusive=True):  # cuDNN searches during the first call.
        model(*inputs)
        torch.cuda.synchronize()

    runs: dict[str, Run] = {}
    for mode in modes:
        tuning = "max-autotune-no-cudagraphs" if mode == "autotune" else "default"
        call = model if mode == "eager" else torch.compile(model, mode=tuning, dynamic=False)
        runs[mode] = partial(call, *inputs)
        runs[mode]()
    torch.cuda.synchronize()
    return runs


def median_us(run: Run) -> float:
    """Median of 15 timings, each of enough back-to-back runs to last about 20 ms."""

    def timed(count: int) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(count):
            run()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) * 1000 / count

    timed(5)
    count = max(3, int(20000 / timed(5)))
    return round(statistics.median(timed(count) for _ in range(15)), 1)


def measure(run: Run) -> float:
    """Microseconds a run: the better of launching it and replaying it as a graph."""
    launched = median_us(run)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run()
    return min(launched, median_us(graph.replay))
