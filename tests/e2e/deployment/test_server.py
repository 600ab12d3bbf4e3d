"""`--server`, on loopback."""

import contextlib
import json
import select
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from models.harness.commands import run
from models.harness.deployment import (
    JSON_LENGTH,
    Lookup,
    binary_request,
    described,
    inputs_for,
    json_request,
    packed,
    read_reply,
    serving,
)
from tests.support.load import load

# One worker runs them all, so that the server is compiled once.
pytestmark = pytest.mark.xdist_group("server")
INPUTS = inputs_for(5)
EXPECTED = Lookup().outputs(INPUTS)


@pytest.fixture(scope="module")
def program(ingot, tmp_path_factory):
    return Lookup().compile(ingot, tmp_path_factory.mktemp("server") / "lookup", "--server")


@pytest.fixture(scope="module")
def server(program):
    with serving(program) as running:
        yield running


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextlib.contextmanager
def half_sent(server):
    """A request that holds a place in the queue. Yields what finishes it."""
    body, headers = binary_request(INPUTS)
    with contextlib.closing(server.connect()) as connection:
        length = {"Content-Length": str(len(body))}
        connection.request("POST", server.infer_path, body[:100], headers | length)
        eventually(lambda: server.metric("ingot_queued_requests") == 1)

        def finish():
            connection.send(body[100:])
            return read_reply(connection)

        yield finish


@pytest.mark.parametrize("binary_in", [False, True])
@pytest.mark.parametrize("binary_out", [False, True])
def test_tritonclient(server, binary_in, binary_out):
    triton = pytest.importorskip("tritonclient.http")
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        assert client.is_server_live() and client.is_server_ready()
        assert client.is_model_ready("lookup", "1") and not client.is_model_ready("other")
        assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
        metadata = client.get_model_metadata("lookup")
        assert metadata["inputs"] == [described(*each) for each in INPUTS.items()]
        inputs = [
            triton.InferInput(t["name"], t["shape"], t["datatype"]) for t in metadata["inputs"]
        ]
        for tensor in inputs:
            tensor.set_data_from_numpy(INPUTS[tensor.name()], binary_in)
        wanted = [triton.InferRequestedOutput(name, binary_out) for name in reversed(EXPECTED)]
        for outputs in (wanted, None):
            result = client.infer("lookup", inputs[::-1], outputs=outputs, request_id='"7"')
            assert result.get_response()["id"] == '"7"'
            for name, expected in EXPECTED.items():
                np.testing.assert_array_equal(result.as_numpy(name), expected, strict=True)
        with pytest.raises(triton.InferenceServerException, match="'x' is missing"):
            client.infer("lookup", inputs[1:])


def test_nested_json_as_curl_sends_it(server):
    request = json_request(INPUTS | {"size": np.array([4096])}) | {"outputs": [{"name": "next"}]}
    reply = server.infer(request, {"Content-Type": "application/x-www-form-urlencoded"})
    assert [output["data"] for output in reply.json()["outputs"]] == [[2**60 + 6]]


def test_values_that_json_lacks_are_spelled_out(server):
    reply = server.infer(json_request(INPUTS | {"x": np.full((64, 64), 3e38, np.float32)}))
    assert not np.isfinite(reply.json()["outputs"][0]["data"]).all()


@pytest.mark.parametrize(
    ("tensor", "change", "message"),
    [
        (0, {"shape": [1, 4096]}, "must be FP32 [64,64], not FP32 [1,4096]"),
        (0, {"datatype": "FP64"}, "must be FP32"),
        (0, {"data": [1.0]}, "needs 4096 values, not 1"),
        (0, {"data": [1e300] * 4096}, "does not fit in FP32"),
        (0, {"name": "z"}, "no input 'z'; it has 'x'"),
        (0, {"parameters": {"shared_memory_region": "a"}}, "not supported"),
        (1, {"data": [64] * 64}, "'lookup' met an index that is out of range"),
        (1, {"name": "x"}, "given twice"),
        (2, {"data": [1.5]}, "does not fit in INT64"),
        (2, {"data": [2**63]}, "does not fit in INT64"),
        (2, {"data": ["1"]}, "JSON string"),
        (2, {"data": 1}, "'data' must be a JSON array"),
        (2, {"name": "size"}, "frozen"),
    ],
)
def test_a_wrong_tensor_is_explained(server, tensor, change, message):
    request = json_request(INPUTS)
    request["inputs"][tensor] |= change
    reply = server.infer(request)
    assert reply.status == 400
    assert message in reply.json()["error"]
    assert server.infer(*binary_request(INPUTS)).binary == packed(EXPECTED)


def test_a_wrong_body_is_explained(server):
    body, headers = binary_request(INPUTS)
    for data, given, status, message in [
        (b"", {}, 400, "not valid JSON"),
        (b'{"id": "\xff"}', {}, 400, "not valid JSON"),
        (b"[" * 100_000, {}, 400, "nested"),
        (b"[]", {}, 400, "no 'inputs'"),
        (body[:-1], headers, 400, "7 left"),
        (body + b"x", headers, 400, "1 bytes too many"),
        (body, {JSON_LENGTH: "-1"}, 400, "not a number"),
        (body, {JSON_LENGTH: "9999999"}, 400, "but the body has"),
        (body, {"Content-Encoding": "gzip"}, 415, "uncompressed"),
    ]:
        reply = server.infer(data, given)
        assert (reply.status, message in reply.json()["error"]) == (status, True), reply
    assert "'lookup'" in server.get("/v2/models/other").json()["error"]
    assert server.get("/v2/models/lookup/versions/2").status == 404
    assert server.get("/elsewhere").json() == {"error": "Not Found"}


