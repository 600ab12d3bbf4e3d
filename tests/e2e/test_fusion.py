"""How many kernels known blocks take on sm_90. Needs neither a GPU nor nvcc."""

import pytest

from models.harness.case import write
from tests.support.kernels import Program

# The limits include a kernel for each change of layout at an input or an output.
LIMITS = [
    ("views", "pointwise_odd", 1),
    ("views", "broadcasts", 1),
    ("norms", "layer_norm", 1),
    ("norms", "residual_norm", 1),
    ("norms", "rms_norm", 1),
    ("norms", "softmax", 1),
    ("products", "aligned", 1),
    ("product_operands", "feed_forward", 2),
    ("product_operands", "gate_up", 1),
    ("product_vectors", "vector_normed_gate_up", 1),
    ("convs", "bottleneck", 6),
    ("convs_special", "inverted_residual", 5),
    ("attention_sizes", "head_64", 1),
    ("attention_masks", "causal", 1),
    ("attention_masks", "grouped_heads", 1),
    ("attention_masks", "self_attention", 4),
    ("attention_decode", "decode", 3),
]


def count_kernels(compiler, group, name, folder):
    write(Program(group, "fp16").cases(f"^{name}$"), folder)
    return compiler.for_target("sm_90").emit(folder / "model.onnx", folder / "tree")["kernels"]


@pytest.mark.parametrize(("group", "name", "limit"), LIMITS)
def test_kernel_count(compiler, tmp_path, group, name, limit):
    assert 1 <= count_kernels(compiler, group, name, tmp_path) <= limit


def test_O0_does_not_fuse(compiler, tmp_path):
    assert count_kernels(compiler.with_flags("-O0"), "views", "pointwise_odd", tmp_path) >= 3
