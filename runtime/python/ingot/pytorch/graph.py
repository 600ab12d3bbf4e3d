"""A graph from Dynamo: what each argument is, and the module that is exported for it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ingot.errors import ModelError
from ingot.pytorch.effects import Effects


class WrappedNumber:
    """Stands for the tensor in which Dynamo passes a Python float."""

    def __init__(self, value: float) -> None:
        self.value = value

    def item(self) -> float:
        return self.value


def is_weight(example: Any) -> bool:
    """A parameter, or a module's buffer."""
    marked = getattr(example, "_dynamo_static_input_type", None) is not None
    return marked or isinstance(example, torch.nn.Parameter)


class Arguments:
    """Positions among the graph's arguments."""

    def __init__(self, graph: Any, examples: Sequence[Any]) -> None:
        nodes = [node for node in graph.graph.nodes if node.op == "placeholder"]
        traced = [node.meta.get("example_value") for node in nodes]
        self.weights: list[int] = []
        self.tensors: list[int] = []
        self.numbers: list[int] = []  # Each value of these gets an export of its own.
        self.wrapped: list[int] = []  # Those of them that come as tensors.
        self.sizes: dict[int, tuple[int, int]] = {}  # Numbers that are a tensor's size on an axis.
        self.open_axes: dict[int, list[int]] = {}
        symbols: dict[str, tuple[int, int]] = {}
        for i, (node, example) in enumerate(zip(nodes, examples, strict=True)):
            if not isinstance(example, torch.Tensor):
                continue
            if type(example) not in (torch.Tensor, torch.nn.Parameter) or example.is_sparse:
                raise ModelError(f"it takes a sparse tensor or a {type(example).__name__}")
            is_float = example.dim() == 0 and example.is_cpu and example.dtype == torch.float64
            if is_float and all(user.target == "item" for user in node.users):
                self.wrapped.append(i)
                continue
            shape = enumerate(getattr(traced[i], "shape", ()))
            sizes = {axis: str(size) for axis, size in shape if not str(size).isdecimal()}
            self.open_axes[i] = list(sizes)
            symbols |= {size: (i, axis) for axis, size in sizes.items()}
            (self.weights if is_weight(example) and not sizes else self.tensors).append(i)
        for i, example in enumerate(examples):
            if isinstance(example, torch.Tensor):
                continue
            if str(traced[i]) in symbols:
                self.sizes[i] = symbols[str(traced[i])]
            elif isinstance(example, int | float | torch.SymInt | torch.SymFloat):
                self.numbers.append(i)
            else:
                raise ModelError(f"it takes a {type(example).__name__}")

    @property
    def are_static(self) -> bool:
        """Whether Dynamo's guards fix every size and number."""
        return not (self.numbers or self.wrapped or any(self.open_axes.values()))

    def unwrapped(self, arguments: Sequence[Any]) -> list[Any]:
        values = list(arguments)
        for i in self.wrapped:
            values[i] = WrappedNumber(values[i].item())
        return values

    def number_values(self, arguments: Sequence[Any]) -> tuple[Any, ...]:
        return (*(arguments[i] for i in self.numbers), *(arguments[i].item() for i in self.wrapped))


class PureModule(torch.nn.Module):  # type: ignore[misc]
    """Takes the tensors at `given` and holds all other arguments. Gives the computed results, with
    their axes in memory's order, and then the new values of the arguments that are written."""

    def __init__(
        self,
        graph: Any,
        arguments: Sequence[Any],
        given: Sequence[int],
        sizes: Mapping[int, tuple[int, int]],
        effects: Effects,
    ) -> None:
        super().__init__()
        self.graph_module, self.given, self.sizes, self.effects = graph, given, sizes, effects
        self.others = [None if isinstance(each, torch.Tensor) else each for each in arguments]
        for i, each in enumerate(arguments):
            if isinstance(each, torch.Tensor) and i not in given:
                self.register_buffer(f"weight_{i}", each.detach())

    def forward(self, tensors: list[Any]) -> list[Any]:
        arguments: list[Any] = [
            getattr(self, f"weight_{i}", each) for i, each in enumerate(self.others)
        ]
        for i, tensor in zip(self.given, tensors, strict=True):
            arguments[i] = tensor.clone() if i in self.effects.written else tensor
        for i, (tensor, axis) in self.sizes.items():
            arguments[i] = arguments[tensor].shape[axis]
        results = self.graph_module(*arguments)
        computed = [results[i].permute(order) for i, order in self.effects.computed.items()]
        return [*computed, *(arguments[i] for i in self.effects.written)]
