"""How kernels read biases, sampled images and wide windows. Needs neither a GPU nor nvcc."""

import re

import pytest

from models.harness.sketch import Sketch
from tests.support.emitted import kernels_of
from tests.support.kernels import relative, sampling


def code_for(compiler, cases, name, folder, target="sm_90"):
    cases[name](c := Sketch(name, "fp16"))
    return kernels_of(compiler, c, folder, target)


@pytest.mark.parametrize("target", ["sm_89", "sm_90"])
@pytest.mark.parametrize("name", relative.WITH_SPANS)
def test_a_mask_beside_a_bias_has_spans(compiler, tmp_path, name, target):
    code = code_for(compiler, relative.LARGE, name, tmp_path, target)
    assert "key_span(" in code
    assert "add_bias(" in code


def test_a_product_takes_in_heads_with_a_bias(compiler, tmp_path):
    assert "struct Heads" in code_for(compiler, relative.LARGE, "short_texts_with_a_bias", tmp_path)


def test_a_bias_that_rivals_the_mask_stays_in_the_score(compiler, tmp_path):
    assert "add_bias(" not in code_for(compiler, relative.LARGE, "bias_beyond_its_mask", tmp_path)


def test_a_relative_bias_takes_room_for_its_distances_alone(compiler, tmp_path):
    code = code_for(compiler, relative.LARGE, "unfolded_distances", tmp_path)
    assert len(re.findall(r"^struct ", code, re.MULTILINE)) == 1
    assert sum(path.stat().st_size for path in tmp_path.rglob("weights.bin")) in range(1, 1 << 15)


@pytest.mark.parametrize("name", ["looked_up_bias", "looked_up_shared_bias"])
def test_a_bias_too_large_to_fold_is_read_in_pairs(compiler, tmp_path, name):
    code = code_for(compiler, relative.LARGE, name, tmp_path)
    assert "quotient(key, 2)" in code
    assert len(re.findall(r"^struct ", code, re.MULTILINE)) == 2


def test_sampled_levels_are_read_in_place_and_in_packets(compiler, tmp_path):
    code = code_for(compiler, sampling.SMALL, "deformable_attention", tmp_path)
    taps = [line for line in code.splitlines() if line.count("Offset(v") == 2]
    assert ["load_packet<" in line for line in taps] == [True] * 12
    assert len(re.findall(r"^struct pointwise", code, re.MULTILINE)) <= 3


@pytest.mark.parametrize(
    ("name", "sides"), [("sub_pixels", "18, 22"), ("gathered_pixels", "9, 11")]
)
def test_shuffled_pixels_are_stored_as_an_image(compiler, tmp_path, name, sides):
    code = code_for(compiler, sampling.SMALL, name, tmp_path)
    assert f"LayoutA = ImageOperand{{2, {sides}, 32," in code


@pytest.mark.parametrize("name", ["enlarged_result", "enlarged_classes"])
def test_an_enlarged_result_blends_packets_of_two_lines(compiler, tmp_path, name):
    last = code_for(compiler, sampling.SMALL, name, tmp_path).split("\nstruct ")[-1]
    assert "load_packet<" in last
    assert not re.search(r"\[lane\] = p\d", last)


def test_a_sum_of_lookups_is_no_window(compiler, tmp_path):
    c = Sketch("bags", "fp16")
    rows = c.op("Gather", c.weight(500, 64), c.feed(c.rng.integers(0, 500, (2048, 26, 4))))
    c.out("ReduceSum", rows, c.const([2]))
    assert len(re.findall(r"float fold\d+\[", kernels_of(compiler, c, tmp_path, "sm_90"))) == 1


def test_a_narrow_last_layer_reads_its_image_once(compiler, tmp_path):
    assert "plain_product" not in code_for(compiler, sampling.SMALL, "two_classes", tmp_path)


@pytest.mark.parametrize("name", sampling.LARGE)
def test_a_thread_takes_several_windows_of_any_line(compiler, tmp_path, name):
    code = code_for(compiler, sampling.LARGE, name, tmp_path)
    assert len(re.findall(r"float fold\d+\[", code)) >= 4
