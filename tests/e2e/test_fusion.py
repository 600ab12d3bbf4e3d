"""What is fused, and how many kernels known blocks take on sm_90. Needs neither a GPU nor nvcc."""

import re

import numpy as np
import onnx
import pytest

from models.harness.case import write
from models.harness.sketch import Sketch
from tests.support.emitted import kernels_of
from tests.support.kernels import GROUPS, Program
from tests.support.kernels.attention import attend, attention
from tests.support.kernels.configurations import FAMILIES, Sweep
from tests.support.kernels.convolutions import layer
from tests.support.kernels.layers import layer_norm
from tests.support.kernels.levels import exact_weights, requantized, rounded_attention
from tests.support.kernels.products import gate_up
from tests.support.shapes import archive, assert_close, model_of, normal, reference, saved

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
    ("product_operands", "split_gate", 1),
    ("product_vectors", "vector_normed_gate_up", 1),
    ("between_products", "norm_after", 5),
    ("between_products", "norm_after_spelled_out", 5),
    ("between_products", "rms_norm_before", 5),
    ("between_products", "softmax_in_blocks", 1),
    ("between_products", "scaled_rows", 1),
    ("summed_products", "added", 1),
    ("summed_products", "added_to_residual", 3),
    ("summed_products", "three_terms", 2),
    ("summed_products", "strided_shortcut", 4),
    ("summed_products", "strided_shortcut_first", 4),
    ("convs", "bottleneck", 6),
    ("convs_special", "inverted_residual", 4),
    ("pruned", "pruned_block", 4),
    ("pruned", "pruned_mlp", 2),
    ("pruned", "pruned_vector", 2),
    ("windows", "expanded_deep", 3),
    ("windows", "pooled", 2),
    ("windows", "stem_and_pool", 1),
    ("windows", "prepared_pixels", 1),
    ("attention_sizes", "head_64", 1),
    ("attention_sizes", "channels_first", 4),
    ("attention_sizes", "normed_rotary", 1),
    ("attention_masks", "causal", 1),
    ("attention_masks", "grouped_heads", 1),
    ("attention_masks", "self_attention", 4),
    ("attention_decode", "decode", 3),
    ("rounded_attention", "int8_causal", 4),
    ("rounded_attention", "symmetric_heads", 3),
    ("rounded_attention", "shifted_heads", 3),
]


def count_kernels(compiler, group, name, folder):
    write(Program(group, "fp16").cases(f"^{name}$"), folder)
    return compiler.for_target("sm_90").emit(folder / "model.onnx", folder / "tree")["kernels"]


@pytest.mark.parametrize(("group", "name", "limit"), LIMITS)
def test_kernel_count(compiler, tmp_path, group, name, limit):
    assert 1 <= count_kernels(compiler, group, name, tmp_path) <= limit


@pytest.mark.parametrize(
    ("group", "element", "target"),
    [
        ("pairs", "fp16", "sm_75"),
        ("byte_pairs", "fp32", "sm_75"),
        ("large_pairs", "fp16", "sm_90"),
        ("large_pairs", "bf16", "sm_89"),
        ("large_byte_pairs", "fp32", "sm_90"),
    ],
)
def test_the_cases_for_pairs_make_pairs(compiler, tmp_path, group, element, target):
    for name, builder in GROUPS[group].items():
        builder(sketch := Sketch(name, element))
        templates = launched(compiler, sketch, tmp_path, target)
        assert sum(template.startswith("contract_pair") for template in templates) == 1, name


@pytest.mark.parametrize("name", GROUPS["large_wgmma_pairs"])
def test_pairs_that_store_nothing_between_them_take_wgmma(compiler, tmp_path, name):
    GROUPS["large_wgmma_pairs"][name](sketch := Sketch(name, "fp16"))
    assert launched(compiler, sketch, tmp_path, "sm_90") == ["contract_pair_wgmma"]


@pytest.mark.parametrize("name", GROUPS["large_whole_rows"])
def test_products_take_in_whole_rows(compiler, tmp_path, name):
    GROUPS["large_whole_rows"][name](sketch := Sketch(name, "fp16"))
    code = kernels_of(compiler, sketch, tmp_path, "sm_90")
    assert code.count("WholeRows = true") == code.count("launch_contract_wgmma") > 0


