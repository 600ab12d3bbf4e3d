"""Programs with several shapes: `--dim NAME=N,N`, and sizes between those."""

import json

import numpy as np
import pytest

from models.harness.commands import run
from tests.support.shapes import (
    ENCODER,
    ENCODER_FLAGS,
    archive,
    assert_close,
    encoder_inputs,
    model_of,
    normal,
    product_inputs,
    products,
    reference,
    saved,
)

pytestmark = pytest.mark.xdist_group("variants")


@pytest.fixture(scope="module")
def program(ingot, tmp_path_factory):
    folder = tmp_path_factory.mktemp("variants")
    ingot.compile(saved(ENCODER, folder / "encoder.onnx"), folder / "encoder", *ENCODER_FLAGS)
    return folder / "encoder"


def outputs_of(program, inputs, folder):
    run(program, "--input", archive(folder / "in.npz", inputs), "--output", folder / "out.npz")
    return np.load(folder / "out.npz")


@pytest.mark.parametrize("sequence", [3, 6])
@pytest.mark.parametrize("batch", [4, 8, 1, 3, 7, 12, 21])
def test_each_variant_and_the_sizes_between(program, tmp_path, batch, sequence):
    inputs = encoder_inputs(batch, sequence)
    assert_close(outputs_of(program, inputs, tmp_path), reference(ENCODER, inputs))


def test_other_shapes_get_the_list(program, tmp_path):
    uneven = encoder_inputs(4, 3) | {"extra": normal(0, 2, 8, 16)}
    for inputs in (encoder_inputs(4, 5), encoder_inputs(0, 3), uneven):
        said = run(program, "--input", archive(tmp_path / "in.npz", inputs), status=2).stderr
        assert "batch=N sequence=3 ('ids' Nx3, 'extra' 2xNx16, 'gain' 1)" in said
        assert "sequence=6" in said


def test_a_bad_index_is_reported_from_any_piece(program, tmp_path):
    for row in (0, 20):
        inputs = encoder_inputs(21, 3)
        inputs["ids"][row, 1] = 50
        said = run(program, "--input", archive(tmp_path / "in.npz", inputs), status=2).stderr
        assert "'lookup'" in said


def test_data_expect_and_raw_files(program, tmp_path):
    inputs = encoder_inputs(5, 6)
    for number, value in enumerate(inputs.values()):
        value.tofile(tmp_path / f"input_{number}.bin")
    for number, value in enumerate(reference(ENCODER, inputs).values()):
        np.save(tmp_path / f"output_{number}.npy", value)
    command = [program, "--data", tmp_path, "--expect", tmp_path]
    assert "--dim" in run(*command, status=2).stderr
    run(*command, "--dim", "batch=5", "--dim", "sequence=6", "--repeat", "2")


def test_info_and_profile(program):
    info = json.loads(run(program, "--info", "--json").stdout)
    assert info["any_size"] == "batch"
    assert [tuple(each["dims"].values()) for each in info["variants"]] == [
        (4, 3),
        (4, 6),
        (8, 3),
        (8, 6),
    ]
    assert [each.get("any_size_axis") for each in info["outputs"]] == [0, 1, 0, None]
    flags = ["--dim", "batch=8", "--dim", "sequence=6", "--profile-seconds", "0.01", "--json"]
    profile = json.loads(run(program, *flags).stdout)
    assert len(profile["profile"]) == info["variants"][profile["profile_variant"]]["kernels"]
    assert profile["dims"] == {"batch": 8, "sequence": 6}


def test_bench_times_all_the_pieces(program):
    kernels = json.loads(run(program, "--info", "--json").stdout)["variants"][2]["kernels"]
    bench = json.loads(run(program, "--bench", "--dim", "batch=24", "--json").stdout)
    assert bench["kernels"] >= 3 * kernels and bench["median_us"] > 0


