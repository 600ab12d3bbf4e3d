"""Loops and branches on the device, and sizes that depend on data, against ONNX Runtime."""

import re

import numpy as np
import pytest

from models.harness import batch
from models.harness.case import write
from models.harness.ingot import CommandFailed
from tests.support import flow


@pytest.mark.parametrize("graphs", [flow.SIZES, flow.LOOPS], ids=["sizes", "loops"])
def test_one_program_follows_its_data(ingot, case_pattern, tmp_path, graphs):
    names = [name for name in graphs if re.search(case_pattern, name)]
    if not names:
        pytest.skip("no case matches --case")
    samples = [[flow.case(name, sample) for name in names] for sample in range(len(flow.LIMITS))]
    write(samples[0], tmp_path)
    ingot.compile(tmp_path / "model.onnx", tmp_path / "program")
    failures = {}
    for number, cases in enumerate(samples):
        write(cases, tmp_path)
        found = batch.run_program(ingot, cases, tmp_path, tmp_path / "program")
        failures |= {f"{name}[{number}]": reason for name, reason in found.items()}
    batch.require_none(failures)


def test_a_long_recurrent_layer_is_not_unrolled(compiler, tmp_path):
    write([flow.case("lstm", 0)], tmp_path)
    compiler.emit(tmp_path / "model.onnx", tmp_path / "tree")
    sources = "".join(file.read_text() for file in (tmp_path / "tree").glob("kernels_*"))
    assert 0 < sources.count("launch_") < 150


def test_going_past_a_capacity_names_the_flag(ingot, tmp_path):
    names = ["non_zero", "growing", "run_time_trips"]
    cases = [flow.case(name, 3) for name in names]
    write(cases, tmp_path)
    ingot.compile(tmp_path / "model.onnx", tmp_path / "program", "--capacity", "8")
    for sample, name in [(3, None), *((2, name) for name in names)]:
        cases = [flow.case(each, sample if each == name else 1) for each in names]
        write(cases, tmp_path)
        if name is None:
            batch.require_none(batch.run_program(ingot, cases, tmp_path, tmp_path / "program"))
            continue
        with pytest.raises(CommandFailed, match=f"exit 2: .*'{name}/.*--capacity"):
            ingot.run(tmp_path / "program", "--data", tmp_path / "sample")


def test_an_index_beyond_the_true_size_is_reported(ingot, tmp_path):
    model = flow.parse(flow.X, "y", flow.ROWS + "[lookup] y = Gather(rows, five)")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    ingot.compile(tmp_path / "model.onnx", tmp_path / "program")
    x = np.arange(48, dtype=np.float32).reshape(12, 4)

    def run(limit):
        np.savez(tmp_path / "in.npz", x=x, limit=np.float32(limit))
        ingot.run(
            tmp_path / "program", "--input", tmp_path / "in.npz", "--output", tmp_path / "out"
        )
        return np.load(tmp_path / "out/output_0.npy")

    np.testing.assert_array_equal(run(23), x[11:])
    with pytest.raises(CommandFailed, match="'lookup' met an index that is out of range"):
        run(25)


def test_an_operator_that_would_mix_in_padding_is_refused(compiler, tmp_path):
    model = flow.parse(
        flow.X, "y", flow.ROWS + 'tall = Unsqueeze(rows, last) [mirror] y = DFT(tall, "", zero)'
    )
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(CommandFailed, match=r"exit 2: .*'mirror'.*size varies"):
        compiler.emit(tmp_path / "model.onnx", tmp_path / "tree")