@pytest.mark.parametrize("name", GROUPS["large_whole_heads"])
def test_products_take_in_whole_heads(compiler, tmp_path, name):
    GROUPS["large_whole_heads"][name](sketch := Sketch(name, "fp16"))
    code = kernels_of(compiler, sketch, tmp_path, "sm_90")
    assert "finish_head" in code
    assert "launch_attention" not in code


def test_many_lookups_go_through_a_table_in_slabs(compiler, tmp_path):
    GROUPS["large_others"]["many_lookups"](sketch := Sketch("lookups", "fp16"))
    code = kernels_of(compiler, sketch, tmp_path, "sm_90")
    assert f"quotient<Offset>(i, {3 * 3701 * 512 // 8})" in code


@pytest.mark.parametrize(("layers", "passes"), [(2, False), (6, True)])
def test_weights_pass_through_the_cache_only_if_they_cannot_stay(
    compiler, tmp_path, layers, passes
):
    GROUPS["large_products"]["passing_weights"](sketch := Sketch("deep", "fp16"), layers)
    assert ("PassingB" in kernels_of(compiler, sketch, tmp_path, "sm_90")) == passes


def test_attention_stays_apart_if_its_keys_are_a_result(compiler, tmp_path):
    c = Sketch("cached", "fp16")
    every = c.reshape(c.linear(c.random(140, 64, 72), 72, 384), 140, 64, 6, 64)
    q, k, v = (c.transpose(c.slice(every, 2, 2 * i, 2 * i + 2), 0, 2, 1, 3) for i in range(3))
    c.out("Identity", attend(c, q, c.out("Identity", k), v, (140, 2, 64, 64), None, guard=False))
    assert "attention_wgmma" in launched(compiler, c, tmp_path, "sm_90")


@pytest.mark.parametrize("name", ["first_token", "last_token", "inner_token"])
def test_a_last_layer_attends_for_the_one_token_that_is_read(compiler, tmp_path, name):
    GROUPS["trimmed"][name](sketch := Sketch(name, "fp16"))
    assert "attention_decode" in launched(compiler, sketch, tmp_path, "sm_90")


def test_a_norm_before_a_dynamic_quantiser_is_stored_once_in_16_bits(compiler, tmp_path):
    c = Sketch("dynamic")
    normed = layer_norm(c, c.linear(c.random(300, 64), 64, 136), 136)
    levels = c.multi("DynamicQuantizeLinear", [normed], 3)
    c.out("Add", c.linear(c.op("DequantizeLinear", *levels), 136, 136), normed)
    onnx.save(c.model(), tmp_path / "model.onnx")
    flags = ["--precision=fp16", "--dump-ir", tmp_path / "ir"]
    compiler.for_target("sm_90").emit(tmp_path / "model.onnx", tmp_path / "tree", *flags)
    kernels = next((tmp_path / "ir").glob("*kernels*")).read_text()
    written = re.findall(r"^reduce along rows=300 .*\n.*\n  writes(.*)", kernels, re.MULTILINE)
    assert re.findall(r"(\w+)\[40800\]", "".join(written)) == ["float16"]


def launched(compiler, sketch, folder, target):
    return re.findall(r"launch_(\w+)<", kernels_of(compiler, sketch, folder, target))


def test_layers_that_differ_in_their_scales_share_kernels(compiler, tmp_path):
    def functors(layers):
        c = Sketch("layers", "fp32")
        x = c.random(64, 128)
        for number in range(layers):
            x = requantized(c, x, 0.03 + number / 1000, np.int8(0))
            x = c.op("Tanh", c.op("MatMul", x, exact_weights(c, 128, 128, axis=1)))
        c.out("Identity", x)
        assert len(launched(compiler, c, tmp_path, "sm_90")) == layers + 1
        return sum(path.read_text().count("\nstruct ") for path in tmp_path.glob("tree/kernels_*"))

    assert functors(3) == functors(9)


