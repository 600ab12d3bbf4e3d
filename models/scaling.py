"""Measures how compile time and memory grow with the graph.

python -m models.scaling [SHAPE...] [--nodes 2000,20000] [--target T] [--build]
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import onnx

from models.harness.sketch import Sketch
from models.real_weights.trial import INGOT

WIDTH = 64
# A child's peak memory starts at its parent's, so a small process has to be the parent.
LAUNCHER = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:])
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
sys.exit(status)
"""


def linear(c: Sketch, x: str) -> str:
    return c.op("Add", c.op("MatMul", x, c.weight(WIDTH, WIDTH, terms=WIDTH)), c.weight(WIDTH))


def transformer(c: Sketch, x: str) -> str:
    normed = c.op("LayerNormalization", x, c.weight(WIDTH))
    q, k, v = (linear(c, normed) for _ in range(3))
    weights = c.op("Softmax", c.op("MatMul", q, c.transpose(k, 0, 2, 1)))
    x = c.op("Add", x, linear(c, c.op("MatMul", weights, v)))
    return c.op("Add", x, linear(c, c.op("Gelu", linear(c, x))))


def convolutions(c: Sketch, x: str) -> str:
    weight = c.weight(16, 16, 3, terms=48)
    return c.op("Add", x, c.op("Relu", c.op("Conv", x, weight, c.weight(16), pads=[1, 1])))


def pointwise(c: Sketch, x: str) -> str:
    """Every value is read twice, and every scalar is different."""
    return c.op("Add", x, c.op("Mul", c.op("Tanh", x), c.weight()))


def views(c: Sketch, x: str) -> str:
    return c.reshape(c.transpose(c.reshape(x, 1, 4, 4, WIDTH), 0, 3, 1, 2), 1, 16, WIDTH)


def branches(c: Sketch, x: str) -> str:
    """All of them read the input, and all their results are alive until the end."""
    c.outputs.append(c.op("ReduceMax", c.op("Relu", linear(c, x)), c.const([1])))
    return x


SHAPES: dict[str, Callable[[Sketch, str], str]] = {
    step.__name__: step for step in (transformer, convolutions, pointwise, views, branches)
}


def write_model(shape: str, nodes: int, path: Path) -> None:
    c = Sketch(shape)
    x = c.random(1, 16, WIDTH)
    while len(c.nodes) < nodes - 2:
        x = SHAPES[shape](c, x)
    result = c.op("Concat", *c.outputs, axis=1) if c.outputs else x
    onnx.save(c.model([onnx.ValueInfoProto(name=result)]), path)


def measure(command: list[str | Path], cache: Path) -> str:
    """Processor time, and the largest process's memory, of the compiler and its children."""
    environment = {**os.environ, "XDG_CACHE_HOME": str(cache)}
    launch = [sys.executable, "-S", "-c", LAUNCHER, *command]
    output = subprocess.run(launch, stdout=subprocess.PIPE, env=environment, check=True).stdout
    summary, usage = output.rstrip().rsplit(b"\n", 1)
    seconds, kilobytes = map(float, usage.split())
    return f"{json.loads(summary)['kernels']:6} kernels {seconds:7.2f} s {kilobytes / 1024:6.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", metavar="SHAPE", help=" ".join(SHAPES))
    parser.add_argument("--nodes", default="2000,20000")
    parser.add_argument("--target", default="sm_90")
    parser.add_argument("--precision", default="fp16")
    parser.add_argument("--build", action="store_true", help="include the toolchain")
    arguments = parser.parse_args()
    if unknown := set(arguments.shapes) - set(SHAPES):
        parser.error(f"{', '.join(unknown)}: choose from {', '.join(SHAPES)}")
    for shape in arguments.shapes or SHAPES:
        for nodes in map(int, arguments.nodes.split(",")):
            with tempfile.TemporaryDirectory() as scratch:
                folder = Path(scratch)
                write_model(shape, nodes, folder / "model.onnx")
                command: list[str | Path] = [
                    INGOT,
                    "compile",
                    folder / "model.onnx",
                    "-q",
                    "--json",
                ]
                command += ["--target", arguments.target, "--precision", arguments.precision]
                command += ["--emit", folder / "tree", *([] if arguments.build else ["--no-build"])]
                print(f"{shape:13}{nodes:6} nodes{measure(command, folder / 'cache')}", flush=True)


if __name__ == "__main__":
    main()
