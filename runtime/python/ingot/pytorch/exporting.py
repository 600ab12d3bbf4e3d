"""From a PyTorch module to an ONNX file, and on to a program."""

from __future__ import annotations

import contextlib
import importlib.util
import logging
import os
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from ingot.building import compile
from ingot.errors import MachineError, ModelError
from ingot.program import Program

OPSET = 18


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """The exporter remarks on things that its caller did not ask for."""
    levels = {
        logger: logger.level for logger in map(logging.getLogger, ("torch.onnx", "onnxscript"))
    }
    for logger in levels:
        logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


def first_cause(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def write_onnx(module: Any, arguments: tuple[Any, ...], path: Path, **options: Any) -> Any:
    """Gives the exporter's ONNXProgram."""
    if importlib.util.find_spec("onnxscript") is None:
        raise MachineError(
            "PyTorch's exporter needs onnxscript: pip install 'ingot-compiler[torch]'"
        )
    try:
        with quietly():
            exported = torch.onnx.export(
                module, arguments, dynamo=True, opset_version=OPSET, verbose=False, **options
            )
    except Exception as error:
        raise ModelError(f"PyTorch cannot export it: {first_cause(error)}") from error
    exported.save(path, external_data=True)
    return exported


def export_program(
    module: Any,
    example_inputs: Any,
    output: str | os.PathLike[str],
    dynamic_shapes: Any,
    options: Mapping[str, Any],
) -> Program:
    if any(each.training and is_changed_by_training(each) for each in module.modules()):
        raise ModelError("the module is in training mode; call its eval() first")
    named = dict(example_inputs) if isinstance(example_inputs, Mapping) else {}
    many = isinstance(example_inputs, tuple | list)
    arguments = () if named else tuple(example_inputs) if many else (example_inputs,)
    with tempfile.TemporaryDirectory(prefix="ingot-") as folder:
        path = Path(folder, Path(output).name + ".onnx")  # The program takes its name from this.
        write_onnx(module, arguments, path, kwargs=named, dynamic_shapes=dynamic_shapes)
        return compile(path, output, **options)


def is_changed_by_training(module: Any) -> bool:
    dropout = isinstance(module, torch.nn.modules.dropout._DropoutNd) and module.p > 0
    return bool(dropout or getattr(module, "track_running_stats", False))
