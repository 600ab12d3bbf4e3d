"""Programs for ranges of sizes: `--dim NAME=LOW..HIGH`, in the program, the library and the server.

An arena starts as NaN bytes. Runs in one context also follow larger ones whose inputs are NaN.
"""

import json
import re
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from examples.python.ingot_model import Model
from models.harness.commands import run
from models.harness.deployment import binary_request, json_request, serving
from models.harness.ingot import ROOT
from models.ranges.networks import convolutional
from tests.support.emulated import Emulated
from tests.support.shapes import (
    ENCODER,
    archive,
    assert_close,
    encoder_inputs,
    model_of,
    normal,
    reference,
    reference_runs,
    saved,
)

# The worker that has compiled the server once has it in the build cache.
pytestmark = pytest.mark.xdist_group("server")
FLAGS = ("--dim", "batch=1..9,2", "--dim", "sequence=1..24,5", "--rungs", "4")


def build(ingot, folder, model, *flags, extras=("--lib",)):
    extras = () if isinstance(ingot, Emulated) else extras
    ingot.compile(saved(model, folder / "model.onnx"), folder / "model", *flags, *extras)
    return folder / "model"


@pytest.fixture
def deployed(ingot):
    if isinstance(ingot, Emulated):
        pytest.skip("the emulator builds no library or server")


@pytest.fixture(scope="module")
def encoder(ingot, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranges")
    return build(ingot, folder, ENCODER, *FLAGS, extras=("--lib", "--server"))


def outputs_of(program, inputs, folder, *flags):
    given = archive(folder / "in.npz", inputs)
    run(program, "--input", given, "--output", folder / "out.npz", *flags)
    return np.load(folder / "out.npz")


def run_after_poison(library, model, largest, inputs):
    library.run(*(x * np.nan if x.dtype.kind == "f" else x for x in largest.values()))
    expected = reference(model, inputs)
    assert_close(dict(zip(expected, library.run(*inputs.values()), strict=True)), expected)


@pytest.mark.parametrize("sizes", [(1, 1), (2, 5), (3, 5), (9, 1), (1, 24), (7, 13), (9, 24)])
def test_the_program_takes_any_size(encoder, tmp_path, sizes):
    inputs = encoder_inputs(*sizes)
    assert_close(outputs_of(encoder, inputs, tmp_path), reference(ENCODER, inputs))


def test_every_size_follows_a_larger_run(deployed, encoder):
    with Model(encoder.with_name("libmodel.so")) as library:
        for sequence in range(24, 0, -1):
            for batch in range(9, 0, -1):
                inputs = encoder_inputs(batch, sequence, seed=sequence)
                run_after_poison(library, ENCODER, encoder_inputs(9, 24), inputs)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (encoder_inputs(1, 25), "'ids' has sequence=25, which is outside .* sequence=1..24,5"),
        (encoder_inputs(1, 0), "sequence=1..24"),
        (encoder_inputs(10, 5), "batch=1..9,2"),
        (encoder_inputs(2, 3) | {"extra": normal(0, 2, 3, 16)}, "'extra' has batch=3; they must"),
        (encoder_inputs(2, 3) | {"extra": normal(0, 2, 2, 8)}, "'extra' 2 x batch x 16"),
    ],
    ids=["long", "empty", "many", "uneven", "narrow"],
)
def test_other_sizes_get_the_range(encoder, tmp_path, inputs, message):
    said = run(encoder, "--input", archive(tmp_path / "in.npz", inputs), status=2).stderr
    assert re.search(message, said)


def test_info_bench_and_profile(encoder):
    said = run(encoder, "--info").stdout
    assert "range      sequence=1..24,5" in said and "float32 sequence x batch x 16" in said
    info = json.loads(run(encoder, "--info", "--json").stdout)
    assert info["ranges"]["batch"] == {"low": 1, "high": 9, "step": 1, "listed": [2]}
    assert info["inputs"][0]["axes"] == ["batch", "sequence"]
    # A GPU may gain nothing from all the rungs that are allowed.
    assert len(info["variants"]) in ((5,) if info["target"] == "cpu" else (2, 3, 4, 5))
    assert info["variants"][0]["dims"] == {"batch": 2, "sequence": 5}

    flags = ["--dim", "batch=9", "--dim", "sequence=23", "--profile-seconds", "0.01", "--json"]
    report = json.loads(run(encoder, "--bench", *flags).stdout)
    assert report["dims"] == {"batch": 9, "sequence": 23} and report["median_us"] > 0
    assert sum(piece["runs"] * piece["dims"]["batch"] for piece in report["pieces"]) >= 9
    assert len(report["profile"]) == info["variants"][report["profile_variant"]]["kernels"]
    assert json.loads(run(encoder, "--repeat", "2", "--json").stdout)["dims"]["sequence"] == 5
    assert "sequence=1..24" in run(encoder, "--bench", "--dim", "sequence=99", status=2).stderr


