"""Times /v1/embeddings on texts of 8 to 512 tokens, against as many of 512.

usage: python -m models.text.mixed_lengths [--target T] [--layers N] [--texts LOAD,...] [flags]

A LOAD is N, for one request of N texts, or NxC, for C clients that each send eight such requests.
The encoder has MiniLM's sizes and seeded weights. Other flags go to `ingot compile`. The exit
status is that of the first load.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import statistics
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray

from models.harness.deployment import Server, read_reply, serving
from models.harness.gpu_lock import GpuLock
from models.harness.ingot import ROOT, Ingot
from models.ranges.networks import POSITIONS, VOCABULARY, encoder

SHORTEST, MOST_SHARE, REQUESTS_EACH = 8, 0.65, 8
TOKENIZER = {
    "pre_tokenizer": {"type": "WhitespaceSplit"},
    "model": {
        "type": "WordPiece",
        "unk_token": "w0",
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
        "vocab": {f"w{number}": number for number in range(VOCABULARY)},
    },
}
WORDS = np.array([f"w{number}" for number in range(VOCABULARY)], object)


def timed(server: Server, lengths: NDArray[np.int64]) -> tuple[float, float]:
    """The seconds of some requests, and those of them that the model ran.

    The axes of `lengths` are clients, their requests and those requests' texts.
    """
    rng = np.random.default_rng(lengths.sum())

    def body(request: NDArray[np.int64]) -> bytes:
        texts = [" ".join(rng.choice(WORDS, length)) for length in request]
        return json.dumps({"input": texts, "encoding_format": "base64"}).encode()

    def client(bodies: list[bytes]) -> tuple[float, float, int]:
        with contextlib.closing(server.connect()) as connection:
            connection.connect()
            start, replies = time.perf_counter(), []
            for one in bodies:
                connection.request("POST", "/v1/embeddings", one)
                replies.append(read_reply(connection))
            end = time.perf_counter()
        finished.wait()  # So that parsing slows no other client.
        return start, end, sum(reply.json()["usage"]["prompt_tokens"] for reply in replies)

    work = [[body(request) for request in requests] for requests in lengths]
    ran, finished = (
        server.metric("ingot_run_seconds_total"),
        threading.Barrier(len(work), None, 600),
    )
    with ThreadPoolExecutor(len(work)) as pool:
        starts, ends, tokens = zip(*pool.map(client, work), strict=True)
    if sum(tokens) != lengths.sum():
        raise RuntimeError(f"the server counted {sum(tokens)} tokens, not {lengths.sum()}")
    return max(ends) - min(starts), server.metric("ingot_run_seconds_total") - ran


def compare(server: Server, load: str, repeats: int) -> float:
    texts, _, clients = load.partition("x")
    shape = (int(clients), REQUESTS_EACH, int(texts)) if clients else (1, 1, int(texts))
    rng = np.random.default_rng(shape)
    longest, mixed = [], []
    for _ in range(repeats + 1):
        longest.append(timed(server, np.full(shape, POSITIONS)))
        mixed.append(timed(server, rng.integers(SHORTEST, POSITIONS + 1, shape)))
    shares, columns = [], []
    for column, name in enumerate(("through HTTP", "in the model")):
        full, part = (statistics.median(t[column] for t in runs[1:]) for runs in (longest, mixed))
        shares.append(part / full)
        columns.append(f"{name} {part * 1e3:.2f} of {full * 1e3:.2f} ms, {part / full:.0%}")
    print(f"{load:>5} texts: {'; '.join(columns)}", flush=True)
    return shares[0]


def write_folder(folder: Path, layers: int) -> Path:
    onnx.save(encoder(layers=layers), folder / "model.onnx")
    (folder / "tokenizer.json").write_text(json.dumps(TOKENIZER))
    return folder


def main() -> int:
    parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
    parser.add_argument("--target", default="auto")
    parser.add_argument("--layers", type=int, default=6)
    parser.add_argument("--texts", default="1024,256,64,32,32x8")
    parser.add_argument("--repeats", type=int, default=7)
    options, flags = parser.parse_known_args()
    ingot = Ingot(Path(os.environ.get("INGOT", ROOT / "build/bin/ingot")), options.target)
    with tempfile.TemporaryDirectory() as work:
        folder = write_folder(Path(work), options.layers)
        ingot.compile(folder, folder / "program", "--server", "--pooling", "mean", *flags)
        with GpuLock().hold(exclusive=True), serving(folder / "program") as server:
            shares = [compare(server, load, options.repeats) for load in options.texts.split(",")]
    return 0 if shares[0] <= MOST_SHARE else 1


if __name__ == "__main__":
    sys.exit(main())
