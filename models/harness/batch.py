"""Checks many cases with one compilation, and still names the case that fails."""

from __future__ import annotations

import shutil
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

from models.harness.case import Case, write
from models.harness.compare import difference
from models.harness.ingot import CommandFailed, Ingot

# A one-line reason for each case that failed, by the case's name.
Failures = dict[str, str]


def compare_outputs(cases: Sequence[Case], outputs: Path) -> Failures:
    failures: Failures = {}
    owners = [(case, index) for case in cases for index in range(len(case.expected))]
    for number, (case, index) in enumerate(owners):
        actual = np.load(outputs / f"output_{number}.npy")
        element = case.model.graph.output[index].type.tensor_type.elem_type
        declared = helper.tensor_dtype_to_np_dtype(element)
        widened = not issubclass(declared.type, np.number | np.bool_)
        if widened or actual.dtype == declared:
            reason = difference(actual, case.expected[index], case.tolerance)
        else:
            reason = f"type {actual.dtype} for {declared}"
        if reason:
            failures.setdefault(case.name, f"output {index}: {reason}")
    return failures


def run_program(ingot: Ingot, cases: Sequence[Case], folder: Path, program: Path) -> Failures:
    """Runs twice, so that a kernel that spoils a later run or varies between runs is seen."""
    ingot.run(program, "--data", folder / "sample", "--output", folder / "actual", "--repeat", "2")
    return compare_outputs(cases, folder / "actual")


def build(ingot: Ingot, cases: Sequence[Case], folder: Path) -> Path:
    write(cases, folder)
    ingot.compile(folder / "model.onnx", folder / "program", "--data", folder / "sample")
    return folder / "program"


def refused_alone(ingot: Ingot, cases: Sequence[Case], folder: Path) -> Failures:
    """The cases that fail before the toolchain starts. Finding them takes no build."""
    failures: Failures = {}
    for case in cases:
        write([case], folder)
        try:
            ingot.emit(folder / "model.onnx", folder / "tree", "--data", folder / "sample")
        except CommandFailed as error:
            failures[case.name] = str(error)
        shutil.rmtree(folder)
    return failures


def check(ingot: Ingot, cases: Sequence[Case], folder: Path) -> Failures:
    """Compiles and runs the cases as folder/program. One that stops the rest is searched for."""
    deadline: float | None = None

    def attempt(cases: Sequence[Case], folder: Path, *, screened: bool) -> Failures:
        nonlocal deadline
        if not cases:
            return {}
        try:
            return run_program(ingot, cases, folder, build(ingot, cases, folder))
        except CommandFailed as error:
            reason = str(error)
            (folder / "failure.log").write_text(error.log)
        if len(cases) == 1:
            return {cases[0].name: reason}
        if not screened and (refused := refused_alone(ingot, cases, folder / "alone")):
            rest = [case for case in cases if case.name not in refused]
            return refused | attempt(rest, folder / "rest", screened=True)

        deadline = deadline or time.monotonic() + ingot.bisect_seconds
        if time.monotonic() >= deadline:
            return {case.name: f"together, {reason}" for case in cases}
        half = len(cases) // 2
        found = attempt(cases[:half], folder / "a", screened=True)
        found |= attempt(cases[half:], folder / "b", screened=True)
        stopped = any(not text.startswith("output") for text in found.values())
        return found if stopped else {c.name: f"only together, {reason}" for c in cases} | found

    return attempt(cases, folder, screened=False)


def require_none(failures: Failures) -> None:
    """Fails the test with a line for each reason, after the cases that it applies to."""
    names: dict[str, list[str]] = {}
    for name, reason in failures.items():
        names.setdefault(reason, []).append(name)
    if names:
        lines = [f"{' '.join(group)}: {reason}" for reason, group in names.items()]
        pytest.fail("\n".join(lines), pytrace=False)
