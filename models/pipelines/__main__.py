"""Compiles each pipeline once, and compares it with ONNX Runtime on inputs of several sizes.

usage: python -m models.pipelines [NAME...] [--target T] [--work DIR] [--rungs N] [--jobs N]

DIR/NAME.onnx is exported unless it is there. That needs torch and, for some, ultralytics,
torchvision, segment-anything or transformers.
"""

from __future__ import annotations

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime

from models.harness.compare import Array
from models.harness.ingot import ROOT, CommandFailed, Ingot, execute
from models.pipelines.catalog import PIPELINES
from models.real_weights.trial import INGOT, LIMITS
from models.scoreboard.accuracy import relative_error

SLOW_SECONDS = 1800


def in_one_order(found: list[Array], expected: list[Array]) -> list[Array]:
    """Detections whose scores differ in the last digit may come in either order."""
    if found[0].ndim == 3:
        images = zip(found[0], expected[0], strict=True)
        return [np.stack([in_one_order([own], [wanted])[0] for own, wanted in images])]
    # One box may be found for several classes, so its score and label count too.
    ours, theirs = (
        np.column_stack([output for output in outputs if output.ndim <= 2])
        for outputs in (found, expected)
    )
    order = np.abs(theirs[:, None] - ours).sum(2).argmin(1)
    return [output[order] for output in found]


def error_of(found: list[Array], expected: list[Array], detects: bool) -> float:
    if [output.shape for output in found] != [output.shape for output in expected]:
        return np.inf
    if detects and not expected[0].any():
        return np.nan  # Agreeing on nothing shows nothing.
    return max(map(relative_error, in_one_order(found, expected) if detects else found, expected))


def check(name: str, ingot: Ingot, work: Path, rungs: int) -> tuple[bool, str]:
    pipeline, model, program = PIPELINES[name], work / f"{name}.onnx", work / name
    if not model.exists():
        unfinished = work / f"{name}.part"
        command = [sys.executable, "-m", "models.pipelines.exports", name, str(unfinished)]
        execute("export", command, SLOW_SECONDS)
        unfinished.rename(model)
    ladder = [f"--rungs={rungs}"] * ("--dim" in pipeline.flags)
    summary = ingot.compile(model, program, *pipeline.flags.split(), *ladder)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    reference = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    given, written, errors = work / f"{name}-in.npz", work / f"{name}-out.npz", []
    for sizes in pipeline.sizes:
        feeds = pipeline.feeds(*sizes)
        np.savez(given, allow_pickle=False, **feeds)
        ingot.run(program, "--input", given, "--output", written)
        with np.load(written) as archive:
            found = [archive[output.name] for output in reference.get_outputs()]
        errors.append(error_of(found, reference.run(None, feeds), pipeline.detects))
    text = f"{summary['kernels']:5} kernels, compiled in {summary['seconds']:3.0f} s; errors "
    return all(e <= LIMITS["model"] for e in errors), text + " ".join(f"{e:.1e}" for e in errors)


def main() -> int:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("names", nargs="*", default=list(PIPELINES))
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--work", type=Path, default=ROOT / "build/pipelines")
    parser.add_argument("--rungs", type=int, default=2)
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    if not set(options.names) <= set(PIPELINES):
        parser.error(f"the names are {', '.join(PIPELINES)}")
    options.work.mkdir(parents=True, exist_ok=True)
    ingot = Ingot(Path(INGOT), options.target, compile_seconds=SLOW_SECONDS, run_seconds=600)

    def report(name: str) -> bool:
        try:
            passed, text = check(name, ingot, options.work, options.rungs)
        except CommandFailed as failure:
            passed, text = False, str(failure)
        print(f"{'ok' if passed else 'FAIL':4} {name:10} {text}", flush=True)
        return passed

    with ThreadPoolExecutor(options.jobs) as pool:
        return 0 if all(list(pool.map(report, options.names))) else 1


if __name__ == "__main__":
    sys.exit(main())
