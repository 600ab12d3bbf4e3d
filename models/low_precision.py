"""Checks and times quantised products and models, beside the vendor's kernels and Ingot's float16.

usage: python -m models.low_precision DIR [NAME...] [--profile] [--seconds S]

Products are named KIND-ROWS-DEPTH-COLUMNS. Needs torch, torchvision, transformers and onnxscript.
"""

from __future__ import annotations

import argparse
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from models.harness.compare import Array
from models.harness.float8 import with_float8_layers
from models.harness.gpu_lock import GpuLock
from models.harness.ingot import Ingot
from models.harness.reference import run_in_float32, run_with_rounding
from models.harness.sketch import Sketch
from models.harness.timing import report_of
from models.real_weights.trial import INGOT
from models.scoreboard.accuracy import relative_error

PRODUCTS = [f"{kind}-8192-4096-4096" for kind in ("fp16", "fp8", "int8")]
PRODUCTS += [f"{kind}-{rows}-2048-65536" for rows in (1, 16, 64) for kind in ("fp16", "int4")]
# The scoreboard's workloads: int8 from ONNX Runtime as for TensorRT, and fp8 from --quantize.
MODELS = [
    "resnet50-b64-int8",
    "bert-base-b32-s384-int8",
    "bert-base-b32-s384-fp8",
    "resnet50-b512-int8",
    "resnet50-b1-int8",
    "bert-base-b1-s128-int8",
]
# Batches that the scoreboard lacks: one of its workloads, so many times.
REPEATED = {"resnet50-b512": ("resnet50-b64", 8)}
CHECKED_ROWS = 256
Feeds = dict[str, Array]


def is_product(name: str) -> bool:
    return name.split("-")[0] in ("fp16", "fp8", "int8", "int4")


