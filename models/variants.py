"""Measures what variants cost, and checks any batch size and state, on full-size models.

    python -m models.variants bert resnet --target h100
    python -m models.variants vad --vad silero_vad.onnx

`bert` and `resnet` export seeded models, and need torch, torchvision, transformers and onnxscript.
The exit status is 1 if a result is wrong or a limit is passed.
"""

from __future__ import annotations

import argparse
import itertools
import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from models.harness.compare import Array
from models.harness.ingot import ROOT, Ingot
from models.harness.reference import run_as_written

BATCHES, SEQUENCES = (1, 8, 32), (64, 128)
MOST_GROWTH, MOST_SLOWDOWN = 1.10, 1.03


@dataclass
class Bench:
    ingot: Ingot
    work: Path
    precision: str
    rounds: int
    vad: Path | None

    def export(self, name: str) -> Path:
        path = self.work / f"{name}.onnx"
        if path.exists():
            return path
        import torch

        from models.scoreboard import workloads

        torch.manual_seed(0)
        batch, sequence = torch.export.Dim("batch"), torch.export.Dim("sequence", max=512)
        if name == "bert":
            workload, names = workloads.bert(2, 32), ["ids", "mask"]
            shapes: Any = {"inputs": ({0: batch, 1: sequence},) * 2}
        else:
            workload, names, shapes = workloads.vision("resnet50", 2), ["image"], ({0: batch},)
        model, inputs = workload.model.eval(), workload.draw_inputs()
        torch.onnx.export(
            model,
            inputs,
            path,
            input_names=names,
            dynamic_shapes=shapes,
            opset_version=18,
            verbose=False,
        )
        return path

    def build(self, model: Path, name: str, *flags: str) -> dict[str, Any]:
        return self.ingot.compile(model, self.work / name, *flags)

    def outputs(self, name: str, inputs: dict[str, Array], *flags: str) -> list[Array]:
        given: dict[str, Any] = inputs
        np.savez(self.work / f"{name}.in.npz", **given)
        written = self.work / f"{name}.out.npz"
        self.ingot.run(
            self.work / name, "--input", self.work / f"{name}.in.npz", "--output", written, *flags
        )
        return list(np.load(written).values())

    def median_us(self, name: str, dims: list[str]) -> float:
        return float(
            json.loads(self.ingot.run(self.work / name, "--bench", "--json", *dims))["median_us"]
        )


def distance(actual: Array, expected: Array) -> float:
    """The relative L2 error of the worst row."""
    assert actual.shape == expected.shape, (actual.shape, expected.shape)
    rows = expected.reshape(len(expected), -1)
    errors = np.linalg.norm(actual.reshape(rows.shape) - rows, axis=1)
    return float((errors / np.linalg.norm(rows, axis=1)).max())


def dim_flags(batch: object, sequence: object) -> list[str]:
    return [f"--dim=batch={batch}", f"--dim=sequence={sequence}"]


