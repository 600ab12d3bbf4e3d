"""Finds the `ingot` executable and runs it."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ingot.errors import MachineError, ModelError

PACKAGE = Path(__file__).resolve().parent
BUNDLED = PACKAGE / "toolchain/bin/ingot"
BAD_INPUT = 2


def find_compiler() -> Path:
    """$INGOT, or else the wheel's own, a checkout's or the one on PATH."""
    chosen = os.environ.get("INGOT")
    places = [chosen] if chosen else [BUNDLED, PACKAGE.parents[2] / "build/bin/ingot", "ingot"]
    for place in places:
        if found := shutil.which(str(place)):
            return Path(found).resolve()
    if chosen:
        raise MachineError(f"INGOT is set to '{chosen}', which is not a program")
    raise MachineError("the ingot compiler was not found; install ingot-compiler, or set INGOT")


def environment() -> dict[str, str]:
    """This process's, with the nvcc of the `cuda` extra unless NVCC names another."""
    variables = dict(os.environ)
    if not variables.get("NVCC"):
        toolkits = (Path(folder, "nvidia/cu13") for folder in sys.path if folder)
        if toolkit := next((t for t in toolkits if (t / "bin/nvcc").exists()), None):
            variables["NVCC"] = str(toolkit / "bin/nvcc")
            # This nvcc looks for its libraries in lib64, which its wheels lack.
            folders = [str(toolkit / "lib"), variables.get("LIBRARY_PATH")]
            variables["LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))
    return variables


def run_compiler(
    arguments: Sequence[str], progress: bool = False, alias: tuple[str, str] = ("", "")
) -> str:
    """Gives its standard output, or raises its error. In what it says, the second of `alias` takes
    the place of the first."""
    said: list[str] = []
    with (
        tempfile.TemporaryFile() as output,
        subprocess.Popen(
            [find_compiler(), *arguments],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.PIPE,
            env=environment(),
            text=True,
            errors="replace",
        ) as process,
    ):
        try:
            for line in (each.replace(*alias) for each in process.stderr or ()):
                if said or line.startswith("error: "):
                    said.append(line)
                elif progress:
                    print(f"ingot: {line}", end="", file=sys.stderr, flush=True)
            status = process.wait()
        finally:
            process.terminate()  # After Ctrl-C. It removes its own temporary files.
        if status == 0:
            output.seek(0)
            return output.read().decode(errors="replace")
    message = "".join(said).removeprefix("error: ").strip()
    error = ModelError if status == BAD_INPUT else MachineError
    raise error(message or f"the compiler ended with status {status}")


def main() -> None:
    """The `ingot` command."""
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execve(BUNDLED, ["ingot", *sys.argv[1:]], environment())