def test_the_library_names_its_ranges_and_runs_allocate_nothing(deployed, encoder, tmp_path):
    folder, source = encoder.parent, ROOT / "tests/e2e/deployment/ranges_client.c"
    flags = ["-Wall", "-Werror", f"-I{folder}", f"-Wl,-rpath,{folder}", "-o", tmp_path / "client"]
    run(shutil.which("gcc") or "x86_64-conda-linux-gnu-gcc", source, folder / "libmodel.so", *flags)
    run(tmp_path / "client")


def test_the_server_takes_mixed_sizes(deployed, encoder):
    requests = [encoder_inputs(1 + seed % 2, (3, 4, 20)[seed % 3], seed) for seed in range(24)]
    with serving(encoder) as server, ThreadPoolExecutor(24) as pool:
        metadata = server.get("/v2/models/model").json()
        assert [each["shape"] for each in metadata["outputs"]][:2] == [[-1, 16], [-1, -1, 16]]
        reply = server.infer(*binary_request(encoder_inputs(1, 25)))
        assert reply.status == 400 and "sequence=1..24" in reply.json()["error"]
        for _ in range(4):
            replies = pool.map(server.infer, map(json_request, requests))
            for inputs, reply in zip(requests, replies, strict=True):
                outputs = reply.json()["outputs"]
                arrays = {y["name"]: np.float32(y["data"]).reshape(y["shape"]) for y in outputs}
                assert_close(arrays, reference(ENCODER, inputs))


def test_images_of_any_size_follow_a_larger_one(deployed, ingot, tmp_path):
    model = convolutional(width=4)
    for dim in model.graph.input[0].type.tensor_type.shape.dim:
        dim.ClearField("dim_param")
    flags = ["--minShapes=images:1x3x9x9", "--maxShapes=images:3x3x40x50", "--rungs=2"]
    program, rng = build(ingot, tmp_path, model, *flags), np.random.default_rng(0)
    largest = {"images": normal(0, 3, 3, 40, 50)}
    with Model(program.with_name("libmodel.so")) as library:
        for rows, height, width in [(1, 9, 9), *rng.integers([1, 9, 9], [4, 41, 51], (40, 3))]:
            inputs = {"images": normal(width, rows, 3, height, width)}
            run_after_poison(library, model, largest, inputs)


def functors(tree):
    code = "".join(path.read_text() for path in tree.glob("kernels_*"))
    return set(re.findall(r"^struct \w+ (\{.*?^\});", code, re.DOTALL | re.MULTILINE))


@pytest.mark.parametrize("target", ["cpu", "sm_90"])
def test_a_listed_size_keeps_its_static_kernels(compiler, encoder, tmp_path, target):
    ingot, model = compiler.for_target(target), encoder.with_suffix(".onnx")
    alone = ingot.emit(model, tmp_path / "alone", "--dim=batch=2", "--dim=sequence=5")
    ranged = ingot.emit(model, tmp_path / "ranged", *FLAGS, "--report", tmp_path / "page.html")
    assert set() < functors(tmp_path / "alone") < functors(tmp_path / "ranged")
    assert ranged["weight_bytes"] < 2 * alone["weight_bytes"]
    assert '"label":"up to batch=' in (tmp_path / "page.html").read_text()


STREAM = model_of(
    """g (float[chunk,4] x, float[4] level) => (float[chunk,4] y, float[4] level_next,
          int64[2,?] found) {
      mean = ReduceMean<keepdims = 0>(x, i0)
      level_next = Add(level, mean)
      y = Sub(x, level_next)
      above = Greater(x, level)
      found = NonZero(above)
    }"""
)
STREAM_FLAGS = ("--dim", "chunk=2..40:2", "--rungs", "2", "--state", "level=level_next")


