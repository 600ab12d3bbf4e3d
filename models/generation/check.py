"""Checks that a compiled decoder gives the same greedy tokens as ONNX Runtime, in float32.

usage: python -m models.generation.check MODEL... [--work DIR] [flags for ingot compile]

A MODEL is seeded-gpt2 or seeded-llama, which need no network, or the name or folder of a
transformers model, such as openai-community/gpt2. Exports in DIR are reused.
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np

from models.generation.programs import compile_decoder, generate
from models.generation.reference import Reference

PROMPT_LENGTHS, NEW_TOKENS, MAX_LENGTH, SEEDED_VOCABULARY = (1, 7, 200), 64, 1024, 8000
STORY = (
    "The lighthouse keeper rowed to the village each spring for oil, flour and news. That year the "
    "harbour was empty, and a child on the quay told him that the boats had gone north. "
)


def load(name: str) -> Any:
    import torch
    import transformers

    # Weights this large keep a random model from repeating one token.
    shared = {"vocab_size": SEEDED_VOCABULARY, "initializer_range": 0.08}
    seeded = {
        "seeded-gpt2": transformers.GPT2Config(n_layer=4, bos_token_id=0, eos_token_id=0, **shared),
        "seeded-llama": transformers.LlamaConfig(
            hidden_size=576,
            intermediate_size=1536,
            num_hidden_layers=4,
            num_attention_heads=9,
            num_key_value_heads=3,
            **shared,
        ),
    }
    torch.manual_seed(0)
    if name in seeded:
        return transformers.AutoModelForCausalLM.from_config(seeded[name], dtype=torch.float32)
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


def longest_prompt(name: str) -> list[int]:
    if name.startswith("seeded-"):
        return list(np.random.default_rng(0).integers(SEEDED_VOCABULARY, size=200).tolist())
    from transformers import AutoTokenizer

    return list(AutoTokenizer.from_pretrained(name).encode(STORY * 8))


def check(name: str, work: Path, flags: list[str]) -> bool:
    folder = work / name.strip("/").replace("/", "--")
    model, program = folder / "model.onnx", folder / "program"
    if not model.exists():
        from models.generation.export import export

        export(load(name), model)
    compile_decoder(model, program, MAX_LENGTH, flags)
    reference, tokens, all_same = Reference(model), longest_prompt(name), True
    for length in PROMPT_LENGTHS:
        expected = reference.greedy(tokens[:length], NEW_TOKENS)
        result = generate(program, tokens[:length], NEW_TOKENS)
        same = sum(a == b for a, b in zip(expected, result["tokens"], strict=True))
        all_same &= same == NEW_TOKENS
        print(
            f"{name}, prompt of {length}: {same} of {NEW_TOKENS} tokens agree",
            f"({len(set(expected))} distinct); first {result['token_us'][0]:.0f} us,",
            f"then {result['median_us']:.0f} us each, on {result['device']}",
            flush=True,
        )
    return all_same


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--work", type=Path, default=Path("build/generation"))
    arguments, flags = parser.parse_known_args()
    results = [check(name, arguments.work, flags) for name in arguments.models]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