def test_a_tuning_file_chooses_a_pairs_configuration(compiler, tmp_path):
    sweep = Sweep(compiler.for_target("sm_90"), FAMILIES["pairs"], tmp_path)
    *_, (choice, line) = sweep.candidates(sweep.case(0)).items()
    sweep.tuned([line]).emit(
        tmp_path / "model.onnx", tmp_path / "tree", "--dump-ir", tmp_path / "ir"
    )
    assert f" by {choice}\n" in next((tmp_path / "ir").glob("*kernels*")).read_text()


@pytest.mark.parametrize("turns", [False, True])
def test_only_a_plain_matrix_leaves_in_boxes(compiler, tmp_path, turns):
    c = Sketch("boxes", "fp16")
    residual = c.op("Softmax", c.random(112, 112, 1024))
    y = c.op("Add", c.linear(c.random(112, 112, 256), 256, 1024), residual)
    c.out("Identity", c.transpose(y, 1, 0, 2) if turns else y)
    assert sorted(launched(compiler, c, tmp_path, "sm_90")) == ["contract_wgmma", "rows"]
    code = "".join(path.read_text() for path in (tmp_path / "tree").glob("kernels_*.cu"))
    assert (".boxes" in code) == ("base_residual" in code) == (not turns)


def test_a_product_that_reads_the_rows_before_it_twice_stays_apart(compiler, tmp_path):
    """Its epilogue would load what another warp of the same kernel has yet to store."""
    sketch = Sketch("reread", "fp16")
    between = sketch.op("Relu", sketch.linear(sketch.random(6400, 64), 64, 256))
    shifted = sketch.slice(between, 0, -1, -6401, -1)
    sketch.out("Add", sketch.linear(between, 256, 32), sketch.slice(shifted, 1, 0, 32))
    assert launched(compiler, sketch, tmp_path, "sm_75") == ["contract_mma"] * 2


@pytest.mark.parametrize(
    ("name", "in_pairs"),
    [("shifted_windows", True), ("turned_table", True), ("table_and_input", False)],
)
def test_an_odd_number_of_keys_reads_constants_in_pairs(compiler, tmp_path, name, in_pairs):
    count_kernels(compiler, "attention_masks", name, tmp_path)
    code = "".join(path.read_text() for path in (tmp_path / "tree").glob("kernels_*.cu"))
    assert ("quotient(key, 2)" in code) == in_pairs


@pytest.mark.parametrize(("name", "directions"), [("lstm_full", 2), ("gru", 1), ("rnn", 1)])
def test_a_recurrent_layer_needs_no_loop(compiler, tmp_path, name, directions):
    count_kernels(compiler, "recurrences", name, tmp_path)
    code = "".join(path.read_text() for path in (tmp_path / "tree").glob("kernels_*.cu"))
    assert code.count("launch_recurrence<") == directions
    assert "launch_times" not in code


@pytest.mark.parametrize("target", ["t4", "sm_80", "sm_86", "orin", "sm_90", "thor", "sm_120"])
def test_the_deepest_heads_fit_every_gpu(compiler, tmp_path, target):
    sketch = Sketch("deep", "fp16")
    attention(sketch, 128, size=256, heads=4, mask="causal")
    onnx.save(sketch.model(), tmp_path / "model.onnx")
    assert (
        compiler.for_target(target).emit(tmp_path / "model.onnx", tmp_path / "tree")["kernels"] == 1
    )


def test_a_thread_that_takes_whole_lines_keeps_channels_last(compiler, tmp_path):
    sketch = Sketch("lines", "fp16")
    wide = layer(sketch, sketch.random(32, 320, 7, 7), 320, 1152, (1, 1))
    mixed = layer(sketch, wide, 1152, 1152, (5, 5), group=1152)
    sketch.out("Identity", layer(sketch, mixed, 1152, 16, (1, 1)))
    onnx.save(sketch.model(), tmp_path / "model.onnx")
    summary = compiler.for_target("sm_90").emit(tmp_path / "model.onnx", tmp_path / "tree")
    assert summary["kernels"] == 4  # Only the input is copied.