def test_a_model_that_mixes_rows_takes_only_its_sizes(ingot, tmp_path):
    model = model_of("""g (float[batch,4] x) => (float[batch,4] y) {
      [centre] mean = ReduceMean(x, i0)
      y = Sub(x, mean)
    }""")
    program = tmp_path / "mixing"
    ingot.compile(saved(model, tmp_path / "mixing.onnx"), program, "--dim", "batch=1,8")
    for batch in (1, 8):
        inputs = {"x": normal(0, batch, 4)}
        assert_close(outputs_of(program, inputs, tmp_path), reference(model, inputs))
    for batch in (3, 21):
        np.save(tmp_path / "x.npy", normal(0, batch, 4))
        said = run(program, "--input", tmp_path / "x.npy", status=2).stderr
        assert "batch=1 ('x' 1x4); batch=8 ('x' 8x4)" in said and "'centre' mixes" in said
    bench = json.loads(run(program, "--bench", "--json").stdout)
    assert [each["dims"]["batch"] for each in bench["variants"]] == [1, 8]
    assert bench["median_us"] == bench["variants"][0]["median_us"]


@pytest.mark.parametrize("target", ["cpu", "sm_80", "sm_89", "sm_90"])
@pytest.mark.parametrize("precision", ["model", "fp16"])
def test_variants_share_their_weights_and_their_arena(compiler, tmp_path, target, precision):
    ingot = compiler.for_target(target).with_flags("--precision", precision)
    path = saved(products(), tmp_path / "products.onnx")
    largest = ingot.emit(path, tmp_path / "tree", "--dim", "batch=4096")
    together = ingot.emit(path, tmp_path / "tree", "--dim", "batch=1,4,16,200,4096")
    for key in ("weight_bytes", "arena_bytes"):
        assert together[key] == largest[key]


@pytest.mark.gpu
@pytest.mark.parametrize("flags", ["", "--precision=fp16", "--precision=fp16 --portable-kernels"])
def test_kernels_read_the_weights_of_a_larger_variant(ingot, tmp_path, flags):
    if ingot.target == "cpu":
        pytest.skip("needs a GPU --target; tests/e2e/test_emulated.py has the portable kernels")
    path, program = saved(products(), tmp_path / "products.onnx"), tmp_path / "products"
    ingot.compile(path, program, "--dim", "batch=1,4,16,200,4096", *flags.split())
    for batch in (1, 4, 16, 200, 4096, 4300):
        inputs = product_inputs(batch)
        expected = archive(tmp_path / "out.npz", reference(products(), inputs))
        run(program, "--input", archive(tmp_path / "in.npz", inputs), "--expect", expected)


def test_check_runs_each_variant_and_a_size_between(ingot, program):
    command = [ingot.path, "check", program.with_suffix(".onnx"), "--target", ingot.target]
    said = run(*command, *ENCODER_FLAGS).stdout
    assert said.count("ok   pooled") == 5 and "pooled (batch=2 sequence=3)" in said


def test_the_report_holds_every_variant(ingot, program, tmp_path):
    profile = run(program, "--dim", "batch=8", "--profile-seconds", "0.01", "--json").stdout
    (tmp_path / "profile.json").write_text(profile)
    options = ["--report", tmp_path / "page.html", "--report-profile", tmp_path / "profile.json"]
    ingot.emit(program.with_suffix(".onnx"), tmp_path / "tree", *ENCODER_FLAGS, *options)
    page = (tmp_path / "page.html").read_text()
    data = json.loads(page.split('type="application/json">')[1].split("</script>")[0])
    assert data["variants"][data["shown"]] == {"label": "batch=8 sequence=3"}
    assert sum("steps" in variant for variant in data["variants"]) == 3


@pytest.mark.parametrize(
    "flags, message",
    [
        ("--dim batch=2,2", "twice"),
        ("--dim batch=1,", "malformed"),
        ("--dim batch=1,2 --any-size other", "--dim other="),
        ("--dim batch=1,2 --any-size sequence", "mixes its rows"),
        ("--dim batch=1,2 --shape ids=1x3", "for sequence=3 batch=2"),
        ("--dim batch=" + ",".join(map(str, range(1, 300))), "more than 256"),
    ],
    ids=lambda text: text[:40],
)
def test_wrong_flags(compiler, program, tmp_path, flags, message):
    command = [compiler.path, "compile", program.with_suffix(".onnx"), "-o", tmp_path / "program"]
    assert message in run(*command, "--dim", "sequence=3", *flags.split(), status=2).stderr
