"""The library and the server, on a GPU. `pytest -s` shows what the server adds to a request."""

import contextlib
import json
import shutil
import signal
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from examples.python.ingot_model import Model
from models.harness.commands import run
from models.harness.deployment import (
    Lookup,
    binary_request,
    inputs_for,
    packed,
    read_reply,
    serving,
)
from models.harness.ingot import ROOT
from tests.support.load import load

pytestmark = [pytest.mark.gpu, pytest.mark.xdist_group("deployment")]


@pytest.fixture(scope="module")
def folder(gpu_ingot, tmp_path_factory):
    folder = tmp_path_factory.mktemp("deployment")
    ingot = gpu_ingot.with_flags("--lib", "--precision", "fp16")
    with ThreadPoolExecutor() as pool:
        first = pool.submit(Lookup(0).compile, ingot, folder / "first", "--server")
        Lookup(1).compile(ingot, folder / "second/second")
        first.result()
    return folder


@pytest.mark.parametrize("kind", ["a", "so"])
def test_device_pointers_streams_threads_and_two_models(folder, tmp_path, kind):
    command = [shutil.which("nvcc"), "-std=c++20", ROOT / "tests/gpu/library_client.cu"]
    for place, name in [(folder, "first"), (folder / "second", "second")]:
        command += [f"-I{place}", f"-Xlinker={place}/lib{name}.{kind},-rpath,{place}"]
    run(*command, "-o", tmp_path / "client")
    inputs = inputs_for(3)
    answers = {str(version): Lookup(version).outputs(inputs)["y"] for version in (0, 1)}
    subprocess.run(tmp_path / "client", input=packed(inputs | answers), check=True, timeout=60)


def test_host_pointers_and_errors(folder):
    inputs = inputs_for(4)
    with pytest.raises(RuntimeError, match="GPU"):
        Model(folder / "libfirst.so", device=99)
    with Model(folder / "libfirst.so") as model:
        with pytest.raises(RuntimeError, match="out of range"):
            model.run(inputs["x"], inputs["ids"] + 64, inputs["tag"])
        expected = Lookup().outputs(inputs).values()
        for actual, wanted in zip(model.run(*inputs.values()), expected, strict=True):
            np.testing.assert_array_equal(actual, wanted, strict=True)


def test_the_server(folder):
    alone = json.loads(run(folder / "first", "--bench", "--json").stdout)["end_to_end_us"]
    with serving(folder / "first") as server:
        load(server, clients=64, requests=5000)
        request, times = binary_request(inputs_for(1)), []
        with contextlib.closing(server.connect()) as connection:
            for _ in range(1000):
                start = time.perf_counter()
                connection.request("POST", server.infer_path, *request)
                assert read_reply(connection).status == 200
                times.append(1e6 * (time.perf_counter() - start))
        print(f"\n{statistics.median(times):.0f} us from Python's client; {alone:.0f} us unserved")
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(10) == 0