def test_a_norm_of_many_tokens_is_one_kernel(compiler, tmp_path):
    sketch = Sketch("tokens", "fp16")
    patches = layer(sketch, sketch.random(32, 8, 14, 14), 8, 768, (1, 1))
    tokens = sketch.transpose(sketch.reshape(patches, 32, 768, 196), 0, 2, 1)
    placed = sketch.op("Add", tokens, sketch.weight(196, 768))
    sketch.out("LayerNormalization", placed, sketch.weight(768))
    onnx.save(sketch.model(), tmp_path / "model.onnx")
    summary = compiler.for_target("sm_90").emit(tmp_path / "model.onnx", tmp_path / "tree")
    assert summary["kernels"] == 3  # A copy, the convolution and the norm.


@pytest.mark.parametrize(("target", "fits"), [("sm_80", False), ("sm_90", True)])
def test_a_ring_of_160_kilobytes_needs_room_beside_it(compiler, tmp_path, target, fits):
    sketch = Sketch("twins", "fp16")
    gate_up(sketch, 1, 4104, 40, normed=True)
    onnx.save(sketch.model(), tmp_path / "model.onnx")
    flags = ["--dump-ir", tmp_path / "ir"]
    compiler.for_target(target).emit(tmp_path / "model.onnx", tmp_path / "tree", *flags)
    (dump,) = tmp_path.glob("ir/*kernels*")
    assert (
        bool(re.search(r"columns_per_warp=4 warps_per_column=1 .* stages=5", dump.read_text()))
        == fits
    )


def test_O0_does_not_fuse(compiler, tmp_path):
    assert count_kernels(compiler.with_flags("-O0"), "views", "pointwise_odd", tmp_path) >= 3


def test_key_limits_from_a_clamped_vector(ingot, tmp_path):
    """One attention has a limit for each of its batch, and the other takes one of those."""
    model = model_of(
        """g (float[3,1,16] q, float[3,16,24] k, float[3,24,16] v, int32[3,1,1] lengths)
             => (float[3,1,16] y, float[3,1,16] z) {
          raised = Max(lengths, least)
          limits = Min(raised, most)
          each = Cast<to = 7>(limits)
          seen = Less(keys, each)
          dots = MatMul(q, k)
          scores = Where(seen, dots, hidden)
          weights = Softmax(scores)
          y = MatMul(weights, v)
          second = Slice(limits, i1, i2)
          one = Cast<to = 7>(second)
          seen_by_all = Less(keys, one)
          more_dots = MatMul(y, k)
          more_scores = Where(seen_by_all, more_dots, hidden)
          more_weights = Softmax(more_scores)
          z = MatMul(more_weights, v)
        }""",
        least=np.int32(1),
        most=np.int32(24),
        keys=np.arange(24),
        hidden=np.float32(-np.inf),
    )
    inputs = {"q": normal(0, 3, 1, 16), "k": normal(1, 3, 16, 24, scale=0.3)}
    inputs |= {"v": normal(2, 3, 24, 16), "lengths": np.int32([0, 7, 30]).reshape(3, 1, 1)}
    ingot.compile(saved(model, tmp_path / "model.onnx"), tmp_path / "model")
    given = archive(tmp_path / "in.npz", inputs)
    ingot.run(tmp_path / "model", "--input", given, "--output", tmp_path / "out.npz")
    assert_close(np.load(tmp_path / "out.npz"), reference(model, inputs))


@pytest.mark.parametrize("target", ["sm_89", "sm_90"])
@pytest.mark.parametrize(("rows", "prefetches"), [(64, True), (2048, False)])
def test_a_short_product_prefetches_the_next_weights(compiler, tmp_path, target, rows, prefetches):
    c = Sketch("two", "fp16")
    c.out("Identity", c.linear(c.op("Relu", c.linear(c.random(rows, 64), 64, 128)), 128, 192))
    compiler.for_target(target).emit(saved(c.model(), tmp_path / "m.onnx"), tmp_path / "tree")
    code = "".join(path.read_text() for path in tmp_path.glob("tree/*.cu"))
    found = re.findall(r"next_weights\(context, (\d+), (\d+)\)", code)
    assert [int(size) for _, size in found] == [128 * 192 * 2] * prefetches
    assert all(f"in_weights<Half>(context, {offset})" in code for offset, _ in found)


