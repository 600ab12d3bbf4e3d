"""One face for versions 0 and 1 of the `tokenizers` package."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any


def load_tokenizer(source: str) -> Any:
    """`source` is a tokenizer.json file, or the name of a model that has one."""
    from tokenizers import Tokenizer

    load = Tokenizer.from_file if Path(source).is_file() else Tokenizer.from_pretrained
    return usable(load(source))


def tokenizer_from(description: dict[str, Any]) -> Any:
    """From what a tokenizer.json holds."""
    from tokenizers import Tokenizer

    return usable(Tokenizer.from_str(json.dumps(description)))


def usable(tokenizer: Any) -> Any:
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
