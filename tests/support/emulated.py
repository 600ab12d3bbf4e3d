"""A compiler whose CUDA code runs on the host emulator."""

from __future__ import annotations

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from models.harness.ingot import ROOT, Ingot, execute

FIXED_OBJECTS = ("host.o", "generation.o", "executor.o", "cpu_*.o", "guards.o", "emulator_*.o")


@dataclass(frozen=True)
class Emulated(Ingot):
    """`objects` keeps what all programs share, so that it is compiled once."""

    objects: Path = Path()

    def emit(self, model: Path, tree: Path, *options: str | Path) -> Any:
        return Ingot(self.path, self.target, self.flags, self.env).emit(model, tree, *options)

    def compile(self, model: Path, program: Path, *options: str | Path) -> Any:
        tree = program.parent / "tree"
        summary = self.emit(model, tree, *options)
        shutil.copytree(ROOT / "runtime/cpu", tree / "runtime/cpu")
        # A header that generated code includes is found beside it, whatever the include path.
        shutil.copytree(ROOT / "tests/emulator/include", tree, dirs_exist_ok=True)
        shutil.copytree(self.objects, tree / "objects", copy_function=shutil.copy)
        makefiles: list[str | Path] = ["-f", "Makefile", "-f", ROOT / "tests/emulator/tree.mk"]
        execute("make", ["make", "-C", tree, *makefiles, "TARGET=cpu"], self.compile_seconds)
        for pattern in FIXED_OBJECTS:
            for built in (tree / "objects").glob(pattern):
                shutil.copy(built, self.objects)
        shutil.move(tree / "model", program)
        return summary
