"""Sizes that follow from data, from settings and from ranges, against ONNX Runtime."""

import re
from functools import partial

import onnx
import pytest

from models.harness import batch
from models.harness.case import write
from models.harness.commands import run
from models.ranges import networks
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
    flags += ["--dim", "n=1..3", "--dim", "h=3..12", "--dim", "w=3..9"]
    for name in COMPILED_STEPS:
        flags += ["--shape", f"{name}/x=n,4,h,w"]
    batch.require_none(failures_of_one_program(ingot, tmp_path, samples, *flags))


@pytest.mark.parametrize(
    ("network", "sizes"),
    [
        (partial(networks.encoder, 128, 3, 2), {"batch_size": "1..8", "sequence_length": "1..128"}),
        (networks.convolutional, {"batch": "1..2", "height": "32..128", "width": "32..128"}),
    ],
    ids=["encoder", "convolutional"],
)
def test_a_rung_has_the_templates_of_a_static_build(compiler, tmp_path, network, sizes):
    onnx.save(network(), tmp_path / "model.onnx")

    def listing(name):
        return next((tmp_path / f"{name}.ir").rglob("*kernels.txt")).read_text()

    def kernels(name, pick):
        flags = [word for dim, span in sizes.items() for word in ("--dim", f"{dim}={pick(span)}")]
        flags += ["--precision", "fp16", "--exact-shapes", "--dump-ir", tmp_path / f"{name}.ir"]
        flags += ["--rungs", "1"] if name == "rung" else []
        compiler.for_target("sm_90").emit(tmp_path / "model.onnx", tmp_path / name, *flags)
        text = listing(name)
        return re.findall(
            r"(?m)^\S.*?(a=\w+)? ?(?:reads=\d+ work=\d+ (?:lanes=\d+ )?)?by (\w+)", text
        )

    fixed, rung = kernels("fixed", lambda span: span.split("..")[1]), kernels("rung", str)
    tiled = [[k for k in each if k[1] not in ("pointwise", "rows")] for each in (fixed, rung)]
    assert tiled[0] and tiled[0] == tiled[1]
    joined = len(re.findall("(?m)^convolution_windows", listing("fixed")))  # Two in a rung.
    assert len(rung) <= len(fixed) + joined + 4
