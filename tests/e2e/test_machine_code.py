"""What ptxas makes of the templates. It needs no GPU to say that a kernel will be slow."""

import re
import shutil
import subprocess

import onnx
import pytest

from models.harness.case import write
from models.harness.commands import run
from models.harness.sketch import Sketch
from tests.support.kernels import Program
from tests.support.machine_code import kernels, overwritten_operands

pytestmark = [pytest.mark.nvcc, pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")]

# Each case is there for a path through a template. Two multiprocessors make them all large.
CASES = {
    ("products", "fp16"): "ragged_tiles|gate_up",
    ("large_products", "fp16"): "persistent_feed_forward",
    ("large_whole_rows", "fp16"): "longest_rows|norm_beside|norm_of_levels",
    ("large_whole_heads", "fp16"): "padded_texts|causal_padded_texts|windows",
    ("large_wgmma_pairs", "fp16"): ".*",
    ("products", "fp32"): "ragged_tiles",
    ("convs", "fp16"): "strided|three_by_three|last_layer",
    ("windows", "fp16"): "stem_and_pool",
    ("large_others", "fp16"): "one_wide_tile|key_spans|query_spans|selected_keys",
    ("large_packed", "fp16"): "int8_attention_with_holes",
    ("attention_masks", "fp16"): "causal_odd|one_masked_tile",
    ("packed_weights", "fp16"): "bits4_rows_250|bits8_prompt",
    ("byte_products", "fp32"): "u8_half_stages|u8_s8|rectified_levels",
    ("rounded_attention", "fp16"): "int8_causal",
    ("recurrences", "fp32"): "lstm",
    ("float8_products", "fp16"): "e4m3|e4m3_to_levels",
}


def assembled(tree):
    """What ptxas says, and the bytes that each kernel spills."""
    objects = [f"objects/{source.stem}.o" for source in tree.glob("kernels_*.cu")]
    command = ["make", "-C", tree, "JOBS=1", "NVCCFLAGS=-Xptxas=-v", *objects]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    log = done.stderr
    assert done.returncode == 0, log[-3000:]
    found = re.findall(r"Function properties for (\w+)\n.*?(\d+) bytes spill stores", log)
    return log, dict(found)


def test_whole_rows_of_three_consumers_do_not_spill(compiler, tmp_path):
    write(Program("large_whole_rows", "fp16").cases("plain_norm_beside"), tmp_path)
    compiler.for_target("sm_90").emit(tmp_path / "model.onnx", tree := tmp_path / "tree")
    assert any(".consumers = 3" in path.read_text() for path in tree.glob("*.cu"))
    assert set(assembled(tree)[1].values()) == {"0"}


def test_persistent_tiles_do_not_spill_on_blackwell(compiler, tmp_path):
    c = Sketch("wide", "fp16", opset=20)
    c.out("Gelu", c.linear(c.random(4096, 1024), 1024, 4096))
    onnx.save(c.model(), tmp_path / "model.onnx")
    compiler.for_target("sm_120").emit(tmp_path / "model.onnx", tree := tmp_path / "tree")
    assert any(".persistent = 1" in path.read_text() for path in tree.glob("*.cu"))
    assert set(assembled(tree)[1].values()) == {"0"}


def test_the_host_launches_the_sort_that_the_gpu_has(compiler, tmp_path):
    """nvcc makes the choice twice, in passes that see different parts of a functor."""
    write(Program("indexed", "fp16").cases("^sort_"), tmp_path)
    compiler.for_target("sm_90").emit(tmp_path / "model.onnx", tree := tmp_path / "tree")
    sorts = r"4(?:sort|rank)INS\w+?EEE"
    on_gpu = set(re.findall(sorts, assembled(tree)[0]))
    assert {"4sortI" in name for name in on_gpu} == {True, False}
    assert set(re.findall(sorts, run("nm", *tree.glob("objects/*.o")).stdout)) == on_gpu


def test_wgmma_kernels_neither_spill_nor_serialise(compiler, tmp_path):
    cases = []
    for (group, element), names in CASES.items():
        for case in Program(group, element).cases(f"^({names})$"):
            case.name += f"_{element}"
            if len(case.model.opset_import) == 1:
                case.model.opset_import.add(domain="com.microsoft", version=1)
            cases.append(case)
    write(cases, tmp_path)
    tuning, tree = tmp_path / "small.tuning", tmp_path / "tree"
    tuning.write_text("ingot-tuning 1\ntarget sm_90 multiprocessors=2\n")
    compiler.for_target("sm_90").emit(tmp_path / "model.onnx", tree, "--tuning", tuning)

    log, spills = assembled(tree)
    for template in ("contract_wgmma", "attention_wgmma", "UnpackingWgmma", "WarpgroupCores"):
        assert any(template in kernel for kernel in spills), f"no case reached {template}"
    assert {kernel: size for kernel, size in spills.items() if size != "0"} == {}
    # ptxas reports serialised wgmma instructions and an ignored setmaxnreg as mere notes.
    assert re.findall(r".*C75\d\d.*", log) == []
    code = "".join(run("cuobjdump", "-sass", path).stdout for path in tree.glob("objects/*.o"))
    assert "F2IP.U8" in code
    assert re.findall(r"F2IP.U8.*RELU", code) == []  # An illegal instruction on the H100.
    assert {
        name: found for name, own in kernels(code) if (found := overwritten_operands(own))
    } == {}


def test_a_copy_into_an_operand_of_wgmma_is_found():
    """ptxas has made such code, which gives other results in each run."""
    lines = [
        "WARPGROUP.DEPBAR.LE gsb0, 0x0",
        "HGMMA.64x32x16.F32 R88, R116, gdesc[UR8].tnspB, R88, gsb0",
        "HGMMA.64x128x16.F32 R24, R108, gdesc[UR8], R24, gsb0",
        "WARPGROUP.DEPBAR.LE gsb0, 0x1",
        "MOV R117, R13",
        "MOV R111, R156",
        "@P0 BRA 0x0",
        "EXIT",
    ]
    code = {16 * i: line for i, line in enumerate(lines)}
    assert overwritten_operands(code) == ["0x50 MOV R111, R156"]
