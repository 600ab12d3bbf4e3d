"""A compiled model, loaded into this process."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from ctypes import c_size_t, c_uint64, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ingot.contexts import Context, ContextPool, Loan
from ingot.errors import InputError
from ingot.library import Library, Tensor
from ingot.tensors import NUMPY, Operand, leader, operand_for

MOST_CONTEXTS = 4
ONNX_TYPE_NAMES = {"float32": "float", "float64": "double"}


@dataclass
class NodeArg:
    """An input or an output, as ONNX Runtime describes it. A size may be a name, or None."""

    name: str
    type: str
    shape: list[int | str | None]

    @classmethod
    def of(cls, name: str, dtype: str, shape: Sequence[int | str | None]) -> NodeArg:
        return cls(name, f"tensor({ONNX_TYPE_NAMES.get(dtype, dtype)})", list(shape))


def listed(tensors: Sequence[Tensor]) -> str:
    return ", ".join(f"'{tensor.name}'" for tensor in tensors) or "none"


def operands_for(inputs: Sequence[Tensor], feed: Mapping[str, Any]) -> list[Operand]:
    """In the order of `inputs`."""
    if missing := [tensor for tensor in inputs if tensor.name not in feed]:
        raise InputError(f"these inputs are missing: {listed(missing)}")
    if len(feed) > len(inputs):
        unknown = next(name for name in feed if all(name != tensor.name for tensor in inputs))
        raise InputError(f"there is no input '{unknown}'; the inputs are {listed(inputs)}")
    return [operand_for(feed[tensor.name], tensor) for tensor in inputs]


def position_of(name: str, tensors: Sequence[Tensor], kind: str) -> int:
    for position, tensor in enumerate(tensors):
        if tensor.name == name:
            return position
    raise InputError(f"there is no {kind} '{name}'; the {kind}s are {listed(tensors)}")


class Program:
    """Made by `compile` and `load`. Any number of threads may use one.

    Outputs are of the inputs' framework (numpy, PyTorch or CuPy), and on their device. Tensors on
    a GPU stay there, and the work goes to their framework's current stream.
    """

    def __init__(self, library: Library, device: int = 0, threads: int = 0) -> None:
        self.library, self.device = library, device
        # Runs share the state, so they take turns.
        self._contexts = ContextPool(
            library, device, threads, 1 if library.states else MOST_CONTEXTS
        )

    @property
    def target(self) -> str:
        """Such as "cpu" or "sm_90"."""
        return self.library.target

    def get_inputs(self) -> list[NodeArg]:
        """Without state, and inputs that were frozen while compiling."""
        return self._described(0, self.library.axis_names)

    def get_outputs(self) -> list[NodeArg]:
        """A size that depends on data is given at its largest."""
        return self._described(1, {})

    def _described(self, side: int, names: Mapping[tuple[int, int], str]) -> list[NodeArg]:
        described = []
        for i, alike in enumerate(zip(*(v[side] for v in self.library.variants), strict=True)):
            axes = enumerate(zip(*(tensor.shape for tensor in alike), strict=False))
            shape = [names.get((i, a), s[0] if len(set(s)) == 1 else None) for a, s in axes]
            described.append(NodeArg.of(alike[0].name, alike[0].dtype, shape))
        return described

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[Any]:
        """Runs and waits. Gives the outputs that are named, or all."""
        return self.execute(operands_for(self.library.inputs, input_feed), output_names)

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        """Takes inputs in order or by name. Gives the only output, or a tuple."""
        first = [tensor.name for tensor in self.library.inputs[: len(inputs)]]
        if len(first) < len(inputs) or not named.keys().isdisjoint(first):
            raise InputError(f"give each of these inputs once: {listed(self.library.inputs)}")
        outputs = self.run(None, dict(zip(first, inputs, strict=True)) | named)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def execute(
        self, operands: Sequence[Operand], names: Sequence[str] | None = None, wait: bool = True
    ) -> list[Any]:
        """Without `wait`, which needs tensors on a GPU, outputs keep all their room, and an index
        that is out of range shows only in `wait()` or `poll()`."""
        outputs = self.library.outputs
        wanted = (
            [position_of(n, outputs, "output") for n in names] if names else range(len(outputs))
        )
        framework, gpu = leader(operands)
        with self.loan_for(operands) as context:
            rooms = context.set_shapes([operand.shape for operand in operands])
            results, addresses = {}, [0] * len(outputs)
            for i in wanted:
                results[i], addresses[i] = framework.empty(rooms[i], gpu)
            stream = None if gpu is None else framework.stream(gpu)
            context.start([operand.address for operand in operands], addresses, stream)
            if wait and stream is not None:
                context.call("wait")
            for i in results if wait else ():
                if (shape := context.output_shape(i)) != rooms[i].shape:
                    results[i] = results[i].reshape(-1)[: math.prod(shape)].reshape(shape)
        return [framework.finished(results[i], outputs[i].dtype) for i in wanted]

    def wait(self) -> None:
        """Waits for the runs that `execute` did not wait for."""
        with self._contexts.lend() as context:
            context.call("wait")

    def poll(self) -> None:
        """Raises what `wait` would for the runs that have ended, without waiting for others."""
        with self._contexts.lend() as context:
            context.call("poll")

    def own_context(self) -> Context:
        """The memory for one run at a time, for a caller that keeps it."""
        return self._contexts.withdraw()

    def loan_for(self, operands: Sequence[Operand]) -> Loan:
        """A context for one run, once the inputs are known to be on the right device."""
        for operand, tensor in zip(operands, self.library.inputs, strict=True):
            if operand.gpu is not None and (self.target == "cpu" or operand.gpu != self.device):
                place = "the CPU" if self.target == "cpu" else f"GPU {self.device}"
                raise InputError(
                    f"input '{tensor.name}' is on GPU {operand.gpu}, and the model runs on {place}"
                )
        return self._contexts.lend()

    def prepare(self) -> None:
        """Does now what the first run would: allocates memory, and copies the weights."""
        with self._contexts.lend():
            pass

    def seed(self, seed: int) -> None:
        """Starts the model's random operators again, for runs that come one at a time."""
        with self._contexts.lend() as context:
            context.call("seed", c_uint64(seed))

    def reset(self) -> None:
        """Gives all state its first value."""
        with self._contexts.lend() as context:
            context.call("reset")

    def get_state(self, name: str) -> Any:
        """A copy of the state that feeds this input, as a numpy array."""
        index = position_of(name, self.library.states, "state")
        values, address = NUMPY.empty(self.library.states[index], None)
        with self._contexts.lend() as context:
            context.call("get_state", c_size_t(index), c_void_p(address))
        return NUMPY.finished(values, self.library.states[index].dtype)

    def set_state(self, name: str, value: Any) -> None:
        """`value` is in the host's memory."""
        states = self.library.states
        operand = operand_for(value, states[position_of(name, states, "state")])
        state = Tensor(name, operand.dtype, operand.shape)
        if state not in states or operand.gpu is not None:
            shapes = " or ".join(str(each.shape) for each in states if each.name == name)
            raise InputError(f"state '{name}' must be on the host, with the shape {shapes}")
        with self._contexts.lend() as context:
            context.call("set_state", c_size_t(states.index(state)), c_void_p(operand.address))

    def verify(self) -> None:
        """Raises ModelError unless the weights match their hash."""
        self.library.verify()

    def close(self) -> None:
        """Frees the memory of runs, state included, as dropping the program does."""
        self._contexts.clear()

    def __enter__(self) -> Program:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def load(path: str | os.PathLike[str], *, device: int = 0, threads: int = 0) -> Program:
    """Opens a shared library from `ingot compile --lib`, under any name, as it is now on disk.

    `device` is the GPU's number. `threads` is for the CPU target; 0 takes every core.
    """
    return Program(Library.open(Path(path), copy=True), device, threads)
