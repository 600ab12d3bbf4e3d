"""Sizes that follow from data, from settings and from ranges, against ONNX Runtime."""

from models.harness import batch
from models.harness.case import write
from models.harness.commands import run
from tests.support import flow, varying


def failures_of_one_program(ingot, folder, samples, *flags):
    write(samples[0], folder)
    ingot.compile(folder / "model.onnx", folder / "program", *flags)
    failures = {}
    for number, cases in enumerate(samples):
        write(cases, folder)
        found = batch.run_program(ingot, cases, folder, folder / "program")
        failures |= {f"{name}[{number}]": reason for name, reason in found.items()}
    return failures


def test_every_input_of_a_pipeline_stays_an_input(ingot, tmp_path):
    samples = [
        [varying.pipeline(name, sample) for name in varying.PIPELINES]
        for sample in range(len(flow.LIMITS))
    ]
    batch.require_none(failures_of_one_program(ingot, tmp_path, samples, "--capacity", "64"))


def test_a_sample_still_freezes_a_size(compiler, tmp_path):
    write([varying.pipeline("resize_to_requested_size", 0)], tmp_path)
    flags = [
        "--data",
        tmp_path / "sample",
        "--emit",
        tmp_path / "tree",
        "--no-build",
        "--target",
        "cpu",
    ]
    said = run(compiler.path, "compile", tmp_path / "model.onnx", *flags).stderr
    assert "the input 'size' is frozen" in said
