"""The build cache, seen through a compiler that logs what it is asked to compile."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from models.harness.commands import run
from models.harness.deployment import Lookup

pytestmark = pytest.mark.xdist_group("cache")
CXX = shutil.which("g++") or shutil.which("x86_64-conda-linux-gnu-g++")


class Builds:
    def __init__(self, compiler, folder):
        self.folder, self.log = folder, folder / "log"
        self.entries = folder / "cache/ingot/objects"
        spy = folder / "spy"
        spy.write_text(f'#!/bin/sh\necho "$@" >> "{self.log}"\nexec "{CXX}" "$@"\n')
        spy.chmod(0o755)
        cache = str(folder / "cache")
        self.ingot = compiler.with_env(CXX=str(spy), CXXFLAGS="-O0", XDG_CACHE_HOME=cache)
        self.cold = self.compile("cold")

    def compile(self, name, version=0, **env):
        """Checks the program's answer, and returns the objects that had to be compiled."""
        self.log.write_text("")
        folder = self.folder / name
        Lookup(version).compile(self.ingot.with_env(**env), folder / "program")
        run(folder / "program", "--data", folder, "--output", folder / "out.npz")
        np.testing.assert_array_equal(
            np.load(folder / "out.npz")["y"], np.load(folder / "output_0.npy")
        )
        return set(re.findall(r" -o objects/(\w+)\.o", self.log.read_text()))

    def program(self, name):
        return (self.folder / name / "program").read_bytes()


@pytest.fixture(scope="module")
def builds(compiler, tmp_path_factory):
    return Builds(compiler, tmp_path_factory.mktemp("cache"))


def test_an_unchanged_model_compiles_nothing_and_gives_the_same_bytes(builds):
    assert {"host", "model", "kernels_0"} <= builds.cold
    assert builds.compile("another folder") == set()
    assert builds.program("cold") == builds.program("another folder")


def test_new_weights_compile_no_kernel(builds):
    assert builds.compile("retrained", version=1) == {"model"}


def test_other_flags_compile_again(builds):
    assert "kernels_0" in builds.compile("older", INGOT_MARCH="x86-64-v2")


def test_a_damaged_entry_is_replaced(builds):
    for entry in builds.entries.glob("*-model.o"):
        entry.write_bytes(entry.read_bytes().replace(b"lookup", b"lookUP"))
    assert builds.compile("mended") == {"model"}
    assert builds.compile("mended again") == set()


def test_parallel_jobs_agree(builds):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda job: builds.compile(f"job {job}", version=2), range(4)))
    assert len({builds.program(f"job {job}") for job in range(4)}) == 1


def test_the_least_recently_used_go_first(builds):
    filler = builds.entries / "0-filler.o"
    filler.write_bytes(bytes(5_000_000))
    builds.compile("bounded", version=3, INGOT_CACHE_MB="5")
    assert sum(entry.stat().st_size for entry in builds.entries.iterdir()) <= 5_000_000
    assert not filler.exists()
    assert builds.compile("kept", version=3) == set()
