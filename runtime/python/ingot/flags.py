"""Turns keyword arguments into the command line's options."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ingot.cache import digest_of_file
from ingot.errors import ModelError
from ingot.tensors import to_numpy

SPELLINGS = {
    "dims": "--dim",
    "shapes": "--shape",
    "consts": "--const",
    "states": "--state",
    "min_shapes": "--minShapes",
    "opt_shapes": "--optShapes",
    "max_shapes": "--maxShapes",
}
# The package gives or reads these itself.
RESERVED = {"lib", "json", "quiet", "no_build", "help"}
# Their text is never a file's name.
PLAIN_TEXT = {"--target", "--precision", "--dim", "--shape", "--state", "--keep-fp32"}


def sizes_text(sizes: Any) -> str:
    """Such as 1..32,8 for [range(1, 33), 8]."""
    if isinstance(sizes, range):
        if not sizes or sizes.step < 0:
            raise ModelError(f"{sizes} must hold at least one size, and run upwards")
        return f"{sizes[0]}..{sizes[-1]}" + (f":{sizes.step}" if sizes.step > 1 else "")
    if isinstance(sizes, list | tuple):
        return ",".join(map(sizes_text, sizes)) or "scalar"
    return str(sizes).lower() if isinstance(sizes, bool) else str(sizes)


class Flags:
    """`words` are for the compiler. In `identity`, files go by their contents."""

    def __init__(self, options: Mapping[str, Any], scratch: Path) -> None:
        self.words: list[str] = []
        self.identity: list[str] = []
        self.files: list[Path] = []
        self._scratch = scratch
        for name, value in options.items():
            if name in RESERVED:
                raise ModelError(f"'{name}' is an option of the command line only")
            if value is None or (value is False and name != "optimize"):
                continue
            if name == "optimize":
                self._add(f"-O{int(value)}")
                continue
            flag = SPELLINGS.get(name, "--" + name.replace("_", "-"))
            if value is True:
                self._add(flag)
                continue
            for start, text in self._values(flag, value):
                self._add(f"{flag}={start}", text, may_be_file=flag not in PLAIN_TEXT)

    def _values(self, flag: str, value: Any) -> Iterator[tuple[str, str]]:
        if isinstance(value, Mapping) and flag == "--data":
            yield "", self._sample(value)
        elif isinstance(value, Mapping):
            holds_tensors = flag in ("--const", "--state-init")
            for name, each in value.items():
                yield f"{name}=", self._tensor(each) if holds_tensors else sizes_text(each)
        else:
            for each in value if isinstance(value, list | tuple) else [value]:
                name, equals, text = str(each).rpartition("=")
                whole = Path(str(each)).exists()
                yield ("", str(each)) if whole else (name + equals, text)

    def _tensor(self, value: Any) -> str:
        if isinstance(value, str | os.PathLike | int | float):
            return sizes_text(value)
        path = self._scratch / f"value_{len(self.words)}.npy"
        np.save(path, to_numpy(value))
        return str(path)

    def _sample(self, inputs: Mapping[int, Any]) -> str:
        folder = self._scratch / "sample"
        folder.mkdir()
        for number, value in inputs.items():
            np.save(folder / f"input_{int(number)}.npy", to_numpy(value))
        return str(folder)

    def _add(self, start: str, text: str = "", may_be_file: bool = False) -> None:
        self.words.append(start + text)
        if may_be_file and text and Path(text).exists():
            self.files.append(Path(text))
            text = digest_of_file(Path(text))
        self.identity.append(start + text)
