"""Quantises the scoreboard's decoder, checks it against ONNX Runtime and times it beside fp16.

usage: python -m models.quantized_decoder DIR [--formats 4/32,4/128z,8/128] [--workload NAME]
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper

from models.harness.compare import Array
from models.harness.reference import run_in_float32
from models.scoreboard.export import export
from models.scoreboard.workloads import build, convert

MICROSOFT = "com.microsoft"
MOST_ERROR = 5e-3
INGOT = os.environ.get("INGOT", "build/bin/ingot")


@dataclass(frozen=True)
class Format:
    bits: int
    block: int
    has_zeros: bool

    @staticmethod
    def parse(text: str) -> Format:
        bits, block = text.removesuffix("z").split("/")
        return Format(int(bits), int(block), text.endswith("z"))

    def __str__(self) -> str:
        return f"{self.bits}bit-block{self.block}{'-zeros' if self.has_zeros else ''}"

    def pack(self, levels: torch.Tensor) -> Array:
        levels = levels.flatten(1).to(torch.uint8)
        return (levels if self.bits == 8 else levels[:, ::2] | levels[:, 1::2] << 4).numpy()

    def quantize(self, rows: Array) -> list[Array]:
        """Rounds to nearest. Gives packed levels, scales, and any packed zero points."""
        blocks = torch.tensor(rows).float().unflatten(1, (-1, self.block))
        top = 2**self.bits - 1
        low, high = blocks.amin(2, True).clamp(max=0), blocks.amax(2, True).clamp(min=0)
        span = high - low if self.has_zeros else 2 * torch.maximum(high, -low)
        scales = (span / top).clamp(min=1e-7).half()
        zeros = (
            (-low / scales).round().clamp(0, top) if self.has_zeros else torch.tensor(top // 2 + 1)
        )
        levels = blocks.div_(scales).round_().add_(zeros).clamp_(0, top)
        parts = [self.pack(levels), scales.flatten(1).numpy()]
        return [*parts, self.pack(zeros)] if self.has_zeros else parts


def quantize_model(source: Path, form: Format) -> onnx.ModelProto:
    """Every product with weights becomes MatMulNBits, and the embedding GatherBlockQuantized."""
    model = onnx.load(source, load_external_data=False)
    graph = model.graph
    stored = {tensor.name: tensor for tensor in graph.initializer}
    transposed = {n.output[0]: n.input[0] for n in graph.node if n.op_type == "Transpose"}

    def values(name: str) -> Array:
        tensor = onnx.TensorProto()
        tensor.CopyFrom(stored[name])
        return numpy_helper.to_array(tensor, str(source.parent))

    def add_weights(prefix: str, parts: list[Array]) -> list[str]:
        tensors = [numpy_helper.from_array(part, f"{prefix}.{i}") for i, part in enumerate(parts)]
        stored.update((tensor.name, tensor) for tensor in tensors)
        return [tensor.name for tensor in tensors]

    for node in graph.node:
        attributes = {"bits": form.bits, "block_size": form.block}
        if node.op_type == "Gather" and node.input[0] in stored:
            packed, *rest = add_weights(node.name, form.quantize(values(node.input[0])))
            op, inputs = "GatherBlockQuantized", [packed, node.input[1], *rest]
        elif (
            node.op_type == "MatMul"
            and (name := transposed.get(node.input[1], node.input[1])) in stored
        ):
            rows = values(name).T if name == node.input[1] else values(name)
            levels, *others = form.quantize(rows)
            levels = levels.reshape(len(rows), rows.shape[1] // form.block, -1)
            op, inputs = "MatMulNBits", [node.input[0], *add_weights(node.name, [levels, *others])]
            attributes |= {"N": rows.shape[0], "K": rows.shape[1]}
        else:
            continue
        node.CopyFrom(helper.make_node(op, inputs, node.output, node.name, domain=MICROSOFT))
        node.attribute.extend(helper.make_attribute(*entry) for entry in attributes.items())

    needed, nodes = {value.name for value in graph.output}, []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            nodes.append(node)
            needed.update(node.input)
    weights = [numpy_helper.from_array(values(name), name) for name in stored if name in needed]
    return helper.make_model(
        helper.make_graph(nodes[::-1], graph.name, graph.input, graph.output, weights),
        opset_imports=[*model.opset_import, helper.make_opsetid(MICROSOFT, 1)],
        ir_version=model.ir_version,
    )


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def compile_in(folder: Path, flags: list[str]) -> None:
    run(INGOT, "compile", folder / "model.onnx", "-o", folder / "program", *flags)


def prepare(work: Path, form: Format, feeds: list[Array], flags: list[str]) -> float:
    """Leaves a program in work/FORMAT, and gives its largest relative L2 error."""
    model, folder = quantize_model(work / "fp16/model.onnx", form), work / str(form)
    folder.mkdir(exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    compile_in(folder, flags)
    named = {value.name: feed for value, feed in zip(model.graph.input, feeds, strict=True)}
    run(folder / "program", "--data", work, "--output", folder)
    errors = [
        np.linalg.norm(np.load(folder / f"output_{i}.npy") - expected) / np.linalg.norm(expected)
        for i, expected in enumerate(run_in_float32(model, named))
    ]
    return float(np.max(errors))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--formats", default="4/32", help="BITS/BLOCK, with z for zero points")
    parser.add_argument("--workload", default="llama1b-decode", help="or llama-small")
    parser.add_argument("--flags", default="", help="more options for ingot compile")
    parser.add_argument("--profile", action="store_true", help="print each kernel's time")
    arguments = parser.parse_args()
    work, flags = arguments.work, arguments.flags.split()
    forms = [Format.parse(text) for text in arguments.formats.split(",")]

    workload = build(arguments.workload)
    inputs = convert(workload.draw_inputs(), "fp16")
    export(workload.model, inputs, work / "fp16")
    feeds = [tensor.numpy() for tensor in inputs]
    for i, feed in enumerate(feeds):
        np.save(work / f"input_{i}.npy", feed)
    with ThreadPoolExecutor(max(1, (os.cpu_count() or 1) // 4)) as pool:
        baseline = pool.submit(compile_in, work / "fp16", flags)
        errors = list(pool.map(lambda form: prepare(work, form, feeds, flags), forms))
        baseline.result()

    times = {}
    for name, error in zip(("fp16", *map(str, forms)), (None, *errors), strict=True):
        program = work / name / "program"
        bench = json.loads(run(program, "--data", work, "--bench", "--json"))
        times[name] = bench["median_us"]
        print(
            f"{name}: {times[name]:.1f} us, {times['fp16'] / times[name]:.2f}x, "
            f"{bench['kernels']} kernels" + ("" if error is None else f", error {error:.1e}"),
            flush=True,
        )
        if arguments.profile and error is not None:
            print(run(program, "--data", work, "--profile"))
    return 0 if all(error <= MOST_ERROR for error in errors) else 1


if __name__ == "__main__":
    sys.exit(main())
