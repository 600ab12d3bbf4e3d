"""Which models the compiler proves to have independent rows."""

import numpy as np
import onnx
import pytest

from models.harness.commands import run
from models.harness.ingot import CommandFailed
from tests.support.shapes import archive, assert_close, model_of, normal, reference, saved

pytestmark = pytest.mark.xdist_group("rows")
SIZE = "size = Shape<end = 1>(x)\n count = Squeeze(size)\n"
POSITIONS = SIZE + "positions = Range(zero, count, one)\n"
CONSTANTS = {
    "zero": 0,
    "one": 1,
    "weights": normal(1, 6, 6),
    "by_3": [-1, 3],
    "by_6": [-1, 6],
    "by_12": [-1, 12],
    "split_rows": [-1, 2, 3],
    "rows_inside": [2, -1, 3],
    "mix": normal(2, 3, 3),
    "forward": normal(3, 1, 8, 3),
    "recurrent": normal(4, 1, 8, 2),
    "long_steps": [40, 1, 1],
    "start": [-(2**62)],
}

# Each makes y from x, which is batch x 6.
INDEPENDENT = {
    "heads_inside_rows": "a = Reshape(x, by_3)\n b = MatMul(a, mix)\n y = Reshape(b, by_6)",
    "rows_inside_heads": """a = Reshape(x, split_rows)
        b = Transpose<perm = [1, 0, 2]>(a)
        c = Reshape(b, by_3)
        d = MatMul(c, mix)
        y = Reshape(d, rows_inside)""",
    "doubled_batch": """a = Neg(x)
        b = Concat<axis = 0>(x, a)
        c = MatMul(b, weights)
        d, e = Split<axis = 0, num_outputs = 2>(c)
        y = Max(d, e)""",
    "expanded_token": SIZE
    + """shape = Concat<axis = 0>(size, im1)
        open = Equal(shape, im1)
        sizes = Where(open, i1, shape)
        row = Slice(weights, i0, i1)
        token = Expand(row, sizes)
        y = Concat<axis = 1>(token, x)""",
    "own_position": POSITIONS
    + """best = ArgMax<axis = 1>(x)
        rows = Unsqueeze(positions, i1)
        at = Concat<axis = 1>(rows, best)
        y = GatherND(x, at)""",
    "sorted_and_summed": "a, b = TopK(x, i3)\n y = CumSum(a, one)",
    "scattered": """a, at = TopK(x, i2)
        shape = Shape(x)
        zeros = ConstantOfShape(shape)
        y = ScatterElements<axis = 1>(zeros, at, a)""",
    "recurrent": """a = Reshape(x, split_rows)
        b = Transpose<perm = [1, 0, 2]>(a)
        c = Tile(b, long_steps)
        all, y = LSTM<hidden_size = 2>(c, forward, recurrent)""",
}

