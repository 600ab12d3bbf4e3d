"""A tiny seeded chat model's folder, and what it should answer."""

from __future__ import annotations

import itertools
import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from models.harness.compare import Array
from models.tokenizer import tokenizer_from
from tests.support.decoders import VOCABULARY, Decoder, grouped
from tests.support.templates import JINJA
from tests.support.tokenizer_kinds import BYTE_LEVEL, tokenizer_kinds

CONTEXT = 160
TEMPLATE = """{{ bos_token }}Infinity
{% for message in messages %}
  {% if message.role == 'tool' %}
    {{ raise_exception('no role ' ~ message.role) }}
  {% endif %}
{{ message.role[0] }}:{{ message.content | trim + eos_token }}
  {%- if 'tool_calls' in message %}{{ message.tool_calls[0].function.arguments.a }}{% endif %}
{% endfor %}
{% if add_generation_prompt %}a{{ mood }}:{% endif %}
"""
SPECIAL = {"bos_token": "<s>", "eos_token": "</s>"}


def described_tokenizer() -> dict[str, Any]:
    """It has a text for each of the model's tokens, and many end or start within a character."""
    described = tokenizer_kinds()["llama3"]
    described["added_tokens"] = [t for t in described["added_tokens"] if t["special"]]
    words = described["model"]["vocab"]
    for first, second, (before, after) in itertools.product(
        b"BCDFGHJKLMNPQRSTVWXZ", range(48, 91), [(b"", b""), (b"\xa9", b""), (b"", b"\xe6\x9d")]
    ):
        if len(words) < VOCABULARY:
            spelling = before + bytes([first, second]) + after
            words.setdefault("".join(BYTE_LEVEL[byte] for byte in spelling), len(words))
    return described


class ChatModel:
    def __init__(self) -> None:
        self.decoder, self.described = Decoder([grouped]), described_tokenizer()
        self.tokenizer = tokenizer_from(self.described)

    def save(self, folder: Path, **generation: Any) -> Path:
        folder.mkdir(exist_ok=True)
        onnx.save(self.decoder.declared_model(), folder / "model.onnx")
        files = {
            "tokenizer.json": self.described,
            "tokenizer_config.json": {"chat_template": TEMPLATE, "bos_token": {"content": "<s>"}},
            "special_tokens_map.json": {"eos_token": "</s>"},
            "config.json": {"max_position_embeddings": CONTEXT},
            "generation_config.json": generation,
        }
        for name, content in files.items():
            (folder / name).write_text(json.dumps(content))
        return folder

    def prompt(self, messages: list[dict[str, Any]], **settings: Any) -> list[int]:
        given = {"messages": messages, "add_generation_prompt": True} | SPECIAL | settings
        text = JINJA.from_string(TEMPLATE).render(given)
        return list(self.tokenizer.encode(text, add_special_tokens=False).ids)

    def logprobs(self, tokens: list[int]) -> Array:
        """Of the token after each."""
        logits = self.decoder.logits(tokens).astype(np.float64)
        return np.asarray(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))

    def greedy(self, prompt: list[int], count: int) -> list[int]:
        tokens = list(prompt)
        for _ in range(count):
            tokens.append(int(self.decoder.logits(tokens)[-1].argmax()))
        return tokens[len(prompt) :]

    def text(self, tokens: list[int]) -> str:
        return str(self.tokenizer.decode(tokens, skip_special_tokens=True))


def user(content: Any) -> dict[str, Any]:
    return {"role": "user", "content": content}
