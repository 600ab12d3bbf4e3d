"""Measures what a program costs beyond its kernels.

python -m models.latency start PROGRAM [ARGUMENTS]    process start to result, beside an empty one
python -m models.latency serve PROGRAM SAMPLE         what the server adds to a binary request

`start` needs nvcc. `serve` needs a program built with --server, and a folder of input_N.npy.
"""

from __future__ import annotations

import argparse
import json
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from models.harness.deployment import binary_request, serving

EMPTY_PROGRAM = """
__global__ void nothing() {}
int main() {
  nothing<<<1, 1>>>();
  return cudaDeviceSynchronize();
}
"""


def seconds_of(command: Sequence[str | Path]) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


def report_start(command: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        source, empty = Path(folder, "empty.cu"), Path(folder, "empty")
        source.write_text(EMPTY_PROGRAM)
        subprocess.run(["nvcc", "-arch=native", source, "-o", empty], check=True)
        pairs = [(seconds_of(command), seconds_of([empty])) for _ in range(7)]
    ours, floor = (statistics.median(times) for times in zip(*pairs, strict=True))
    print(f"start to result {ours:.3f} s; an empty CUDA program {floor:.3f} s")


def round_trip_us(connection: socket.socket, request: bytes, room: memoryview) -> float:
    """Uses a bare socket, so that little of the time is the client's."""
    start = time.perf_counter()
    connection.sendall(request)
    received = connection.recv_into(room)
    head, separator, _ = bytes(room[: min(received, 4096)]).lower().partition(b"\r\n\r\n")
    if not head.startswith(b"http/1.1 200"):
        raise SystemExit(bytes(room[:received]).decode(errors="replace"))
    total = len(head + separator) + int(head.split(b"\ncontent-length:")[1].split()[0])
    while received < total:
        received += connection.recv_into(room[received:])
    return 1e6 * (time.perf_counter() - start)


def report_serving(program: Path, sample: Path) -> None:
    def ask(*options: str | Path) -> dict[str, object]:
        command = [program, "--json", *options]
        return dict(json.loads(subprocess.run(command, check=True, capture_output=True).stdout))

    alone = ask("--data", sample, "--bench")["end_to_end_us"]
    with serving(program) as server:
        names = [
            i["name"] for i in server.get(server.infer_path.rpartition("/")[0]).json()["inputs"]
        ]
        body, headers = binary_request(
            {n: np.load(sample / f"input_{i}.npy") for i, n in enumerate(names)}
        )
        headers |= {"Host": "127.0.0.1", "Content-Length": str(len(body))}
        lines = [f"POST {server.infer_path} HTTP/1.1", *(f"{k}: {v}" for k, v in headers.items())]
        request, room = (
            "\r\n".join([*lines, "", ""]).encode() + body,
            memoryview(bytearray(1 << 28)),
        )
        with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            times = [round_trip_us(connection, request, room) for _ in range(1000)]
    print(f"a request takes {statistics.median(times):.0f} us; a run with its copies {alone} us")


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("what", choices=["start", "serve"])
    parser.add_argument("program", type=Path)
    parser.add_argument("rest", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    program = arguments.program.resolve()
    if arguments.what == "start":
        report_start([str(program), *arguments.rest])
    elif len(arguments.rest) == 1:
        report_serving(program, Path(arguments.rest[0]))
    else:
        parser.error("serve needs a program and a sample")


if __name__ == "__main__":
    main()
