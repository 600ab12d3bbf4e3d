"""Random graphs against ONNX Runtime: in fp32, in fp16, and in fp32 with --precision fp16."""

import pytest

from tests.support.random_graphs import KINDS, Generator, kind_of, random_case
from tests.support.random_networks import Networks


def pytest_generate_tests(metafunc):
    first, count = map(metafunc.config.getoption, ("random_seed", "random_graphs"))
    per_program = 10 if count < 1000 else 50
    batches = []
    for kind in KINDS:
        seeds = [seed for seed in range(first, first + count) if kind_of(seed) == kind]
        batches += [seeds[at : at + per_program] for at in range(0, len(seeds), per_program)]
    metafunc.parametrize("seeds", sorted(batches), ids=lambda batch: f"{batch[0]}-{batch[-1]}")


@pytest.mark.parametrize("generator", [Generator, Networks], ids=["graphs", "networks"])
def test_random_graphs(ingot, check_cases, seeds, generator):
    if kind_of(seeds[0]) == "as_fp16":
        ingot = ingot.with_flags("--precision", "fp16")
    check_cases(ingot, [random_case(seed, generator) for seed in seeds], "Random graphs")
