"""Random graphs with nested control flow and state, against ONNX Runtime."""

import re

import numpy as np
import pytest

from models.harness import batch
from models.harness.case import write
from models.harness.ingot import CommandFailed
from tests.support.random_flow import RUNS, random_stream


def pytest_generate_tests(metafunc):
    first, count = map(metafunc.config.getoption, ("random_seed", "random_graphs"))
    seeds, per_program = range(first, first + count), 20 if count < 200 else 50
    batches = [seeds[at : at + per_program] for at in range(0, count, per_program)]
    metafunc.parametrize("seeds", batches, ids=lambda batch: f"{batch[0]}-{batch[-1]}")


def run_together(ingot, streams, folder):
    prefixes = [f"{each.runs[0].name}/" if len(streams) > 1 else "" for each in streams]
    named = list(zip(prefixes, streams, strict=True))
    pairs = [f"--state={p}{old}={p}{new}" for p, each in named for old, new in each.states.items()]
    write([each.runs[0] for each in streams], folder)
    ingot.compile(folder / "model.onnx", folder / "program", "--capacity", "64", *pairs)
    failures = {}
    for run in range(RUNS):
        feeds = {p + name: x for p, each in named for name, x in each.feeds[run].items()}
        np.savez(folder / "in.npz", **feeds)
        flags = ["--save-state", folder / "state.npz"] if pairs else []
        flags += ["--load-state", folder / "state.npz"] if pairs and run else []
        ingot.run(
            folder / "program", "--input", folder / "in.npz", "--output", folder / "out", *flags
        )
        found = batch.compare_outputs([each.runs[run] for each in streams], folder / "out")
        failures = {name: f"run {run}, {reason}" for name, reason in found.items()} | failures
    return failures


def check(ingot, streams, folder):
    """Halves a program that does not build or run, until it finds the cause."""
    try:
        return run_together(ingot, streams, folder)
    except CommandFailed as error:
        if len(streams) == 1:
            return {streams[0].runs[0].name: str(error)}
        half = len(streams) // 2
        found = check(ingot, streams[:half], folder / "a")
        found |= check(ingot, streams[half:], folder / "b")
        return found or {each.runs[0].name: f"only together, {error}" for each in streams}


def test_random_flow(request, ingot, case_pattern, tmp_path, seeds):
    streams = [random_stream(seed) for seed in seeds if re.search(case_pattern, f"flow_{seed}_")]
    if not streams:
        pytest.skip("no case matches --case")
    failures = check(ingot, streams, tmp_path)
    passed = len(streams) - len(failures)
    request.node.user_properties.append(("Random graphs with control flow that pass", passed))
    batch.require_none(failures)
