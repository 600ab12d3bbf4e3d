"""One face for versions 0 and 1 of the `tokenizers` package."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any


def load_tokenizer(source: str) -> Any:
    """`source` is a tokenizer.json file, or the name of a model that has one."""
    from tokenizers import Tokenizer

    load = Tokenizer.from_file if Path(source).is_file() else Tokenizer.from_pretrained
    tokenizer = load(source)
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def stream_decoder(tokenizer: Any) -> Callable[[int], str | None]:
    """Gives the text that each token adds: a character may span several of them."""
    from tokenizers.decoders import DecodeStream

    if hasattr(tokenizer, "decode_stream"):
        return partial(DecodeStream(tokenizer, skip_special_tokens=True).step)
    return partial(DecodeStream(skip_special_tokens=True).step, tokenizer)