def write_product(name: str, path: Path) -> Feeds:
    """float16 in and out, so the 8-bit forms include quantising the input."""
    kind, (rows, depth, columns) = name.split("-")[0], map(int, name.split("-")[1:])
    c = Sketch(name, "fp16", opset=21)
    x = c.input("x", c.normal(rows, depth), ["batch", depth])
    if kind == "fp16":
        c.out("MatMul", x, c.weight(depth, columns))
    elif kind == "int4":
        c.opsets["com.microsoft"] = 1
        levels = c.const(c.rng.integers(0, 256, (columns, depth // 128, 64), np.uint8))
        scales = c.const(c.uniform(columns * depth // 128, low=0.005, high=0.02))
        sizes = {"K": depth, "N": columns, "bits": 4, "block_size": 128}
        c.out("MatMulNBits", x, levels, scales, domain="com.microsoft", **sizes)
    else:
        element = TensorProto.FLOAT8E4M3FN if kind == "fp8" else TensorProto.INT8
        narrow = helper.tensor_dtype_to_np_dtype(element)
        grid = c.const(0.03), c.const(np.zeros((), narrow))
        levels = c.const(c.rng.integers(-15, 16, (depth, columns), np.int8).astype(narrow))
        x = c.op("DequantizeLinear", c.op("QuantizeLinear", x, *grid), *grid)
        c.out("MatMul", x, c.op("DequantizeLinear", levels, *grid))
    onnx.save(c.model(), path)
    return c.feeds


def write_model(name: str, path: Path) -> Feeds:
    """Symmetric, with weights scaled by channel. Of a transformer, only the layers' products."""
    import torch
    from onnxruntime import quantization

    from models.scoreboard.workloads import build

    base = name.rsplit("-", 1)[0]
    base, times = REPEATED.get(base, (base, 1))
    workload = build(base)
    plain = path if name.endswith("fp8") else path.with_name("float.onnx")
    draws = [workload.draw_inputs() for _ in range(times)]
    inputs = [torch.cat(parts) for parts in zip(*draws, strict=True)]
    pair = tuple(torch.cat((x, x))[:2] for x in inputs)
    sizes = tuple({0: "batch"} for _ in inputs)
    torch.onnx.export(
        workload.model.float(),
        pair,
        plain,
        dynamo=True,
        opset_version=18,
        verbose=False,
        dynamic_shapes=sizes if workload.takes_images else (sizes,),
    )
    names = [value.name for value in onnx.load(plain, load_external_data=False).graph.input]
    feeds = {name: x.numpy() for name, x in zip(names, inputs, strict=True)}
    if plain == path:
        return feeds
    samples = iter([{name: x[:2] for name, x in feeds.items()}])
    reader: Any = type("Reader", (), {"get_next": lambda _: next(samples, None)})()
    options: dict[str, Any] = {"ActivationSymmetric": True, "QuantizeBias": False}
    if not workload.takes_images:
        options |= {"MatMulConstBOnly": True, "OpTypesToExcludeOutputQuantization": ["MatMul"]}
    operators = None if workload.takes_images else ["MatMul"]
    quantization.quantize_static(
        plain, path, reader, per_channel=True, extra_options=options, op_types_to_quantize=operators
    )
    return feeds


def prepare(ingot: Ingot, name: str, folder: Path) -> tuple[float, float]:
    """Builds folder/program. Gives its last rows' error, and that of a plain float16 run.

    Both are against a float32 run of the same quantised model.
    """
    folder.mkdir(parents=True, exist_ok=True)
    path, program = folder / "model.onnx", folder / "program"
    feeds = write_product(name, path) if is_product(name) else write_model(name, path)
    np.savez(folder / "inputs.npz", **feeds)  # type: ignore[arg-type]
    rows = len(next(iter(feeds.values())))
    flags = ["--precision", "fp16", "--dim", f"batch={rows}"]
    if name.endswith("fp8"):
        np.savez(folder / "sample.npz", allow_pickle=False, **{k: x[:1] for k, x in feeds.items()})
        flags += ["--quantize", "fp8", "--calibrate", str(folder / "sample.npz")]
        flags += ["--calibration", str(folder / "calibration.txt")]
    ingot.compile(path, program, *flags)
    ingot.run(program, "--input", folder / "inputs.npz", "--output", folder / "output.npy")
    last = slice(-CHECKED_ROWS if is_product(name) else -2, None)
    model, given = onnx.load(path), {key: x[last] for key, x in feeds.items()}
    if name.endswith("fp8"):
        model = with_float8_layers(model, (folder / "calibration.txt").read_text())
    (expected,) = run_in_float32(model, given)
    (plain,) = run_with_rounding(model, given, TensorProto.FLOAT16)
    actual = np.load(folder / "output.npy")[last]
    return relative_error(actual, expected), relative_error(plain.astype(np.float16), expected)


def vendor_us(name: str) -> float:
    """The product alone, from operands that are already quantised."""
    import torch

    from models.scoreboard.peers import measure

    kind, (rows, depth, columns) = name.split("-")[0], map(int, name.split("-")[1:])
    a, b = torch.randn(rows, depth, device="cuda"), torch.randn(columns, depth, device="cuda")
    if kind == "fp8":
        one, narrow = torch.ones((), device="cuda"), torch.float8_e4m3fn
        call, given = (
            torch._scaled_mm,
            [a.to(narrow), b.to(narrow).T, one, one, None, None, torch.half],
        )
    elif kind == "int8":
        call, given = torch._int_mm, [(a * 30).char(), (b * 30).char().T]
    elif kind == "int4":
        levels = torch.randint(256, (columns, depth // 2), device="cuda").byte()
        scales = torch.rand(depth // 128, columns, 2, device="cuda").bfloat16()
        call = torch._weight_int4pack_mm
        given = [a.bfloat16(), torch._convert_weight_to_int4pack(levels, 8), 128, scales]
    else:
        call, given = torch.mm, [a.half(), b.half().T]
    return measure(lambda: call(*given))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("names", nargs="*", default=PRODUCTS + MODELS)
    parser.add_argument("--profile", action="store_true", help="write DIR/NAME/profile.txt")
    parser.add_argument("--seconds", type=float, default=1, help="for timing each program")
    arguments = parser.parse_args()
    ingot = Ingot(Path(INGOT), "auto")
    with ProcessPoolExecutor(os.cpu_count(), get_context("spawn")) as pool:
        jobs = {n: pool.submit(prepare, ingot, n, arguments.work / n) for n in arguments.names}

    print("| Workload | Ingot, µs | Vendor, µs | Kernels | Error | A plain fp16 run's |")
    print("|---" * 6 + "|")
    for name, job in jobs.items():
        if failure := job.exception():
            print(f"| {name} | failed: {failure} |")
            continue
        folder = arguments.work / name
        command = folder / "program", "--input", str(folder / "inputs.npz")
        bench = report_of(*command, "--bench-seconds", str(arguments.seconds))
        with GpuLock().hold(exclusive=True):
            vendor = f"{vendor_us(name):.0f}" if is_product(name) else ""
        cells = [name, f"{bench['median_us']:.1f}", vendor, bench["kernels"]]
        cells += [f"{error:.1e}" for error in job.result()]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
        if arguments.profile:
            (folder / "profile.txt").write_text(ingot.run(*command, "--profile"))
    return int(
        any(job.exception() or job.result()[0] > 2 * job.result()[1] for job in jobs.values())
    )


if __name__ == "__main__":
    sys.exit(main())