def bert(bench: Bench) -> bool:
    model, shapes = bench.export("bert"), list(itertools.product(BATCHES, SEQUENCES))
    dims = {f"bert-{b}-{s}": dim_flags(b, s) for b, s in shapes}
    every = dim_flags(*(",".join(map(str, sizes)) for sizes in (BATCHES, SEQUENCES)))
    with ThreadPoolExecutor(max(1, (os.cpu_count() or 1) // 2)) as pool:
        jobs = {
            name: pool.submit(bench.build, model, name, f"--precision={bench.precision}", *flags)
            for name, flags in ({"bert": every} | dims).items()
        }
    sizes = {name: job.result()["file_bytes"] for name, job in jobs.items()}
    growth = sizes["bert"] / min(sizes[name] for name in dims)
    print(f"BERT with {len(dims)} variants: {sizes['bert'] / 1e6:.1f} MB,", end=" ")
    print(f"{growth:.4f} of the smallest with one")
    print("batch sequence  variant us  alone us  ratio  distance  first run s, variant and alone")
    passed = growth < MOST_GROWTH
    for (batch, sequence), (name, flags) in zip(shapes, dims.items(), strict=True):
        ids = np.random.default_rng(0).integers(0, 30000, (batch, sequence))
        inputs = {
            "ids": ids,
            "mask": (np.arange(sequence) < sequence - ids[:, :1] % 9).astype(np.int64),
        }
        results, starts = [], []
        for program in ("bert", name):
            start = time.monotonic()
            results.append(bench.outputs(program, inputs)[0])
            starts.append(time.monotonic() - start)
        rounds = [
            (bench.median_us("bert", flags), bench.median_us(name, flags))
            for _ in range(bench.rounds)
        ]
        shared, alone = np.median(rounds, axis=0)
        apart = distance(*results)
        times = f"{shared:11.1f} {alone:9.1f} {shared / alone:6.3f}"
        print(f"{batch:5} {sequence:8} {times} {apart:9.1e}  {np.round(starts, 2)}", flush=True)
        passed &= shared / alone < MOST_SLOWDOWN and apart < 5e-3
    return passed


def resnet(bench: Bench) -> bool:
    model = bench.export("resnet")
    summary = bench.build(model, "resnet", "--dim=batch=1,8")
    print(f"ResNet-50 in fp32 for batches 1 and 8: {summary['file_bytes'] / 1e6:.1f} MB")
    images = np.random.default_rng(0).standard_normal((21, 3, 224, 224), np.float32)
    expected = run_as_written(onnx.load(model), {"image": images})[0]
    passed = True
    for batch in (1, 3, 8, 21):
        error = distance(bench.outputs("resnet", {"image": images[:batch]})[0], expected[:batch])
        print(f"  batch {batch}: the worst row is {error:.1e} from ONNX Runtime's", flush=True)
        passed &= error < 1e-3
    return passed


def vad(bench: Bench) -> bool:
    if bench.vad is None:
        sys.exit("vad needs --vad FILE, Silero VAD's ONNX file")
    shapes = ["--shape=input=1x576", "--shape=state=2x1x128", "--const=sr=16000"]
    bench.build(bench.vad, "vad", *shapes, "--state=state=stateN")
    # A buzz with a moving pitch, in bursts, over faint noise: near enough to a voice.
    seconds = np.arange(100 * 576) / 16000
    phase = 2 * np.pi * (130 * seconds + 4 * np.sin(5 * seconds))
    voice = (
        sum(np.sin(n * phase) / (1 + abs(n - 5)) for n in range(1, 25)) * np.sin(4 * seconds) ** 4
    )
    noise = np.random.default_rng(0).standard_normal(len(seconds))
    chunks = (0.2 * voice + 0.003 * noise).astype(np.float32).reshape(100, 1, 576)
    model, state, expected = onnx.load(bench.vad), np.zeros((2, 1, 128), np.float32), []
    for chunk in chunks:
        speech, state = run_as_written(
            model, {"input": chunk, "state": state, "sr": np.array(16000)}
        )
        expected.append(speech)
    speech, last = bench.outputs("vad", {"input": chunks}, "--sequence")
    error = float(np.abs(speech - np.stack(expected)).max())
    print(
        f"Silero VAD over 100 chunks, with outputs from {speech.min():.3f} to {speech.max():.3f}:"
    )
    print(f"  at most {error:.1e} from ONNX Runtime's; the last state {distance(last, state):.1e}")
    return error < 1e-4 and distance(last, state) < 1e-4


def main() -> None:
    checks = {"bert": bert, "resnet": resnet, "vad": vad}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="+", choices=checks)
    parser.add_argument("--target", default="auto")
    parser.add_argument("--precision", default="fp16", help="for BERT")
    parser.add_argument("--rounds", type=int, default=3, help="timings of each BERT program")
    parser.add_argument("--work", type=Path, default=ROOT / "build/variants")
    parser.add_argument("--vad", type=Path, metavar="FILE")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    ingot = Ingot(
        Path(os.environ.get("INGOT", ROOT / "build/bin/ingot")), options.target, run_seconds=600
    )
    bench = Bench(ingot, options.work.resolve(), options.precision, options.rounds, options.vad)
    failed = [name for name in options.names if not checks[name](bench)]
    sys.exit(f"failed: {' '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
