"""How convolutional blocks reach the tensor cores on sm_90. Needs neither a GPU nor nvcc."""

import pytest

from models.harness.case import write
from tests.support.kernels import Program


@pytest.mark.parametrize(
    ("name", "kernels", "wanted"),
    [
        ("joined_channels", 6, "k=576 a=image"),
        ("narrow_groups", 4, "batch=4 m=162 n=32x1 k=288"),
        ("interpolated", 8, "pointwise"),
        ("shallow_heads", 6, "depth=24,24"),
        ("whole_range", 3, "rows=140"),
        ("enlarged", 5, "m=60 n=256x1 k=64 a=matrix"),
        ("group_norm_planes", 7, "reduce across"),
        ("instance_norm_prime_plane", 8, "reduce across"),
    ],
)
def test_kernels_of(compiler, tmp_path, name, kernels, wanted):
    write(Program("convs_special", "fp16").cases(f"^{name}$"), tmp_path)
    model, dumps = tmp_path / "model.onnx", tmp_path / "ir"
    summary = compiler.for_target("sm_90").emit(model, tmp_path / "tree", "--dump-ir", dumps)
    text = next(dumps.glob("*-kernels.txt")).read_text()
    assert summary["kernels"] <= kernels, text
    assert wanted in text