def test_state_passes_between_rungs(ingot, tmp_path):
    program, state = build(ingot, tmp_path, STREAM, *STREAM_FLAGS, extras=()), tmp_path / "s.npz"
    runs = [{"x": normal(chunk, chunk, 4)} for chunk in (40, 2, 22, 6)]
    expected = reference_runs(STREAM, runs, {"level": np.zeros(4, np.float32)})
    for number, inputs in enumerate(runs):
        flags = ["--save-state", state, *(["--load-state", state] if number else [])]
        assert_close(outputs_of(program, inputs, tmp_path, *flags), expected[number])

    low = np.full((3, 6, 4), -1, np.float32) * np.float32([1, 2, 4])[:, None, None]
    expected = reference_runs(STREAM, [{"x": x} for x in low], {"level": np.zeros(4, np.float32)})
    stacked = outputs_of(program, {"x": low}, tmp_path, "--sequence")
    assert_close({"y": stacked["y"]}, {"y": np.stack([each["y"] for each in expected])})
    np.save(tmp_path / "x.npy", normal(0, 3, 4))
    assert "chunk=2..40:2" in run(program, "--input", tmp_path / "x.npy", status=2).stderr


def test_check_runs_the_ends_the_boundaries_and_random_sizes(ingot, tmp_path):
    model = saved(STREAM, tmp_path / "model.onnx")
    target = "cpu" if isinstance(ingot, Emulated) else ingot.target
    result = run(ingot.path, "check", model, "--target", target, *STREAM_FLAGS)
    checked = {int(size) for size in re.findall(r"ok +found \(chunk=(\d+), run 3", result.stdout)}
    lower = set(map(int, re.findall(r"optimizing .* chunk=2\.\.(\d+)", result.stderr))) - {40}
    assert lower or target != "cpu"
    assert checked > {2, 40} | lower | {size + 2 for size in lower}


def test_a_state_keeps_its_size_all_through_a_range(compiler, tmp_path):
    for steps, verdict in [
        ("all = Concat<axis = 0>(h, x) h_next = Slice(all, im2, i99)", "Ready to compile"),
        ("h_next = Slice(x, i0, i2)", "changes with the range"),
    ]:
        graph = f"g (float[n] x, float[2] h) => (float[?] h_next) {{ {steps} }}"
        model = saved(model_of(graph), tmp_path / "model.onnx")
        flags = ["--dim", "n=1..8", "--state", "h=h_next"]
        assert verdict in run(compiler.path, "inspect", model, *flags).stdout


def test_a_state_with_a_range_gets_each_size(compiler, tmp_path):
    model = model_of("g (float[n] x, float[n] h) => (float[n] h_next) { h_next = Add(x, h) }")
    command = [saved(model, tmp_path / "model.onnx"), "--state", "h=h_next", "--dim"]
    assert compiler.emit(command[0], tmp_path / "tree", *command[1:], "n=1..4")["variants"] == 4
    assert "at most 64 sizes" in run(compiler.path, "inspect", *command, "n=1..99").stdout


@pytest.mark.parametrize(
    "mixing",
    [
        "y = Where(rare, centred, x)",
        """y = If(rare) <then_branch = a () => (float[n,m] z) { z = Sub(x, mean) },
                         else_branch = b () => (float[n,m] z) { z = Identity(x) }>""",
    ],
    ids=["Where", "If"],
)
def test_rows_that_mix_at_one_length_are_not_split(compiler, tmp_path, mixing):
    model = model_of(f"""g (float[n,m] x) => (float[n,m] y) {{
      length = Shape<start = 1>(x)
      rare = Equal(length, i7)
      mean = ReduceMean(x, i0)
      centred = Sub(x, mean)
      {mixing}
    }}""")
    flags = ["--dim", "n=1..8", "--dim", "m=1..32", "--any-size", "n"]
    said = run(compiler.path, "inspect", saved(model, tmp_path / "model.onnx"), *flags).stdout
    assert "the rows of 'n' are not proved independent" in said


@pytest.mark.parametrize(
    ("graph", "flags"),
    [
        ("(float[?,?] x, float[?,?] b) => (float[?,?] y) { y = Add(x, b) }", "--shape x=N,L"),
        ("(float[n,c,h,w] x) => (float[?,?,?,?] y) { y = Conv(x, filters) }", "--dim c=1"),
        ("(float[1,n] x) => (float[1,2] y) { y = MatMul(x, table) }", "--dim n=77"),
    ],
    ids=["unnamed", "channels", "one size"],
)
def test_open_dimensions_get_a_command_that_works(compiler, tmp_path, graph, flags):
    model = model_of("g " + graph, filters=normal(0, 2, 1, 3, 3), table=normal(1, 77, 2))
    path = saved(model, tmp_path / "a model.onnx")
    options = ["--target", "cpu", "--emit", tmp_path / "tree", "--no-build"]
    said = run(compiler.path, "compile", path, *options, status=2).stderr
    (command,) = [line for line in said.splitlines() if " compile " in line]
    assert flags in command
    run(*shlex.split(command))
    assert (tmp_path / "tree/model.cpp").exists()
