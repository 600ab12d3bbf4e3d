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


# One of each kind of mask, gather and loop. The interpreter's tests have all the steps.
COMPILED_STEPS = [
    "split_and_join",
    "same_upper",
    "transposed",
    "max_pool_ceil",
    "average_pool",
    "instance_norm",
    "down_and_back",
    "reflect",
    "levels",
    "written_attention",
    "causal_attention",
    "embedding",
    "scan",
]


def test_layers_with_three_ranges(ingot, tmp_path):
    points = [{"n": 3, "h": 12, "w": 9}, {"n": 1, "h": 3, "w": 4}, {"n": 2, "h": 8, "w": 7}]
    samples = [[varying.step(name, sizes) for name in COMPILED_STEPS] for sizes in points]
    flags = ["--rungs", "1", "--exact-shapes"]
    for name in COMPILED_STEPS:
        flags += ["--dim", f"{name}/n=1..3", "--dim", f"{name}/h=3..12", "--dim", f"{name}/w=3..9"]
    batch.require_none(failures_of_one_program(ingot, tmp_path, samples, *flags))
