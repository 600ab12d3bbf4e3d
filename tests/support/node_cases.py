"""Writes the node cases of the `onnx` package, which has only the code that makes them."""

from __future__ import annotations

import fcntl
import json
import os
import shutil
import warnings
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper


def serialized(value: Any, declared: onnx.ValueInfoProto) -> bytes:
    message: Any = value
    if declared.type.HasField("sequence_type"):
        message = numpy_helper.from_list(value, declared.name)
    elif declared.type.HasField("optional_type"):
        message = numpy_helper.from_optional(value, declared.name)
    elif not isinstance(value, onnx.TensorProto):
        message = numpy_helper.from_array(np.asarray(value), declared.name)
    return bytes(message.SerializeToString())


def with_defaults(model: onnx.ModelProto) -> onnx.ModelProto | None:
    """The same model with every attribute written out, as exporters do. None if it has them."""
    spelled = onnx.ModelProto()
    spelled.CopyFrom(model)
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    for node in spelled.graph.node:
        if not onnx.defs.has(node.op_type, opsets.get(node.domain, 0), node.domain):
            continue
        given = {attribute.name for attribute in node.attribute}
        schema = onnx.defs.get_schema(node.op_type, opsets[node.domain], node.domain)
        for name, attribute in sorted(schema.attributes.items()):
            if name not in given and attribute.default_value.name:
                node.attribute.append(attribute.default_value)
    return None if spelled == model else spelled


def write_suites(root: Path) -> None:
    """Leaves the cases in root/node, and again with their defaults in root/defaults."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Some cases overflow on purpose.
        from onnx.backend.test.case.node import collect_testcases

        cases = collect_testcases(None)  # type: ignore[arg-type, unused-ignore]
    for case in cases:
        assert case.model and case.data_sets
        folder = root / "node" / case.name
        (folder / "test_data_set_0").mkdir(parents=True, exist_ok=True)
        onnx.save(case.model, folder / "model.onnx")
        (folder / "data.json").write_text(json.dumps({"rtol": case.rtol, "atol": case.atol}))
        ports = {"input": case.model.graph.input, "output": case.model.graph.output}
        for stem, values in zip(ports, case.data_sets[0], strict=True):
            for i, value in enumerate(values):
                path = folder / f"test_data_set_0/{stem}_{i}.pb"
                path.write_bytes(serialized(value, ports[stem][i]))
        if "_expanded" not in case.name and (spelled := with_defaults(case.model)):
            twin = root / "defaults" / case.name
            twin.mkdir(parents=True, exist_ok=True)
            onnx.save(spelled, twin / "model.onnx")
            for name in ("test_data_set_0", "data.json"):
                (twin / name).unlink(missing_ok=True)
                (twin / name).symlink_to(f"../../node/{case.name}/{name}")


def cached_suites() -> Path:
    """Written once for each release of the package, and of this file."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ingot"
    root = cache / f"onnx-cases-{onnx.__version__}-{zlib.crc32(Path(__file__).read_bytes()):08x}"
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "onnx-cases.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not root.exists():
            unfinished = cache / "onnx-cases.part"
            shutil.rmtree(unfinished, ignore_errors=True)
            write_suites(unfinished)
            unfinished.rename(root)
    return root
