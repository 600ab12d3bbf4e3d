"""How convolutional blocks reach the tensor cores on sm_90. Needs neither a GPU nor nvcc."""

import pytest

from models.harness.case import write
from tests.support.kernels import Program


def kernels_of(compiler, folder, name):
    write(Program("convs_special", "fp16").cases(f"^{name}$"), folder)
    model, dumps = folder / "model.onnx", folder / "ir"
    summary = compiler.for_target("sm_90").emit(model, folder / "tree", "--dump-ir", dumps)
    return summary["kernels"], next(dumps.glob("*-kernels.txt")).read_text()


@pytest.mark.parametrize(
    ("name", "kernels", "wanted"),
    [
        ("joined_channels", 6, "k=576 a=image"),
        ("pyramid", 8, "m=108 n=40x1 k=64"),
        ("pyramid", 8, "m=72 n=16x1 k=24"),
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
    count, text = kernels_of(compiler, tmp_path, name)
    assert count <= kernels, text
    assert wanted in text


def test_the_parts_of_a_concat_are_stored_only_there(compiler, tmp_path):
    _, text = kernels_of(compiler, tmp_path, "dense_block")
    written = [line.split()[1:] for line in text.splitlines() if line.startswith("  writes")]
    assert [len(buffers) for buffers in written] == [1] * len(written), text
    assert text.count("k=576 a=image") >= 2
