"""Text in, text out: wraps a program that was compiled with --max-length.

usage: python -m models.generation.complete PROGRAM TOKENIZER TEXT [flags for the program]

TOKENIZER is a tokenizer.json file, or the name of a model that has one. Only the `tokenizers`
package is needed.
"""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path
from typing import Any

from models.tokenizer import load_tokenizer, stream_decoder

END_TOKENS = ("<|endoftext|>", "<|im_end|>", "<|end_of_text|>", "<|eot_id|>", "</s>", "<eos>")


def complete(program: Path, tokenizer: Any, text: str, flags: list[str]) -> int:
    """Prints the text and its continuation as it comes. Returns the program's exit status."""
    prompt = tokenizer.encode(text).ids
    command = [str(program.resolve()), "--tokens", ",".join(map(str, prompt))]
    ends = [tokenizer.token_to_id(name) for name in END_TOKENS]
    command += [f"--end-token={token}" for token in ends if token is not None]
    decode = stream_decoder(tokenizer)
    with subprocess.Popen([*command, "--generate", "100", *flags], stdout=subprocess.PIPE) as run:
        for tokens in (prompt, map(int, run.stdout or ())):
            for token in tokens:
                print(decode(token) or "", end="", flush=True)
    print()
    return run.returncode


def main(arguments: list[str]) -> None:
    if len(arguments) < 3 or not arguments[2]:
        sys.exit(__doc__)
    program, source, text, *flags = arguments
    sys.exit(complete(Path(program), load_tokenizer(source), text, flags))


if __name__ == "__main__":
    main(sys.argv[1:])
