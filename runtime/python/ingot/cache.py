"""Keeps compiled libraries on disk, under a hash of all that went into them.

models/FAMILY/ holds what is known of one model under one set of options, and FAMILY/ENTRY/ one
build of it. A cache that cannot be written costs time, never a failure.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import hashlib
import json
import os
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

from ingot.errors import MachineError

FORMAT = 1
LIBRARY = "libmodel.so"
RECORD = "entry.json"
# A large file's hash is remembered, once the file is too old to change again within a clock tick.
REMEMBERED_BYTES, SETTLED_SECONDS = 1 << 24, 2


@functools.cache
def temporary_root() -> Path:
    folder = tempfile.mkdtemp(prefix="ingot-")
    owner = os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:
            shutil.rmtree(folder, ignore_errors=True)

    return Path(folder)


def most_bytes() -> int:
    given = os.environ.get("INGOT_MODEL_CACHE_MB") or "20000"
    if not given.isdecimal():
        raise MachineError(f"INGOT_MODEL_CACHE_MB must be a whole number, not '{given}'")
    return int(given) * 1_000_000


def root() -> Path:
    with contextlib.suppress(OSError, RuntimeError):
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
        folder = home / f"ingot/models-{FORMAT}"
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK) and most_bytes() > 0:
            return folder
    return temporary_root()


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def digest_of_file(path: Path) -> str:
    """Of a file's contents, or of all in a folder."""
    if path.is_dir():
        return digest(*((each.name, digest_of_file(each)) for each in sorted(path.iterdir())))
    status = path.stat()
    stamp = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    note = root() / f"{digest(*stamp)}.hash"
    if known := read_json(note):
        return str(known)
    hashed = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            hashed.update(block)
    if status.st_size >= REMEMBERED_BYTES and time.time() - status.st_ctime > SETTLED_SECONDS:
        write_json(note, hashed.hexdigest())
    return hashed.hexdigest()


def read_json(path: Path) -> Any:
    """None if the file is missing or damaged."""
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None


def write_json(path: Path, value: object) -> None:
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=".", delete=False) as file:
            json.dump(value, file)
        Path(file.name).replace(path)


def store(built: Path, entry: Path, record: object) -> None:
    """Moves a library in. Other processes see the whole entry or none of it."""
    entry.mkdir(parents=True, exist_ok=True)
    built.replace(entry / LIBRARY)
    write_json(entry / RECORD, record)
    remove_least_used(keep=entry)


def note_use(entry: Path) -> None:
    with contextlib.suppress(OSError):
        os.utime(entry)


def remove_least_used(keep: Path) -> None:
    entries = []
    for library in keep.parents[1].glob(f"[!.]*/*/{LIBRARY}"):
        with contextlib.suppress(OSError):
            entries.append((library.parent.stat().st_mtime, library.stat().st_size, library.parent))
    room = most_bytes()
    for _, size, entry in sorted(entries, reverse=True):
        room -= size
        if room < 0 and entry != keep:
            shutil.rmtree(entry, ignore_errors=True)
