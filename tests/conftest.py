"""Options and fixtures of the Python tests. docs/testing.md describes them."""

import os
import re
import shutil
from pathlib import Path

import pytest

from models.harness import batch
from models.harness.ingot import ROOT, CommandFailed, Ingot, has_gpu
from tests.support.emulated import Emulated


def pytest_addoption(parser):
    add = parser.getgroup("ingot").addoption
    add("--target", default="cpu", help="what tests/e2e compiles for: cpu, a GPU or emulator")
    add("--case", default="", help="a regular expression: of merged cases, run only these")
    add("--random-graphs", type=int, default=40, help="how many random graphs to check")
    add("--random-seed", type=int, default=0, help="the first random graph's seed")
    add("--bisect-seconds", type=float, default=300, help="time to find what stops a program")
    add("--run-seconds", type=float, default=60, help="time for one run of a program")


def pytest_configure(config):
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Progress(config))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """With --target sm_75, a test that fails only for a precision which that lacks is skipped."""
    try:
        return (yield)
    except (CommandFailed, pytest.fail.Exception) as error:
        lacks = r"multiplies in bfloat16, which sm_75 lacks|sm_75 has no (bf16|tf32|fp8);"
        reasons = str(error).splitlines()
        if (
            item.config.getoption("target") == "sm_75"
            and reasons
            and all(re.search(lacks, r) for r in reasons)
        ):
            pytest.skip("needs a precision that sm_75 lacks")
        raise


class Progress:
    """Prints failures as they happen, in case the run is cut short, and sums the cases."""

    def __init__(self, config):
        self.config = config
        self.passed_cases = {}

    def pytest_runtest_logreport(self, report):
        if report.when == "call":
            for key, value in report.user_properties:
                self.passed_cases[key] = self.passed_cases.get(key, 0) + value
        terminal = self.config.pluginmanager.get_plugin("terminalreporter")
        if report.failed and terminal:
            terminal.write_line(f"\nFAILED {report.head_line} ({report.duration:.0f} s)")
            for line in report.longreprtext.splitlines()[-25:]:
                terminal.write_line(f"  {line}")
            terminal.flush()

    def pytest_terminal_summary(self, terminalreporter):
        for key, count in self.passed_cases.items():
            terminalreporter.write_line(f"{key}: {count}")


@pytest.fixture(scope="session")
def compiler(pytestconfig):
    """The compiler, set to the CPU target."""
    given = os.environ.get("INGOT", ROOT / "build/bin/ingot")
    if not (path := shutil.which(given)):
        pytest.fail(f"no compiler at {given}: run ./dev build, or set INGOT", pytrace=False)
    return Ingot(
        Path(path).resolve(),
        run_seconds=pytestconfig.getoption("run_seconds"),
        bisect_seconds=pytestconfig.getoption("bisect_seconds"),
    )


@pytest.fixture(scope="session")
def gpu():
    if not has_gpu():
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(scope="session")
def emulated(compiler, tmp_path_factory):
    """The compiler, set to build its CUDA code for the host emulator, with guarded buffers."""
    guarded = compiler.for_target("sm_90").with_env(INGOT_GUARD=os.getenv("INGOT_GUARD", "end"))
    return Emulated(**vars(guarded), objects=tmp_path_factory.mktemp("objects"))


@pytest.fixture(scope="session")
def ingot(request, compiler, emulated):
    """The compiler, set to --target."""
    target = request.config.getoption("target")
    if target == "emulator":
        return emulated.with_flags("--portable-kernels")
    if target != "cpu":
        request.getfixturevalue("gpu")
    return compiler.for_target(target)


@pytest.fixture(scope="session")
def case_pattern(pytestconfig):
    return pytestconfig.getoption("case")


@pytest.fixture
def check_cases(request, case_pattern, tmp_path):
    """Runs cases as one program, and fails with a line for each case that is wrong."""

    def check(ingot, cases, kind, folder=tmp_path):
        cases = [case for case in cases if re.search(case_pattern, case.name)]
        if not cases:
            pytest.skip("no case matches --case")
        failures = batch.check(ingot, cases, folder)
        request.node.user_properties.append((f"{kind} that pass", len(cases) - len(failures)))
        batch.require_none(failures)

    return check
