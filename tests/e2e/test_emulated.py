"""Generated CUDA code on the host emulator: every template but the wgmma ones, with no GPU."""

import pytest

from tests.support.kernels import Program
from tests.support.kernels.configurations import FAMILIES, PERSISTENT, Sweep
from tests.support.shapes import archive, product_inputs, products, reference, saved

GROUPS = ("attention_masks", "attention_decode", "product_vectors", "convs_special", "norms")
PROGRAMS = [
    *(
        Program(group, "fp16", "portable")
        for group in (
            *GROUPS,
            "reductions",
            "between_products",
            "summed_products",
            "windows",
            "thin",
            "trimmed",
            "pruned",
            "views",
            "mixed",
            "packed_weights",
            "experts",
            "float8_products",
            "rounded_attention",
            "recurrences",
            "relative",
            "sampling",
        )
    ),
    *(
        Program(group, "fp32", "portable")
        for group in ("indexed", "lines", "suppression", "mixed", "byte_products", "recurrences")
    ),
    *(
        Program(group, "fp32", "portable")
        for group in ("attention_sizes", "attention_decode", "infinities")
    ),
    *(Program(group, "fp16", "sm_75") for group in ("mixed", "pairs", "attention_decode")),
    Program("byte_pairs", "fp32", "sm_75"),
]


@pytest.mark.kernels
@pytest.mark.parametrize("program", PROGRAMS, ids=str)
def test_emulated(emulated, check_cases, case_pattern, program):
    check_cases(program.compiler(emulated), program.cases(case_pattern), "Emulated cases")


@pytest.mark.kernels
def test_kernels_read_the_weights_of_a_larger_variant(emulated, tmp_path):
    path, program = saved(products(), tmp_path / "products.onnx"), tmp_path / "products"
    flags = ["--dim", "batch=1,16,4096", "--precision", "fp16", "--portable-kernels"]
    emulated.compile(path, program, *flags)
    for batch in (1, 16):
        inputs = product_inputs(batch)
        expected = archive(tmp_path / "out.npz", reference(products(), inputs))
        emulated.run(program, "--input", archive(tmp_path / "in.npz", inputs), "--expect", expected)


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("large_first_levels", 4),
        ("large_thin_layers", 4),
        ("long_sums", 1),
        ("long_between_norms", 2),
    ],
)
def test_blocks_that_take_many_tiles(emulated, check_cases, tmp_path, name, parts):
    sweep = Sweep(emulated.for_target("sm_89"), (FAMILIES | PERSISTENT)[name], tmp_path)
    ingot, cases, _ = sweep.part(0, parts)
    assert cases
    check_cases(ingot, cases, "Emulated cases")


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("group", "pattern"),
    [
        ("large_others", "query_spans"),
        ("large_relative", "bias_and_key_kinds"),
        ("large_sampling", "dilated_lines"),
    ],
)
def test_forms_that_only_large_cases_take(emulated, check_cases, group, pattern):
    program = Program(group, "fp16", "sm_89")
    check_cases(program.compiler(emulated), program.cases(pattern), "Emulated cases")


@pytest.mark.kernels
def test_deep_heads_that_share_their_keys_fit_shared_memory(emulated, check_cases, tmp_path):
    sweep = Sweep(emulated.for_target("sm_89"), FAMILIES["deep_shared_decode"], tmp_path)
    ingot, cases, _ = sweep.part(0, 1)
    assert cases
    check_cases(ingot, cases, "Emulated cases")
