"""One file in both runtimes: how far their results are apart, and how long each takes."""

from __future__ import annotations

import json
import statistics
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from models.harness.compare import Array
from models.harness.ingot import Ingot, Word
from models.scoreboard.accuracy import relative_error

PROMPT, GENERATED = list(range(1000, 1064)), 32
SAMPLING_SECONDS = 0.4

Times = dict[str, float]  # Milliseconds, by what was timed.


def open_session(model: Path, threads: int, *, exact: bool = False) -> Any:
    """With all of ONNX Runtime's optimisations. Without VNNI, its sums of bytes saturate unless
    they are `exact`, which is slower."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", str(int(exact)))
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


@dataclass(frozen=True)
class Trial:
    """A model that runs once on the inputs in `sample`."""

    ingot: Ingot
    folder: Path
    sample: Path

    def compile(self) -> None:
        self.ingot.compile(self.folder / "model.onnx", self.folder / "program")

    def arguments(self) -> list[Word]:
        return ["--input", self.sample]

    def run(self, threads: int, *options: Word) -> Any:
        ingot = self.ingot.with_env(INGOT_THREADS=str(threads))
        return json.loads(ingot.run(self.folder / "program", "--json", *self.arguments(), *options))

    def expected(self, session: Any) -> dict[str, Array]:
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, session.run(None, dict(np.load(self.sample))), strict=True))

    def error(self, session: Any, threads: int) -> float:
        self.run(threads, "--output", self.folder / "outputs.npz")
        actual = np.load(self.folder / "outputs.npz")
        return max(
            relative_error(actual[name].ravel(), value.ravel())
            for name, value in self.expected(session).items()
        )

    def time_ingot(self, threads: int) -> Times:
        return {"": self.run(threads, "--bench")["end_to_end_us"] / 1e3}

    def time_rival(self, session: Any) -> Times:
        feeds, times = dict(np.load(self.sample)), list[float]()
        while sum(times) < SAMPLING_SECONDS or len(times) < 5:
            start = time.perf_counter()
            session.run(None, feeds)
            times.append(time.perf_counter() - start)
        return {"": statistics.median(times) * 1e3}


class DecoderTrial(Trial):
    """A prompt, and then greedy tokens one at a time."""

    def compile(self) -> None:
        caches = ["--state", "past_key_values.*=present.*", "--max-length", "1024"]
        self.ingot.compile(self.folder / "model.onnx", self.folder / "program", *caches)

    def arguments(self) -> list[Word]:
        return ["--tokens", ",".join(map(str, PROMPT))]

    @staticmethod
    def step(session: Any, tokens: list[int], caches: list[Array] | None = None) -> list[Array]:
        """Gives the logits and the longer caches."""
        pasts = [given for given in session.get_inputs() if given.name.startswith("past")]
        caches = caches or [np.zeros((1, p.shape[1], 0, p.shape[3]), np.float32) for p in pasts]
        past = caches[0].shape[2]
        feeds = {
            "input_ids": np.array([tokens]),
            "attention_mask": np.ones((1, past + len(tokens)), np.int64),
            "position_ids": np.arange(past, past + len(tokens))[None],
        }
        feeds |= {given.name: cache for given, cache in zip(pasts, caches, strict=True)}
        return list(session.run(None, feeds))

    def expected(self, session: Any) -> dict[str, Array]:
        return {"logits": self.step(session, PROMPT)[0][0, -1]}

    def time_ingot(self, threads: int) -> Times:
        # The program makes the first token with the prompt.
        times = self.run(threads, "--bench", "--generate", str(GENERATED))["token_us"]
        return {"prompt": times[0] / 1e3, "token": statistics.median(times[1:]) / 1e3}

    def time_rival(self, session: Any) -> Times:
        tokens, times = PROMPT, []
        caches: list[Array] = []
        for _ in range(GENERATED):
            start = time.perf_counter()
            logits, *caches = self.step(session, tokens, caches)
            tokens = [int(logits[0, -1].argmax())]
            times.append(time.perf_counter() - start)
        return {"prompt": times[0] * 1e3, "token": statistics.median(times[1:]) * 1e3}
