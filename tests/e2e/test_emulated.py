"""Generated CUDA code on the host emulator: every template but the wgmma ones, with no GPU."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.ingot import ROOT, Ingot, execute
from tests.support.kernels import Program
from tests.support.shapes import archive, product_inputs, products, reference, saved

FIXED_OBJECTS = ("host.o", "executor.o", "contract.o", "emulator_hardware.o", "emulator_fiber.o")


@dataclass(frozen=True)
class Emulated(Ingot):
    """`objects` keeps what all programs share, so that it is compiled once."""

    objects: Path = Path()

    def emit(self, model, tree, *options):
        return Ingot(self.path, self.target, self.flags).emit(model, tree, *options)

    def compile(self, model, program, *options):
        tree = program.parent / "tree"
        summary = self.emit(model, tree, *options)
        shutil.copytree(ROOT / "runtime/cpu", tree / "runtime/cpu")
        shutil.copytree(self.objects, tree / "objects", copy_function=shutil.copy)
        makefiles = ["-f", "Makefile", "-f", ROOT / "tests/emulator/tree.mk"]
        execute("make", ["make", "-C", tree, *makefiles, "TARGET=cpu"], self.compile_seconds)
        for name in FIXED_OBJECTS:
            shutil.copy(tree / "objects" / name, self.objects)
        shutil.move(tree / "model", program)
        return summary


@pytest.fixture(scope="module")
def emulated(ingot, tmp_path_factory):
    objects = tmp_path_factory.mktemp("objects")
    return Emulated(ingot.path, "sm_90", bisect_seconds=ingot.bisect_seconds, objects=objects)


GROUPS = ("attention_masks", "attention_decode", "product_vectors", "convs_special", "norms")
PROGRAMS = [
    *(
        Program(group, "fp16", "portable")
        for group in (*GROUPS, "reductions", "mixed", "packed_weights")
    ),
    *(Program(group, "fp32", "portable") for group in ("indexed", "mixed", "byte_products")),
]


@pytest.mark.kernels
@pytest.mark.parametrize("program", PROGRAMS, ids=str)
def test_emulated(emulated, check_cases, case_pattern, program):
    check_cases(program.compiler(emulated), program.cases(case_pattern), "Emulated cases")


@pytest.mark.kernels
def test_kernels_read_the_weights_of_a_larger_variant(emulated, tmp_path):
    path, program = saved(products(), tmp_path / "products.onnx"), tmp_path / "products"
    flags = ["--dim", "batch=1,16,4096", "--precision", "fp16", "--portable-kernels"]
    emulated.compile(path, program, *flags)
    for batch in (1, 16):
        inputs = product_inputs(batch)
        expected = archive(tmp_path / "out.npz", reference(products(), inputs))
        emulated.run(program, "--input", archive(tmp_path / "in.npz", inputs), "--expect", expected)
