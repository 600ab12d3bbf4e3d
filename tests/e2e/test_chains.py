"""Long chains and deep nests compile quickly, into little code, and give the right values."""

from dataclasses import replace

import onnx
import pytest

from models.harness.compare import ROUNDING
from models.harness.ingot import CommandFailed
from tests.support.chains import LINKS, chain, many_parts, nest, shared_scores

NESTS = ("if", "for", "while", "scan")


def emitted_bytes(compiler, sketch, folder):
    """The size of the kernels' definitions, which is what the toolchain takes long for."""
    onnx.save(sketch.model(), folder / "model.onnx")
    replace(compiler, compile_seconds=30).emit(folder / "model.onnx", folder / "tree")
    lines = [line for file in (folder / "tree").glob("kernels_*") for line in file.open()]
    return sum(len(line) for line in lines if line.startswith("    ") and "context" not in line)


@pytest.mark.parametrize("name", LINKS)
def test_a_long_chain(compiler, tmp_path, name):
    links, most = (1000, 60_000) if name.startswith("scatters") else (100, 300_000)
    assert emitted_bytes(compiler, chain(name, links), tmp_path) < most


def test_a_concat_of_many_parts(compiler, tmp_path):
    assert emitted_bytes(compiler, many_parts(1000), tmp_path) < 60_000


def test_diamonds_inside_an_attention(compiler, tmp_path):
    assert emitted_bytes(compiler.for_target("sm_90"), shared_scores(60), tmp_path) < 60_000


@pytest.mark.parametrize("kind", NESTS)
def test_a_deep_nest(compiler, tmp_path, kind):
    assert emitted_bytes(compiler, nest(kind, 24, 2), tmp_path) < 60_000


@pytest.mark.parametrize("kind", NESTS)
def test_a_fault_in_a_deep_nest_is_reported_at_once(compiler, tmp_path, kind):
    with pytest.raises(CommandFailed, match="exit 2"):
        emitted_bytes(compiler, nest(kind, 24, 2, innermost="MatMul"), tmp_path)


@pytest.mark.parametrize("kind", ["shrinking", "growing"])
def test_a_deep_nest_of_sizes_that_change(compiler, tmp_path, kind):
    assert emitted_bytes(compiler, nest(kind, 14, 2), tmp_path) < 200_000


def test_chains_give_the_right_values(ingot, check_cases):
    links = {"strides": 70, "scatters": 40, "scatters_of_inputs": 16, "scatters_at_run_time": 70}
    sketches = [chain(name, links.get(name, 7)) for name in LINKS] + [many_parts(70)]
    check_cases(ingot, [each.finish(ROUNDING["fp32"]) for each in sketches], "Chains")


def test_nests_give_the_right_values(ingot, check_cases):
    sketches = [nest(kind, 5, 2) for kind in (*NESTS, "growing")]
    sketches.append(nest("shrinking", 4, 1))
    check_cases(ingot, [each.finish(ROUNDING["fp32"]) for each in sketches], "Nests")
