"""Runs a command as a user would, for tests of messages and exit statuses."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path

import onnx

Result = subprocess.CompletedProcess[str]


def run(*command: str | Path, status: int = 0, **env: str) -> Result:
    """Fails unless the command ends with `status`."""
    result = subprocess.run(
        command, capture_output=True, text=True, timeout=600, env={**os.environ, **env}
    )
    assert result.returncode == status, f"exit {result.returncode}\n{result.stdout}{result.stderr}"
    return result


def save_model(path: Path, graph: str) -> Path:
    """From a graph in ONNX's text syntax."""
    header = '<ir_version: 8, opset_import: ["" : 17, "custom" : 1]>'
    onnx.save(onnx.parser.parse_model(header + graph), path)
    return path
