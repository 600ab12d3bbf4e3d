"""The source that the compiler writes, for tests that need neither a GPU nor nvcc."""

from __future__ import annotations

from pathlib import Path

import onnx

from models.harness.ingot import Ingot
from models.harness.sketch import Sketch


def kernels_of(compiler: Ingot, sketch: Sketch, folder: Path, target: str) -> str:
    onnx.save(sketch.model(), folder / "model.onnx")
    compiler.for_target(target).emit(folder / "model.onnx", folder / "tree")
    return "".join(path.read_text() for path in (folder / "tree").glob("kernels_*.cu"))
