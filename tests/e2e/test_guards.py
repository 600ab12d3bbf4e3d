"""INGOT_GUARD, which gives each buffer pages of its own."""

import re
import signal

import numpy as np
import pytest

from models.harness.commands import run, save_model
from tests.support.shapes import STREAM, STREAM_FLAGS, archive, assert_close, saved, stream_runs

# A kernel overruns if $POINTER, a position among its arguments, is moved by $SHIFT elements.
POINTER = re.compile(r"(in_(?:arena|weights)<float>\(context, \d+\))")
SHIFTED = """#include <cstdlib>
static int shift(int position) {
  return position == atoi(getenv("POINTER")) ? atoi(getenv("SHIFT")) : 0;
}
"""


@pytest.mark.parametrize("side", ["start", "end"])
def test_guarded_variants_share_their_state_and_weights(ingot, tmp_path, side):
    model, program = saved(STREAM, tmp_path / "stream.onnx"), tmp_path / "stream"
    ingot.with_env(INGOT_GUARD=side).compile(model, program, *STREAM_FLAGS)
    state, load = tmp_path / "state.npz", []
    for inputs, outputs in zip(*stream_runs([3, 1]), strict=True):
        given = archive(tmp_path / "in.npz", inputs)
        run(program, "--input", given, *load, "--save-state", state, "--output", tmp_path / "o.npz")
        assert_close(np.load(tmp_path / "o.npz"), outputs)
        load = ["--load-state", state]


@pytest.mark.parametrize(("side", "towards_hole"), [("start", -4), ("end", 4)])
def test_every_overrun_shows(compiler, tmp_path, side, towards_hole):
    graph = """g (float[8] x) => (float[8] y) {
      w = Constant<value = float[8] {1,2,3,4,5,6,7,8}>()  y = Add(x, w) }"""
    tree = tmp_path / "tree"
    compiler.with_env(INGOT_GUARD=side).emit(save_model(tmp_path / "m.onnx", graph), tree)
    source, numbers = (tree / "kernels_0.cpp").read_text(), iter(range(3))
    source = POINTER.sub(lambda found: f"{found[1]} + shift({next(numbers)})", source)
    (tree / "kernels_0.cpp").write_text(SHIFTED + source)
    run("make", "-C", tree, "CXXFLAGS=-O0")
    np.save(tmp_path / "x.npy", np.zeros(8, np.float32))

    def shifted(pointer, shift, status):
        command = [tree / "model", "--input", tmp_path / "x.npy"]
        result = run(*command, status=status, POINTER=str(pointer), SHIFT=str(shift))
        return result.stdout + result.stderr

    assert "NaN" not in shifted(0, 0, 0)
    for pointer in range(3):
        assert f"the {side} of buffer" in shifted(pointer, towards_hole, -signal.SIGSEGV)
    for operand in range(2):
        assert "NaN in 4 of" in shifted(operand, -towards_hole, 0)
    assert "a kernel wrote" in shifted(2, -towards_hole, 3)


def test_only_a_guarded_tree_holds_the_guards(compiler, tmp_path):
    model = saved(STREAM, tmp_path / "stream.onnx")
    kernels = []
    for side in ("", "end"):
        tree = tmp_path / f"tree-{side}"
        compiler.with_env(INGOT_GUARD=side).emit(model, tree, *STREAM_FLAGS)
        assert (tree / "runtime/guard").exists() == bool(side)
        kernels.append(re.sub(r"\(context, \d+\)", "", (tree / "kernels_0.cpp").read_text()))
    assert kernels[0] == kernels[1]
