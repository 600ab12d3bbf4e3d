"""An ONNX model from a path or from memory: what identifies it, and its metadata."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ingot.cache import digest, digest_of_file
from ingot.errors import ModelError

# How protobuf spells the start of a tensor's external_data entry for its file.
LOCATION = re.compile(rb"\n\x08location\x12")
LARGEST_PROTOBUF = 2**31


@dataclass(frozen=True)
class ModelMetadata:
    """As in ONNX Runtime."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def varint(data: bytes | memoryview, at: int) -> tuple[int, int]:
    """The number at `at`, and where it ends."""
    value = shift = 0
    for end, byte in enumerate(data[at : at + 10], at + 1):
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            return value, end
    return value, len(data)


def fields(message: memoryview) -> Iterator[tuple[int, Any]]:
    """A protobuf message's numbers and nested bytes. The messages read here have no other kind."""
    at = 0
    while at < len(message):
        key, at = varint(message, at)
        value, at = varint(message, at)
        if key & 7 == 2:
            at += value
        yield key >> 3, message[at - value : at] if key & 7 == 2 else value


class ModelFile:
    """Holds the model's bytes, so that a file with no external data may change or go."""

    def __init__(self, model: Any) -> None:
        self.path: Path | None = None
        if hasattr(model, "SerializeToString"):
            model = model.SerializeToString()
        if isinstance(model, str | os.PathLike):
            self.path = Path(model).absolute()
            model = self._read(self.path)
        if not isinstance(model, bytes | bytearray | memoryview):
            raise TypeError(f"a model is a path, bytes or a ModelProto, not {type(model).__name__}")
        self.content = bytes(model)
        self.name = self.path.name if self.path else "model.onnx"
        self.external = self._external_files()
        self.identity = self._identity(self.content)

    @staticmethod
    def _read(path: Path) -> bytes:
        try:
            # The compiler says what it makes of these.
            return (
                b""
                if path.is_dir() or path.stat().st_size > LARGEST_PROTOBUF
                else path.read_bytes()
            )
        except OSError as error:
            raise ModelError(f"cannot read '{path}': {error.strerror}") from None

    def _external_files(self) -> list[Path]:
        if self.path is None or not self.content:
            return [self.path] if self.path else []
        names = set()
        for found in LOCATION.finditer(self.content):
            length, start = varint(self.content, found.end())
            names.add(os.fsdecode(self.content[start : start + min(length, 4096)]))
        return [self.path.parent / name for name in sorted(names)]

    def _identity(self, content: bytes) -> str:
        # os.path.isfile, unlike Path.is_file, takes a name that is too long.
        present = [path for path in self.external if os.path.isfile(path) or path == self.path]  # noqa: PTH113
        return digest(self.name, hashlib.sha256(content).hexdigest(), *map(digest_of_file, present))

    def place(self, scratch: Path) -> Path:
        """A path at which the compiler finds this model."""
        if self.path is None or not self.external:
            (scratch / "onnx").mkdir()
            (scratch / "onnx" / self.name).write_bytes(self.content)
            return scratch / "onnx" / self.name
        if self._identity(self._read(self.path)) != self.identity:
            raise ModelError(f"'{self.path}' or its external data has changed; open it again")
        return self.path

    def metadata(self) -> ModelMetadata:
        def texts(message: memoryview) -> dict[int, str]:
            wanted = ((n, v) for n, v in fields(message) if n in (1, 2, 4, 6, 10))
            return {n: str(v, "utf-8", "replace") for n, v in wanted if not isinstance(v, int)}

        whole = memoryview(self.content)
        top, model = dict(fields(whole)), texts(whole)
        graph = texts(top[7])
        properties = [texts(value) for number, value in fields(whole) if number == 14]
        return ModelMetadata(
            producer_name=model.get(2, ""),
            graph_name=graph.get(2, ""),
            domain=model.get(4, ""),
            description=model.get(6, ""),
            graph_description=graph.get(10, ""),
            version=top.get(5, 0),
            custom_metadata_map={each.get(1, ""): each.get(2, "") for each in properties},
        )
