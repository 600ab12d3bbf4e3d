"""Times a server with Llama 3.2 1B's sizes, for one client and for as many as it has slots.

usage: python -m models.generation.throughput [--work DIR] [--layers N] [--slots N] [--profile]
           [--guidellm]

Each client streams /v1/completions, 512 tokens in and 128 out, and asks again as soon as it has its
answer. No two prompts start alike. With --guidellm, that load generator measures too, through
/v1/chat/completions. Other flags go to `ingot compile`.
"""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import itertools
import json
import re
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from models.generation.programs import as_json, compile_folder
from models.generation.seeded import Sizes, write_decoder
from models.harness.deployment import Server, read_reply, serving
from models.harness.gpu_lock import GpuLock

TOKENS_IN, TOKENS_OUT, REQUESTS_EACH = 512, 128, 8
GUIDELLM_REQUESTS_EACH = 24  # Its workers start unevenly, which would sway a run of 3 seconds.
MOST_ERROR = 0.05  # For the rounding of two sets of float16 kernels.


@dataclass
class Answer:
    asked: float
    first: float
    last: float


async def complete(port: int, body: bytes) -> Answer:
    """Reads whole blocks, since parsing every event would make Python the limit."""
    asked, first, text = time.perf_counter(), 0.0, bytearray()
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    head = "POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"
    head += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
    writer.write(head.encode() + body)
    while b"[DONE]" not in text[-64:] and (block := await reader.read(1 << 16)):
        text += block
        if not first and b"data:" in text:
            first = time.perf_counter()
    writer.close()
    counts = re.findall(rb'"completion_tokens": ?(\d+)', text)
    if not counts or int(counts[-1]) != TOKENS_OUT:
        raise RuntimeError(f"an answer is incomplete: {text[-300:].decode(errors='replace')}")
    return Answer(asked, first, time.perf_counter())


async def serve_clients(port: int, clients: int, bodies: list[bytes]) -> list[Answer]:
    answers = []

    async def client() -> None:
        while bodies:
            answers.append(await complete(port, bodies.pop()))

    await asyncio.gather(*(client() for _ in range(clients)))
    return answers


def summary_line(clients: int, kind: str, together: float, wait: float, alone: float) -> str:
    return (
        f"{clients:3} clients, {kind}: {together:6.0f} tokens/s together; each waits "
        f"{wait * 1e3:.1f} ms for its first, then gets {alone:.0f} a second"
    )


def measure(port: int, clients: int, each: int, seed: int, **sampling: float) -> str:
    prompts = np.random.default_rng(seed).integers(
        Sizes.vocabulary, size=(clients * each, TOKENS_IN)
    )
    request = {"model": "seeded", "max_tokens": TOKENS_OUT, "ignore_eos": True, "stream": True}
    request |= {"stream_options": {"include_usage": True}, **sampling}
    bodies = [json.dumps({**request, "prompt": prompt}).encode() for prompt in prompts.tolist()]
    start = time.perf_counter()
    answers = asyncio.run(serve_clients(port, clients, bodies))
    together = len(answers) * TOKENS_OUT / (time.perf_counter() - start)
    alone = statistics.median((TOKENS_OUT - 1) / (a.last - a.first) for a in answers)
    wait = statistics.median(a.first - a.asked for a in answers)
    return summary_line(clients, str(sampling), together, wait, alone)


def measure_with_guidellm(port: int, folder: Path, clients: int) -> str:
    report, count = folder / "guidellm.json", clients * GUIDELLM_REQUESTS_EACH
    settings = {
        "backend": f"openai_http,target=http://127.0.0.1:{port}",
        "profile": f"concurrent,streams={clients}",
        "constraint": f"max_requests,count={count}",
        "data": f"synthetic_text,prompt_tokens={TOKENS_IN},output_tokens={TOKENS_OUT}",
        "tokenizer": f"huggingface_auto,model={folder}",
        "output": f"json,path={report}",
    }
    flags = [f"--{name}=kind={value}" for name, value in settings.items()]
    subprocess.run(
        [sys.executable, "-m", "guidellm", "run", "--disable-console", *flags], check=True
    )
    metrics = json.loads(report.read_text())["benchmarks"][0]["metrics"]
    if metrics["request_totals"]["errored"] > 0:
        raise RuntimeError(f"some of guidellm's requests failed; see {report}")
    together = metrics["output_tokens_per_second"]["successful"]["mean"]
    wait, gap = (
        metrics[f"{name}_ms"]["successful"]["median"]
        for name in ("time_to_first_token", "inter_token_latency")
    )
    return summary_line(clients, "guidellm", together, wait / 1e3, 1e3 / gap)


def error_in_company(server: Server, clients: int) -> float:
    """The largest change in a log probability when its prompt runs beside others, not alone."""
    generator = np.random.default_rng(9)
    lengths = generator.integers(1, TOKENS_IN + 100, size=clients)
    prompts = [generator.integers(Sizes.vocabulary, size=length).tolist() for length in lengths]
    request = {"model": "seeded", "logit_bias": {"300": 100}, "logprobs": 0}

    def logprobs(prompt: list[int], count: int) -> list[float]:
        body = json.dumps({**request, "prompt": prompt, "max_tokens": count})
        with contextlib.closing(server.connect()) as connection:
            connection.request("POST", "/v1/completions", body)
            return list(read_reply(connection).json()["choices"][0]["logprobs"]["token_logprobs"])

    checked = prompts[::8]
    alone = [logprobs(prompt, 64) for prompt in checked]
    with ThreadPoolExecutor(clients) as pool:
        # The checked ones come last, when the others have taken over their caches.
        others = [prompt[::-1] for prompt in prompts]
        together = list(pool.map(logprobs, others + checked, itertools.repeat(64)))[clients:]
    return float(np.abs(np.array(together) - alone).max())


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
    parser.add_argument("--work", type=Path, default=Path("build/generation"))
    parser.add_argument("--layers", type=int, default=Sizes.layers)
    parser.add_argument("--slots", type=int, default=64)
    parser.add_argument("--profile", action="store_true")
    parser.add_argument("--guidellm", action="store_true")
    arguments, flags = parser.parse_known_args()
    slots = arguments.slots
    folder = arguments.work.resolve() / f"served-{arguments.layers}"
    write_decoder(folder, Sizes(layers=arguments.layers), tokenizer=True)
    summary = compile_folder(folder, ["--server", "--slots", str(slots), *flags])
    print(f"arena {summary['arena_bytes'] / 1e6:.0f} MB, compiled in {summary['seconds']:.0f} s")

    program = folder / "program"
    with GpuLock().hold(exclusive=True):
        bench = ["--clients", str(slots), "--generate", str(TOKENS_OUT)]
        print("without HTTP:", as_json(program, "--bench", *bench), flush=True)
        with serving(program, "--model-name", "seeded") as server:
            measure(server.port, slots, 1, 0, temperature=0)
            for seed, clients in enumerate(sorted({1, min(8, slots), slots}), 1):
                print(measure(server.port, clients, REQUESTS_EACH, seed, temperature=0), flush=True)
            print(measure(server.port, slots, REQUESTS_EACH, 4, temperature=0.8, top_p=0.9))
            error = error_in_company(server, slots)
            for clients in sorted({1, slots}) if arguments.guidellm else ():
                print(measure_with_guidellm(server.port, folder, clients), flush=True)
        if arguments.profile:
            subprocess.run([program, "--profile", *bench], check=True)
    print(f"log probabilities in company differ by up to {error:.4f}; the limit is {MOST_ERROR}")
    sys.exit(0 if error <= MOST_ERROR else 1)


if __name__ == "__main__":
    main()