def test_each_of_many_clients_gets_its_own_answer(program):
    with serving(program) as server:
        load(server, clients=64, requests=2000)
        assert server.metric("ingot_requests_total", ',code="200"') == 1880
        assert server.metric("ingot_requests_total", ',code="400"') == 120
        assert server.metric("ingot_request_seconds_bucket", ',le="10"') == 1880
        assert server.metric("ingot_run_seconds_total") > 0


def test_the_queue_and_the_body_are_bounded(program):
    limits = ["--max-queue", "1", "--max-body", "20000", "--model-name", "renamed"]
    with serving(program, *limits) as server:
        assert server.get("/v2/models/renamed/ready").status == 200
        for body in (b" " * 20001, b" " * 20_000_000, iter([b" " * 5000] * 5)):
            reply = server.infer(body)
            assert (reply.status, "20000 bytes" in reply.json()["error"]) == (413, True)
        with half_sent(server) as finish:
            assert server.infer(*binary_request(INPUTS)).status == 503
            assert server.get("/v2/health/live").status == 200
            assert finish().binary == packed(EXPECTED)
        assert server.infer(*binary_request(INPUTS)).status == 200


def test_sigterm_lets_an_accepted_request_finish(program):
    with serving(program) as server, half_sent(server) as finish:
        server.process.send_signal(signal.SIGTERM)
        time.sleep(0.3)
        assert server.process.poll() is None
        assert finish().binary == packed(EXPECTED)
        assert server.process.wait(10) == 0


def trickle(server, start, seconds):
    """Sends `start`, and then a byte at a time. Gives the answer's status and JSON."""
    with socket.create_connection(("127.0.0.1", server.port), timeout=10) as connection:
        connection.sendall(start.encode())
        deadline = time.monotonic() + seconds
        while not select.select([connection], [], [], 0.2)[0]:
            assert time.monotonic() < deadline
            connection.send(b"a")
        head, body = connection.makefile("rb").read().split(b"\r\n\r\n")
        return int(head.split()[1]), json.loads(body)


def test_a_trickling_client_holds_neither_a_thread_nor_the_stop(program):
    with serving(program) as kept, serving(program) as stopped, ThreadPoolExecutor(4) as pool:
        line = f"POST {kept.infer_path} HTTP/1.1\r\n"
        starts = [line + "Slow: ", line + "Content-Length: 9999\r\n\r\n"]
        answers = [pool.submit(trickle, kept, start, 20) for start in starts]
        answers += [pool.submit(trickle, stopped, start, 9) for start in starts]
        eventually(lambda: stopped.metric("ingot_queued_requests") == 1)
        time.sleep(0.3)
        stopped.process.send_signal(signal.SIGTERM)
        assert stopped.process.wait(12) == 0
        for status, body in (answer.result() for answer in answers):
            assert (status, "too slowly" in body["error"]) == (408, True)
        assert kept.metric("ingot_queued_requests") == 0


def test_health_routes_have_the_bodies_that_kserves_client_reads(server):
    assert server.get("/v2/health/live").json() == {"live": True}
    assert server.get("/v2/health/ready").json() == {"ready": True}
    assert server.get("/v2/models/lookup/ready").json() == {"name": "lookup", "ready": True}


@pytest.mark.parametrize(
    ("start", "status"),
    [
        ("nonsense\r\n\r\n", 400),
        (f"GET /{'a' * 9000} HTTP/1.1\r\n\r\n", 414),
        ("GET /v2 HTTP/1.1\r\nRange: bytes=9999-\r\n\r\n", 416),
        ("PUT /v2 HTTP/1.1\r\nContent-Length: 0\r\n\r\n", 404),
    ],
    ids=lambda value: str(value)[:3],
)
def test_every_error_has_a_message(server, start, status):
    answer = trickle(server, start, 10)
    assert (answer[0], bool(answer[1]["error"])) == (status, True)


def test_a_busy_client_does_not_hold_up_the_stop(program):
    with serving(program) as server, contextlib.closing(server.connect()) as connection:
        with pytest.raises(ConnectionError):
            for number in range(3000):
                connection.request("GET", "/v2/health/live")
                assert read_reply(connection).status == 200
                if number == 10:
                    server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(10) == 0


def test_a_server_that_cannot_start_says_why(program, server):
    assert "taken" in run(program, "--serve", str(server.port), status=3).stderr
    assert "HOST:PORT" in run(program, "--serve", "70000", status=2).stderr
    assert "--bench" in run(program, "--serve", "0", "--bench", status=2).stderr
    assert json.loads(run(program, "--info", "--json").stdout)["inputs"]


def test_a_tree_holds_the_servers_libraries(ingot, tmp_path):
    ingot.emit(Lookup().save(tmp_path), tmp_path / "tree", "--data", tmp_path, "--server")
    for header in ("httplib.h", "nlohmann/json.hpp"):
        assert "MIT" in (tmp_path / "tree/third_party" / header).read_text()
    assert "server_http.o" in run("make", "-n", "-C", tmp_path / "tree").stdout
