"""On a GPU, a result takes the place of an operand where that is safe.

Without a GPU these run on the emulator.
"""

import re

import numpy as np
import pytest

from models.harness.commands import run
from tests.support.shapes import archive, model_of, normal, reference, saved

SIZE = 192
# What follows `h`, a product, and whether the step that makes `z` may overwrite it.
STEPS = {
    "residual": ("p = MatMul(x, second)  t = Relu(p)  q = MatMul(t, first)  z = Add(q, h)", True),
    "norm": ("z = Softmax(h)", True),
    "operand_too": ("q = MatMul(h, second)  z = Add(q, h)", False),
    "turned_residual": (
        "p = MatMul(x, second)  t = Relu(p)  q = MatMul(t, first)"
        "  turned = Transpose(h)  z = Add(q, turned)",
        False,
    ),
    "other_rows": ("turned = Transpose(h)  both = Add(h, turned)  z = Softmax(both)", False),
}


def build(steps, last="y = MatMul(z, second)"):
    return model_of(
        f"""g (float[{SIZE},{SIZE}] x) => (float[{SIZE},{SIZE}] y) {{
          h = MatMul(x, first)  {steps}  {last}
        }}""",
        first=normal(0, SIZE, SIZE, scale=SIZE**-0.5),
        second=normal(1, SIZE, SIZE, scale=SIZE**-0.5),
    )


def overwrites(tree):
    """Whether some launch is given one place in the arena twice."""
    code = "".join(path.read_text() for path in tree.glob("kernels_*"))
    places = [re.findall(r"in_arena<\w+>\(context, (\d+)", line) for line in code.splitlines()]
    return any(len(set(own)) < len(own) for own in places)


@pytest.mark.parametrize("name", STEPS)
def test_only_what_is_read_where_it_is_written_is_overwritten(ingot, emulated, tmp_path, name):
    steps, may = STEPS[name]
    model, inputs = build(steps), {"x": normal(2, SIZE, SIZE)}
    path = saved(model, tmp_path / "model.onnx")
    if ingot.target == "cpu":
        # Guards would keep all buffers apart.
        ingot = emulated.with_flags("--portable-kernels").with_env(INGOT_GUARD="")
    ingot.emit(path, tmp_path / "tree")
    ingot.compile(path, tmp_path / "model")
    assert overwrites(tmp_path / "tree") == may
    given = archive(tmp_path / "in.npz", inputs)
    run(tmp_path / "model", "--input", given, "--output", tmp_path / "out.npz")
    expected = reference(model, inputs)["y"]
    np.testing.assert_allclose(np.load(tmp_path / "out.npz")["y"], expected, 1e-4, 1e-5)


def test_what_is_read_later_stays(compiler, tmp_path):
    model = build("z = Softmax(h)", "y = MatMul(z, h)")
    compiler.for_target("sm_90").emit(saved(model, tmp_path / "model.onnx"), tmp_path / "tree")
    assert not overwrites(tmp_path / "tree")