@pytest.mark.parametrize(("keys", "kept"), [(300, True), (4000, False)])
def test_a_rounded_softmax_keeps_weights_that_fit(compiler, tmp_path, keys, kept):
    c = Sketch("rounded", "fp16")
    rounded_attention(c, np.int8, 300, keys, 24)
    code = kernels_of(compiler, c, tmp_path, "sm_90")
    assert "launch_attention_wgmma" in code
    assert ("kept_tiles" in code) == kept


@pytest.mark.parametrize("target", ["sm_89", "sm_90"])
@pytest.mark.parametrize("name", ["key_spans", "short_texts_with_holes", "selected_keys"])
def test_only_wgmma_has_a_masks_terms_stored(compiler, tmp_path, target, name):
    c = Sketch(name, "fp16")
    GROUPS["large_others"][name](c)
    code = kernels_of(compiler, c, tmp_path, target)
    assert "key_span(" in code
    assert ("key_terms(" in code) == (target == "sm_90")


@pytest.mark.parametrize("target", ["sm_89", "sm_90"])
@pytest.mark.parametrize("name", ["query_spans", "causal_padding"])
def test_a_mask_that_heads_share_has_spans_for_its_queries(compiler, tmp_path, target, name):
    GROUPS["large_others"][name](c := Sketch(name, "fp16"))
    assert "key_span(int b, int group)" in kernels_of(compiler, c, tmp_path, target)


@pytest.mark.parametrize("mask", ["table", "bias"])
def test_a_bias_has_no_spans(compiler, tmp_path, mask):
    attention(c := Sketch(mask, "fp16"), 512, batch=8, heads=4, mask=mask)
    assert "key_span(" not in kernels_of(compiler, c, tmp_path, "sm_90")


def test_wide_groups_are_images_for_the_copy_engine(compiler, tmp_path):
    GROUPS["convs_special"]["wide_groups"](c := Sketch("groups", "fp16"))
    functors = kernels_of(compiler, c, tmp_path, "sm_90").split("\nstruct ")
    grouped = [text for text in functors if re.search(r"\bBatch = [2-6]\b", text)]
    assert ["LayoutA = ImageOperand" in text for text in grouped] == [True] * 4


@pytest.mark.parametrize(("least", "checked"), [(0, False), (-1, True)])
def test_constant_indices_within_the_axis_are_not_checked(compiler, tmp_path, least, checked):
    c = Sketch("table", "fp16")
    indices = c.const(np.array([[5, least, 3], [2, 2, 7]]))
    c.out("GatherElements", c.random(2, 8), indices, axis=1)
    assert ("checked_index" in kernels_of(compiler, c, tmp_path, "sm_90")) == checked


def prefetches_of(compiler, sketch, folder):
    code = kernels_of(compiler, sketch, folder, "sm_89")
    return [
        (kind, int(size)) for kind, size in re.findall(r"next_(\w+)\(context, \d+, (\d+)", code)
    ]


def test_a_matrix_vector_product_gets_only_a_head_start(compiler, tmp_path):
    c = Sketch("two", "fp16")
    c.out("Identity", c.linear(c.op("Relu", c.linear(c.random(1, 64), 64, 128)), 128, 320))
    assert prefetches_of(compiler, c, tmp_path) == [("weights", 128 * 320 * 2 // 5)]


@pytest.mark.parametrize(("cached", "prefetches"), [(511, True), (8191, False)])
def test_a_product_prefetches_a_small_cache(compiler, tmp_path, cached, prefetches):
    c = Sketch("step", "fp16")
    rows = c.op("Reshape", c.linear(c.random(1, 64), 64, 384), c.const(np.array([1, 6, 1, 64])))
    q, *new = c.multi("Split", [rows], 3, axis=1, num_outputs=3)
    k, v = (c.op("Concat", c.random(1, 2, cached, 64), row, axis=2) for row in new)
    c.out("Identity", attend(c, q, k, v, (1, 2, cached + 1, 64), None, guard=False))
    found = prefetches_of(compiler, c, tmp_path)
    assert found == [("keys", 2 * 2 * cached * 64 * 2)] * prefetches
