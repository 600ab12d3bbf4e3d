"""ONNX's backend interface, for its test runner and for tools that take one.

onnx.backend.test.BackendTest(ingot.backend)
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, defs, helper
from onnx.backend import base

from ingot.gpus import find_gpu
from ingot.session import InferenceSession


class Representation(base.BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self.session = session

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            names = [each.name for each in self.session.get_inputs()]
            inputs = dict(zip(names, values, strict=True))
        return tuple(self.session.run(None, inputs))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        kind, _, number = device.partition(":")
        return kind == "CPU" or (kind == "CUDA" and find_gpu(int(number or 0)) is not None)

    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **options: Any) -> Representation:
        """The options are those of `ingot.compile`."""
        kind, _, number = device.partition(":")
        place = {"target": "cpu"} if kind == "CPU" else {"device": int(number or 0)}
        return Representation(InferenceSession(model, **{"progress": False, **place, **options}))

    @classmethod
    def run_node(
        cls,
        node: NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        feed = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feed.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        version = options.pop("opset_version", defs.onnx_opset_version())
        model = helper.make_model(
            helper.make_graph([node], "node", declared, outputs),
            opset_imports=[helper.make_opsetid("", version)],
        )
        return cls.prepare(model, device, **options).run(feed)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
