"""Variants, any size and state, in the library and the server."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from examples.python.ingot_model import Model
from models.harness.deployment import binary_request, json_request, serving
from tests.support.shapes import (
    ENCODER,
    ENCODER_FLAGS,
    STREAM,
    STREAM_FLAGS,
    assert_close,
    encoder_inputs,
    reference,
    saved,
    stream_runs,
)

# The worker that has compiled the server once has it in the build cache.
pytestmark = pytest.mark.xdist_group("server")


def build(ingot, folder, name, model, flags):
    ingot.compile(saved(model, folder / f"{name}.onnx"), folder / name, *flags, "--server", "--lib")
    return folder / name


@pytest.fixture(scope="module")
def encoder(ingot, tmp_path_factory):
    return build(ingot, tmp_path_factory.mktemp("encoder"), "encoder", ENCODER, ENCODER_FLAGS)


@pytest.fixture(scope="module")
def stream(ingot, tmp_path_factory):
    return build(ingot, tmp_path_factory.mktemp("stream"), "stream", STREAM, STREAM_FLAGS)


def library_of(program):
    return Model(program.with_name(f"lib{program.name}.so"))


def arrays_in(reply):
    assert reply.status == 200, reply.text
    outputs = reply.json()["outputs"]
    return {each["name"]: np.float32(each["data"]).reshape(each["shape"]) for each in outputs}


def test_the_library_takes_any_batch(encoder):
    with library_of(encoder) as model:
        assert (model.offer.variant_count, model.offer.any_size) == (4, b"batch")
        assert model.offer.any_size_axes[:3] == [0, 1, -1]
        for shape in [(8, 6), (3, 3), (21, 6), (4, 3)]:
            inputs = encoder_inputs(*shape)
            expected = reference(ENCODER, inputs)
            assert_close(dict(zip(expected, model.run(*inputs.values()), strict=True)), expected)
        with pytest.raises(RuntimeError, match="no variant takes 'ids' 4x5"):
            model.run(*encoder_inputs(4, 5).values())


def test_padding_meets_no_index_that_an_earlier_run_left(encoder):
    bad = encoder_inputs(4, 3)
    bad["ids"][3] = 50
    with library_of(encoder) as model:
        with pytest.raises(RuntimeError, match="out of range"):
            model.run(*bad.values())
        model.run(*encoder_inputs(3, 3).values())


def test_each_context_has_its_own_state(stream):
    inputs, outputs = stream_runs([3, 1, 3])
    with library_of(stream) as first, library_of(stream) as second:
        assert [tensor.name for tensor in first.inputs + first.outputs] == [b"x", b"y"]
        for _ in range(2):
            for given, expected in zip(inputs, outputs, strict=True):
                for model in (first, second):
                    assert_close({"y": model.run(given["x"])[0]}, {"y": expected["y"]})
            np.testing.assert_array_equal(first.state(0), outputs[-1]["cache_next"])
            first.reset()
            second.reset()
        first.set_state(1, np.array([16]))
        with pytest.raises(RuntimeError, match="out of range"):
            first.run(inputs[1]["x"])


def test_the_server_describes_and_refuses_shapes(encoder):
    with serving(encoder) as server:
        metadata = server.get("/v2/models/encoder").json()
        assert [each["shape"] for each in metadata["inputs"]] == [[-1, -1], [2, -1, 16], [1]]
        assert metadata["outputs"][0]["shape"] == [-1, 16]
        inputs = encoder_inputs(21, 6)
        assert_close(arrays_in(server.infer(json_request(inputs))), reference(ENCODER, inputs))
        reply = server.infer(json_request(encoder_inputs(2, 5)))
        assert reply.status == 400 and "sequence=6" in reply.json()["error"]
        for shape in ([-1, 3], [1.5, 3], [2**63, 3], [2**20, 3]):
            request = json_request(encoder_inputs(1, 3))
            request["inputs"][0]["shape"] = shape
            assert server.infer(request).status == 400


@pytest.mark.parametrize("flags", [[], ["--no-batching"]])
def test_waiting_requests_share_a_run_but_not_their_faults(encoder, flags):
    small = [encoder_inputs(1 + seed % 2, 3 if seed % 3 else 6, seed) for seed in range(24)]
    for inputs in small[::7]:
        inputs["ids"][0, 0] = 50
    for inputs in small[::5]:
        inputs["gain"] += 1
    # A long request keeps the model busy while the others arrive.
    long = binary_request(encoder_inputs(20000, 6))
    options = ["--max-body", "10000000", *flags]
    with serving(encoder, *options) as server, ThreadPoolExecutor(32) as pool:
        sent = spared = 0
        while spared == 0 and sent < (50 if flags else 2000):
            busy = [pool.submit(server.infer, *long) for _ in range(3)]
            replies = pool.map(server.infer, map(json_request, small))
            for inputs, reply in zip(small, replies, strict=True):
                if inputs["ids"].max() == 50:
                    assert reply.status == 400
                else:
                    assert_close(arrays_in(reply), reference(ENCODER, inputs))
            assert all(each.result().status == 200 for each in busy)
            sent += len(small) + len(busy)
            spared = sent - server.metric("ingot_batches_total")
        assert (spared == 0) == bool(flags)


def step(server, inputs, **parameters):
    return server.infer(json_request(inputs) | {"parameters": parameters})


def test_sequences_keep_their_own_state(stream):
    clients = {id: stream_runs([1, 3, 1], seed) for seed, id in enumerate([0, 7, "seven"])}
    with serving(stream, "--max-sequences", "3") as server:
        assert [each["name"] for each in server.get("/v2/models/stream").json()["inputs"]] == ["x"]
        first = clients[7][0][0]
        assert "not open" in step(server, first, sequence_id=7).json()["error"]
        for turn in [0, 1, 2, 0, 1]:
            for id, (inputs, outputs) in clients.items():
                reply = step(server, inputs[turn], sequence_id=id, sequence_start=turn == 0)
                assert_close(arrays_in(reply), {"y": outputs[turn]["y"]})
        assert step(server, first, sequence_id=8, sequence_start=True).status == 503
        assert step(server, first, sequence_id=7, sequence_end=True).status == 200
        assert step(server, first, sequence_id=7).status == 400
        assert step(server, first, sequence_id=8, sequence_start=True).status == 200
        full = step(server, first | {"length": np.array([16])}, sequence_id=8)
        assert "ends the sequence" in full.json()["error"]
        inputs, outputs = clients["seven"]
        assert_close(
            arrays_in(step(server, inputs[2], sequence_id="seven")), {"y": outputs[2]["y"]}
        )
