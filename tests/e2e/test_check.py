"""How `ingot check` treats ties, and which node it names."""

import json

import numpy as np
import pytest

from models.harness.commands import run
from tests.support.shapes import model_of, normal, reference, saved

pytestmark = pytest.mark.xdist_group("check")
# The second and third best scores tie, as do the fifth and sixth.
SCORES = np.float32([0.5, 0.8, 0.9, 0.800001, 0.1, 0.5, 0.7, 0.2])
BOXES = np.float32([[10 * i, 0, 10 * i + 5, 5] for i in range(8)])
FEEDS = {"scores": SCORES, "boxes": BOXES, "classes": normal(0, 8, 50)}
INPUTS = "float[8] scores, float[8,4] boxes, float[8,50] classes"
RESULTS = """found = Gather(boxes, picks)  turned = Transpose(found)
  rows = Gather(classes, picks)  labels = ArgMax<axis = 1, keepdims = 0>(rows)"""
PICKERS = {
    "TopK": "best, picks = TopK(scores, i6)",
    "NonMaxSuppression": """all_boxes = Unsqueeze(boxes, i0)  row = Unsqueeze(scores, i0)
      all_scores = Unsqueeze(row, i0)  kept = NonMaxSuppression(all_boxes, all_scores, i6)
      column = Gather<axis = 1>(kept, i2)  picks = Squeeze(column, i1)""",
}


def check(compiler, folder, model, feeds, outputs, *flags, status):
    for stem, arrays in {"input": feeds.values(), "output": outputs}.items():
        for number, array in enumerate(arrays):
            np.save(folder / f"{stem}_{number}.npy", array)
    command = [compiler.path, "check", saved(model, folder / "m.onnx"), "--data", folder, "--json"]
    return json.loads(run(*command, "--target", "cpu", *flags, status=status).stdout)


@pytest.mark.parametrize("picker", PICKERS)
def test_only_whole_detections_with_tied_scores_may_change_places(compiler, tmp_path, picker):
    outputs = "float[4,n] turned, int64[n] labels"
    model = model_of(f"g ({INPUTS}) => ({outputs}) {{ {PICKERS[picker]} {RESULTS} }}")
    boxes, labels = reference(model, FEEDS).values()
    tied, untied, twice = [0, 2, 1, 3, 5, 4], [0, 1, 3, 2, 4, 5], [0, 1, 1, 3, 4, 5]
    for stored, flags, status in [
        ([boxes[:, tied], labels[tied]], [], 0),
        ([boxes[:, tied], labels], [], 1),
        ([boxes[:, tied] + np.float32([0, 1, 0, 0, 0, 0]), labels[tied]], [], 1),
        ([boxes[:, twice], labels[twice]], [], 1),
        ([boxes[:, untied], labels[untied]], ["--atol", "0.5"], 1),
    ]:
        check(compiler, tmp_path, model, FEEDS, stored, *flags, status=status)


def test_a_tie_that_rounding_breaks_is_not_blamed_for_a_later_fault(compiler, tmp_path):
    model = model_of(
        """g (float[8,16] x, float[8,16] rows) => (float[4,16] y) {
          product = MatMul(x, w)  scores = Squeeze(product, i1)
          [pick] best, picks = TopK(scores, i4)  picked = Gather(rows, picks)
          [grow] grown = MatMul(picked, large)  y = MatMul(grown, small) }""",
        w=np.eye(16, 1, dtype=np.float32),
        large=np.eye(16, dtype=np.float32) * 1000,
        small=np.eye(16, dtype=np.float32) / 1000,
    )
    x = np.zeros((8, 16), np.float32)
    x[:, 0] = SCORES
    feeds = {"x": x, "rows": normal(1, 8, 16)}
    check(compiler, tmp_path, model, feeds, [], "--precision", "fp16", status=0)
    feeds["rows"] *= 1000
    result = check(compiler, tmp_path, model, feeds, [], "--precision", "fp16", status=1)
    assert result["first_wrong_node"] == "grow"


def test_an_error_in_small_values_is_named_where_it_arises(compiler, tmp_path):
    model = model_of(
        """g (float[4,16] x) => (float[4,16] y) {
          [shrink] tiny = MatMul(x, w)  [grow] larger = MatMul(tiny, large)
          [grow_again] y = MatMul(larger, large) }""",
        w=np.eye(16, dtype=np.float32) * 1e-4,
        large=np.eye(16, dtype=np.float32) * 1e4,
    )
    feeds = {"x": normal(0, 4, 16, scale=1e-4)}
    result = check(compiler, tmp_path, model, feeds, [], "--precision", "fp16", status=1)
    assert result["first_wrong_node"] == "shrink"
