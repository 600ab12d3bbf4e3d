"""Random operators: their distributions, and what makes their numbers differ or repeat."""

import numpy as np
import onnx
import pytest

from examples.python.ingot_model import Model
from models.harness.commands import run
from models.harness.compare import Tolerance
from models.harness.deployment import serving
from models.harness.sketch import Sketch
from tests.support import conformance

# Two nodes, an unrolled loop, and a loop on the device inside another.
NOISY = """<ir_version: 10, opset_import: ["": 21]>
noisy (float[3] x) => (float[3] a, float[3] b, float[4,3] few, float[40,33,3] many)
  <int64 four = {4}, int64 outer = {40}, int64 inner = {33}, bool yes = {1}> {
  a = RandomNormalLike (x)
  b = RandomNormalLike <seed = 3.0> (x)
  few = Loop (four, yes) <body = f (int64 i, bool c) => (bool d, float[3] r) {
    d = Identity (c)  r = RandomUniformLike <seed = 1.0> (x) }>
  many = Loop (outer, yes) <body = o (int64 i, bool c) => (bool d, float[33,3] rows) {
    d = Identity (c)
    rows = Loop (inner, yes) <body = n (int64 j, bool e) => (bool g, float[3] r) {
      g = Identity (e)  r = RandomNormal <shape = [3]> () }> }> }"""


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("noisy")
    onnx.save(onnx.parser.parse_model(NOISY), folder / "model.onnx")
    np.save(folder / "runs.npy", np.zeros((2, 3), np.float32))
    return folder


def two_runs(ingot, program, folder, seed):
    options = ["--input", folder / "runs.npy", "--sequence", "--seed", str(seed), "--repeat", "2"]
    ingot.run(program, *options, "--output", folder / "out.npz")
    return dict(np.load(folder / "out.npz"))


def test_seeds_runs_steps_and_nodes_all_differ(ingot, noisy, tmp_path):
    program = tmp_path / "program"
    ingot.with_env(CXXFLAGS="-O0").compile(noisy / "model.onnx", program)
    first, other, again = (two_runs(ingot, program, noisy, seed) for seed in (0, 1, 0))
    rows = np.concatenate([x.reshape(-1, 3) for x in (*first.values(), *other.values())])
    assert len(np.unique(rows, axis=0)) == len(rows)
    assert all(np.array_equal(first[name], again[name]) for name in first)

    # Four standard errors, for 7,920 numbers.
    many = first["many"]
    assert abs(many.mean()) < 0.045 and abs(many.std() - 1) < 0.032
    assert abs(np.mean(many**4) - 3) < 0.45
    for axis in range(many.ndim):
        assert abs(np.mean(many * np.roll(many, 1, axis))) < 0.065


def test_check_draws_what_the_program_draws(compiler, noisy):
    run(compiler.path, "check", noisy / "model.onnx", "--target", "cpu")


def test_the_library_and_the_server_draw_the_programs_numbers(compiler, noisy, tmp_path):
    program = tmp_path / "noisy"
    compiler.compile(noisy / "model.onnx", program, "--lib", "--server")
    expected = two_runs(compiler, program, noisy, 7)["a"]
    model = Model(tmp_path / "libnoisy.so")
    for _ in range(2):
        model.seed(7)
        drawn = [model.run(np.zeros(3, np.float32))[0] for _ in range(2)]
        np.testing.assert_array_equal(drawn, expected)
    request = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [3], "data": [0, 0, 0]}]}
    with serving(program, "--seed", "7") as server:
        served = [server.infer(request).json()["outputs"][0]["data"] for _ in range(2)]
    np.testing.assert_array_equal(np.float32(served), expected)


def test_first_runs_and_distributions(ingot, check_cases):
    seeded = Sketch("seeded", opset=21)
    seeded.out("RandomNormal", shape=[3, 5], mean=2.0, scale=0.5, seed=7.0)
    seeded.out("RandomUniform", shape=[9], low=-3.0, high=4.0, seed=8.0)
    seeded.out("RandomNormalLike", seeded.random(4, 4), seed=9.0)
    seeded.out("RandomUniformLike", seeded.random(4, 4), seed=10.0)
    seeded.out("Multinomial", seeded.random(3, 6), sample_size=20, seed=11.0)

    # 0.02 is four standard deviations of these means, or more.
    unseeded, chances = Sketch("unseeded", opset=21), np.float32([0, 0.1, 0.7, 1])
    draws = unseeded.op("Bernoulli", unseeded.feed(np.tile(chances, (40000, 1))))
    unseeded.out("ReduceMean", draws, unseeded.const([0]), keepdims=0)
    noises = [unseeded.op("RandomNormal", shape=[40000]) for _ in range(2)]
    unseeded.out("ReduceMean", unseeded.op("Mul", *noises))
    cases = [
        seeded.finish(Tolerance(relative=1e-6, absolute=1e-6)),
        unseeded.finish(Tolerance(absolute=0.02), [chances, np.float32([0])]),
    ]
    check_cases(ingot.with_env(CXXFLAGS="-O0"), cases, "Random cases")


@pytest.mark.parametrize("name", conformance.RANDOM)
def test_node_cases_with_one_stored_draw_compile(compiler, tmp_path, name):
    assert (
        compiler.emit(conformance.FOLDER / name / "model.onnx", tmp_path / "tree")["kernels"] == 1
    )