DEPENDENT = {
    "mean": "y = ReduceMean(x, i0)",
    "softmax": "y = Softmax<axis = 0>(x)",
    "running_sum": "y = CumSum(x, zero)",
    "covariance": "a = Transpose(x)\n y = MatMul(a, x)",
    "similarity": "a = Transpose(x)\n y = MatMul(x, a)",
    "first_row": "a = Slice(x, i0, i1)\n y = Sub(x, a)",
    "reversed": "y = Slice(x, im1, start, i0, im1)",
    "first_hundred": "y = Slice(x, i0, i100)",
    "misread_as_columns": "a = Reshape(x, rows_inside)\n y = ReduceSum(a, i0)",
    "tiled": "r = Concat<axis = 0>(i2, i1)\n y = Tile(x, r)",
    "squeezed": "y = Squeeze(x)",
    "dynamic_quantisation": "q, s, z = DynamicQuantizeLinear(x)\n y = DequantizeLinear(q, s, z)",
    "chosen_row": "best = ArgMax<axis = 1, keepdims = 0>(x)\n y = Gather(x, best)",
    "scattered_across": "a, at = TopK(x, i6)\n y = ScatterElements<axis = 0>(x, at, a)",
    "random": "noise = RandomUniformLike(x)\n y = Add(x, noise)",
    "divided_by_size": SIZE + "n = Cast<to = 1>(size)\n y = Div(x, n)",
    "plus_size": SIZE + "n = Cast<to = 1>(size)\n y = Add(x, n)",
    "size_as_output": SIZE + "y = Cast<to = 1>(size)",
    "counted": SIZE
    + """ones = ConstantOfShape<value = float[1] {1}>(size)
        n = ReduceSum(ones)
        y = Mul(x, n)""",
    "plus_position": POSITIONS
    + """a = Cast<to = 1>(positions)
        b = Unsqueeze(a, i1)
        y = Add(x, b)""",
    "clamped_position": POSITIONS + "at = Min(positions, i100)\n y = Gather(x, at)",
    # These give the same graph at every size that the compiler tries, but not at all sizes.
    "special_size": SIZE + "is = Equal(size, i21)\n a = Neg(x)\n y = Where(is, a, x)",
    "band_of_sizes": SIZE
    + """low = Greater(size, i10)
        high = Less(size, i30)
        is = And(low, high)
        a = Neg(x)
        y = Where(is, a, x)""",
    "multiple_of_three": SIZE
    + """rest = Mod(size, i3)
        is = Equal(rest, i0)
        a = Neg(x)
        y = Where(is, a, x)""",
    "cast_to_bool": SIZE
    + """gap = Sub(size, i3)
        is = Cast<to = 9>(gap)
        a = Neg(x)
        y = Where(is, x, a)""",
}


def case_model(body):
    model = model_of(f"g (float[batch,6] x) => (float y) {{ {body} }}", **CONSTANTS)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return model


@pytest.mark.parametrize("name", DEPENDENT)
def test_dependent_rows_are_not_padded(compiler, tmp_path, name):
    path = saved(case_model(DEPENDENT[name]), tmp_path / "model.onnx")
    summary = compiler.emit(path, tmp_path / "tree", "--dim", "batch=1,8")
    assert summary["variants"] == 2 and "any_size" not in summary
    with pytest.raises(CommandFailed, match="not proved independent"):
        compiler.emit(path, tmp_path / "tree", "--dim", "batch=8", "--any-size", "batch")


@pytest.mark.parametrize("name", INDEPENDENT)
def test_independent_rows_are_proved(compiler, tmp_path, name):
    path = saved(case_model(INDEPENDENT[name]), tmp_path / "model.onnx")
    compiler.emit(path, tmp_path / "tree", "--dim", "batch=8", "--any-size", "batch")


def test_any_size_is_only_offered_where_it_is_wanted(compiler, tmp_path):
    path = saved(case_model("y = Relu(x)"), tmp_path / "model.onnx")
    for flags, offered in [
        ("batch=1,8", True),
        ("batch=8", False),
        ("batch=1,8 --exact-shapes", False),
        ("batch=0,8", False),
    ]:
        summary = compiler.emit(path, tmp_path / "tree", "--dim", *flags.split())
        assert ("any_size" in summary) == offered, flags


def test_proved_models_are_right_at_other_sizes(ingot, tmp_path):
    merged = case_model("y = Identity(x)")
    for name, body in INDEPENDENT.items():
        part = onnx.compose.add_prefix(case_model(body), f"{name}.", rename_inputs=False).graph
        for node in part.node:
            node.input[:] = ["x" if each == f"{name}.x" else each for each in node.input]
        merged.graph.node.extend(part.node)
        merged.graph.initializer.extend(part.initializer)
        merged.graph.output.extend(part.output)
    program, flags = tmp_path / "program", ["--dim", "batch=4", "--any-size", "batch"]
    ingot.compile(saved(merged, tmp_path / "model.onnx"), program, *flags)
    for batch in (1, 3, 4, 21):
        inputs = {"x": normal(batch, batch, 6)}
        given = archive(tmp_path / "in.npz", inputs)
        run(program, "--input", given, "--output", tmp_path / "out.npz")
        assert_close(np.load(tmp_path / "out.npz"), reference(merged, inputs))
