"""Compares a program's token ids and decoded text with those of Hugging Face's `tokenizers`.

usage: python -m models.text.compare [MODEL or tokenizer.json]... [--strings N]
"""

from __future__ import annotations

import argparse
import json
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from models.harness.commands import save_model
from models.harness.ingot import ROOT, Ingot
from models.text.strings import random_strings
from models.tokenizer import tokenizer_from

PUBLISHED = (
    "openai-community/gpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "google-bert/bert-base-uncased",
    "google-t5/t5-small",
    "FacebookAI/xlm-roberta-base",
    "openai/whisper-tiny",
)
ANY_MODEL = "any (float[1] x) => (float[1] y) { y = Neg(x) }"
STRINGS_PER_RUN = 2000


def results(program: Path, flag: str, values: Sequence[str]) -> Iterator[dict[str, Any]]:
    for start in range(0, len(values), STRINGS_PER_RUN):
        arguments = [f"{flag}={value}" for value in values[start : start + STRINGS_PER_RUN]]
        run = subprocess.run([program, "--json", *arguments], stdout=subprocess.PIPE, check=True)
        printed = json.loads(run.stdout)
        yield from printed.get("results", [printed])


def differences(
    program: Path, description: dict[str, Any], count: int, seed: int = 0, **kind: bool
) -> list[str]:
    """For `count` strings, and a tenth as many rows of random ids."""
    oracle = tokenizer_from({**description, "truncation": None, "padding": None})
    added = [token["content"] for token in description["added_tokens"]]
    strings = random_strings(count, seed, added, **kind)
    found = []
    for string, ours in zip(strings, results(program, "--tokenize", strings), strict=True):
        ids = list(oracle.encode(string).ids)
        if ours["tokens"] != ids:
            found.append(f"{string!a} gives {ours['tokens']}, not {ids}")
        elif ours["text"] != (text := oracle.decode(ids, skip_special_tokens=True)):
            found.append(f"{ids} decode to {ours['text']!a}, not {text!a}")
    rng, size = random.Random(seed), oracle.get_vocab_size()
    rows = [rng.choices(range(rng.choice((min(400, size), size))), k=8) for _ in range(count // 10)]
    listed = [",".join(map(str, ids)) for ids in rows]
    for ids, ours in zip(rows, results(program, "--detokenize", listed), strict=True):
        if ours["text"] != (text := oracle.decode(ids, skip_special_tokens=True)):
            found.append(f"{ids} decode to {ours['text']!a}, not {text!a}")
    return found


def tokenizer_file(source: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(source if Path(source).is_file() else hf_hub_download(source, "tokenizer.json"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="*", default=PUBLISHED)
    parser.add_argument("--strings", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--any-character", action="store_true", help="recent and unassigned too")
    parser.add_argument("--ingot", type=Path, default=ROOT / "build/bin/ingot")
    options = parser.parse_args()
    ingot, failed = Ingot(options.ingot), False
    with tempfile.TemporaryDirectory() as folder:
        model, program = save_model(Path(folder, "any.onnx"), ANY_MODEL), Path(folder, "program")
        plain = ingot.compile(model, program)["file_bytes"]
        for source in options.sources:
            file = tokenizer_file(source)
            added = ingot.compile(model, program, "--tokenizer", file)["file_bytes"] - plain
            found = differences(
                program,
                json.loads(file.read_bytes()),
                options.strings,
                options.seed,
                any_character=options.any_character,
            )
            sizes = f"adds {added / 1e6:.2f} MB, where its file has {file.stat().st_size / 1e6:.2f}"
            print(f"{source}: {len(found)} differ; {sizes}", flush=True)
            for line in sorted(found, key=len)[:3]:
                print(f"  {line}")
            failed = failed or bool(found)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
