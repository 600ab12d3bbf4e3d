"""An index out of range is reported with its node's name, and touches no other memory."""

import numpy as np
import pytest

from models.harness import batch
from models.harness.commands import run
from models.harness.compare import ROUNDING
from models.harness.sketch import Sketch

MICROSOFT = {"domain": "com.microsoft"}
INDEXED = (
    *("Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND", "TensorScatter"),
    *("ReverseSequence", "MaxUnpool", "RoiAlign", "RotaryEmbedding", "NegativeLogLikelihoodLoss"),
    *("EmbedLayerNormalization", "in_an_epilogue", "in_a_reduction", "among_many"),
)
SAMPLED = ("GridSample", "DeformConv", "boxes")


def every_form():
    """Each node, and the input that holds its indices, are named after the form."""
    c = Sketch("indices", opset=24)
    c.opsets["com.microsoft"] = 1
    table, image = c.random(4, 8), c.random(2, 1, 4, 4)

    def ones(name, *shape, dtype=np.int64):
        return c.input(name, np.ones(shape, dtype))

    def add(op_type, *inputs, **attrs):
        c.outputs.append(c.op(op_type, *inputs, name=op_type, **attrs))

    add("Gather", table, ones("Gather", 3, dtype=np.int32))
    add("GatherElements", table, ones("GatherElements", 2, 8))
    add("GatherND", table, ones("GatherND", 3, 2))
    add("ScatterElements", table, ones("ScatterElements", 2, 8), c.random(2, 8), reduction="add")
    add("ScatterND", table, ones("ScatterND", 1, 1), c.random(1, 8))
    add("TensorScatter", image, c.random(2, 1, 1, 4), ones("TensorScatter", 2))
    add("ReverseSequence", table, ones("ReverseSequence", 8))
    add("MaxUnpool", c.random(1, 1, 1, 1), ones("MaxUnpool", 1, 1, 1, 1), kernel_shape=[2, 2])
    boxes = ones("boxes", 2, 4, dtype=np.float32)
    add("RoiAlign", image, boxes, ones("RoiAlign", 2), sampling_ratio=2)
    angles = c.weight(5, 2), c.weight(5, 2)
    add("RotaryEmbedding", image, *angles, ones("RotaryEmbedding", 2, 4))
    add("NegativeLogLikelihoodLoss", table, ones("NegativeLogLikelihoodLoss", 4))
    ids = ones("EmbedLayerNormalization", 1, 3, dtype=np.int32)
    weights = c.weight(4, 8), c.weight(4, 8), "", c.weight(8), c.weight(8)
    add("EmbedLayerNormalization", ids, "", *weights, **MICROSOFT)
    rows = c.op("Gather", table, ones("in_an_epilogue", 4), name="in_an_epilogue")
    c.out("Add", c.op("MatMul", table, c.weight(8, 8)), rows)
    c.out("Softmax", c.op("Gather", table, ones("in_a_reduction", 4), name="in_a_reduction"))
    many = ones("among_many", 70, 1), c.random(70, 8)
    c.outputs.append(c.op("ScatterND", table, *many, name="among_many"))
    grid = ones("GridSample", 2, 2, 2, 2, dtype=np.float32)
    add("GridSample", image, grid, mode="cubic", padding_mode="reflection")
    add("GridSample", image, grid, mode="nearest")
    add("DeformConv", image, c.weight(1, 1, 1, 1), ones("DeformConv", 2, 2, 4, 4, dtype=np.float32))
    return c


@pytest.fixture(scope="module")
def run_with(ingot, tmp_path_factory):
    folder, sketch = tmp_path_factory.mktemp("indices"), every_form()
    case = sketch.finish(ROUNDING["fp32"], [np.zeros(0)] * len(sketch.outputs))
    for output in case.model.graph.output:
        output.ClearField("type")
    program = batch.build(ingot.with_env(CXXFLAGS="-O0"), [case], folder)
    run(program, "--data", folder / "sample")

    def attempt(name, value, status):
        values = sketch.feeds[name].copy()
        values.flat[-1] = value
        np.save(folder / "bad.npy", values)
        options = "--data", folder / "sample", "--input", f"{name}={folder / 'bad.npy'}"
        return run(program, *options, status=status)

    return attempt, sketch.feeds


def test_an_index_out_of_range_names_its_node(run_with):
    attempt, feeds = run_with
    for name in INDEXED:
        limits = np.iinfo(feeds[name].dtype)
        # The third wraps to a valid index wherever it is held in too few bits.
        for value in (9, limits.max, (limits.max >> 15) + 2, -10, limits.min):
            message = attempt(name, value, status=2).stderr
            assert f"'{name}' met an index that is out of range" in message, (name, value)


def test_sampling_stays_inside_its_image(run_with):
    attempt, _ = run_with
    for name in SAMPLED:
        for value in (np.nan, np.inf, -np.inf, 3e9, -1e30):
            attempt(name, value, status=0)
