"""The settings that scripts give ONNX Runtime, and what Ingot makes of them."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from typing import Any

from ingot.gpus import find_gpu

CPU, CUDA, TENSORRT = "CPUExecutionProvider", "CUDAExecutionProvider", "TensorrtExecutionProvider"
WARNING = 2
default_severity = WARNING


class GraphOptimizationLevel(enum.IntEnum):
    """Accepted, and without effect."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    """Accepted, and without effect."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class RunOptions:
    """Takes any attribute, without effect."""

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Accepted, and without effect."""


class SessionOptions:
    """Takes any attribute. `intra_op_num_threads` counts, and a `log_severity_level` above 2 hides
    the compiler's progress."""

    intra_op_num_threads = 0
    inter_op_num_threads = 0
    log_severity_level = -1
    graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode = ExecutionMode.ORT_SEQUENTIAL

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Accepted, and without effect."""

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Accepted, and not needed: sizes come from the inputs."""


def set_default_logger_severity(level: int) -> None:
    """Above 2, sessions do not show the compiler's progress."""
    global default_severity
    default_severity = level


def shows_progress(options: Any) -> bool:
    level = getattr(options, "log_severity_level", -1)
    return bool((level if level >= 0 else default_severity) <= WARNING)


def get_available_providers() -> list[str]:
    """ONNX Runtime's names for where Ingot can run a model here."""
    return [CUDA, CPU] if find_gpu(0) else [CPU]


def get_device() -> str:
    """ "GPU" or "CPU"."""
    return "GPU" if find_gpu(0) else "CPU"


def provider_settings(
    providers: Sequence[str | tuple[str, Mapping[str, Any]]] | None,
    provider_options: Sequence[Mapping[str, Any]] | None,
) -> dict[str, Any]:
    """Options of `compile`, for the first provider that this machine has. As in ONNX Runtime, the
    CPU is the last resort."""
    if not providers:
        return {}
    for number, provider in enumerate(providers):
        name, options = (provider, {}) if isinstance(provider, str) else provider
        options = {**options, **(provider_options[number] if provider_options else {})}
        device = int(options.get("device_id", 0))
        if name == CPU:
            break
        if name in (CUDA, TENSORRT) and find_gpu(0):
            half = str(options.get("trt_fp16_enable")).lower() in ("true", "1")
            return {"device": device, "precision": "fp16" if half else None}
    return {"target": "cpu"}
