"""What a graph does besides computing values, found by running it on tensors with no contents."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from ingot.errors import ModelError
from ingot.pytorch.exporting import first_cause


@dataclass(frozen=True)
class Computed:
    """A tensor of its own. `order` lists its axes from the slowest in memory to the fastest."""

    order: tuple[int, ...]
    dtype: Any


@dataclass(frozen=True)
class View:
    """Shares memory with `base`, a position among the arguments followed by the results."""

    base: int
    layout: tuple[Any, ...] | None  # For as_strided, or None for the base itself.


@dataclass(frozen=True)
class Known:
    """A number that follows from the shapes, or None."""

    value: Any


@dataclass(frozen=True)
class Effects:
    written: tuple[int, ...]  # The positions of the arguments that it changes.
    results: tuple[Computed | View | Known, ...]

    @property
    def follows_shapes(self) -> bool:
        """Whether other shapes need another look."""
        return any(isinstance(r, Known) or (isinstance(r, View) and r.layout) for r in self.results)

    @property
    def is_plain(self) -> bool:
        """Whether it only gives new, row-major tensors."""
        row_major = [order for order in self.computed.values() if list(order) == sorted(order)]
        return not self.written and len(row_major) == len(self.results)

    @property
    def computed(self) -> dict[int, tuple[int, ...]]:
        return {i: r.order for i, r in enumerate(self.results) if isinstance(r, Computed)}


def memory_of(tensor: Any) -> int:
    return int(tensor.untyped_storage()._cdata)


class Writes(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.tensors: list[Any] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        declared = op._schema.arguments
        given = dict(zip((each.name for each in declared), args, strict=False)) | (kwargs or {})
        # Its schema does not admit this write, and so an export would lose it.
        if given.get("running_mean") is not None and given.get(
            "training", given.get("use_input_stats")
        ):
            raise ModelError("it updates a norm's running statistics; call the module's eval()")
        for each in declared:
            if each.alias_info is not None and each.alias_info.is_write:
                value = given.get(each.name)
                self.tensors += value if isinstance(value, list | tuple) else [value]
        return op(*args, **(kwargs or {}))


def layout_of(tensor: Any) -> tuple[Any, ...]:
    return tuple(tensor.shape), tensor.stride(), tensor.storage_offset()


def order_of(tensor: Any) -> tuple[int, ...]:
    axes = range(tensor.dim())
    if tensor.is_contiguous() or 0 in tensor.stride():
        return tuple(axes)
    return tuple(sorted(axes, key=lambda axis: -tensor.stride(axis)))


def fills_its_memory(tensor: Any) -> bool:
    dense = tensor.permute(order_of(tensor)).is_contiguous()
    return bool(dense and tensor.nbytes == tensor.untyped_storage().nbytes())


def classified(position: int, values: Sequence[Any], arguments: int) -> Computed | View | Known:
    """`values` are the arguments, followed by the results."""
    result = values[position]
    if not isinstance(result, torch.Tensor):
        return Known(result)
    sharing = [
        i
        for i, other in enumerate(values)
        if isinstance(other, torch.Tensor) and memory_of(other) == memory_of(result)
    ]
    base = next((i for i in sharing if i < arguments or fills_its_memory(values[i])), position)
    if base == position:
        return Computed(order_of(result), result.dtype)
    if values[base].dtype != result.dtype:
        raise ModelError("it gives a view of a tensor as another type")
    shape, strides, offset = layout_of(result)
    layout = (shape, strides, offset - values[base].storage_offset())
    return View(base, None if values[base] is result else layout)


def find_effects(graph: Any, arguments: Sequence[Any]) -> Effects:
    """Raises ModelError for what only PyTorch can do."""
    gradients = torch.is_grad_enabled()
    mode = FakeTensorMode(allow_non_fake_inputs=True)
    fakes = [mode.from_tensor(a) if isinstance(a, torch.Tensor) else a for a in arguments]
    layouts = [layout_of(each) for each in fakes if isinstance(each, torch.Tensor)]
    try:
        with torch.set_grad_enabled(gradients), mode, Writes() as writes:
            results = list(graph(*fakes))
            switches_mode = torch.is_grad_enabled() != gradients
    except ModelError:
        raise
    except Exception as error:
        raise ModelError(f"its shapes cannot be known beforehand: {first_cause(error)}") from error
    tensors = {i: each for i, each in enumerate(fakes) if isinstance(each, torch.Tensor)}
    changed = {memory_of(each) for each in writes.tensors if each is not None}
    written = tuple(i for i, each in tensors.items() if memory_of(each) in changed)
    ends = [*results, *(fakes[i] for i in written)]
    tracked = {memory_of(each) for each in ends if getattr(each, "requires_grad", False)}
    # Even with gradients off, a view of a parameter says that it requires them.
    if tracked if gradients else tracked - set(map(memory_of, tensors.values())):
        raise ModelError("it needs gradients; for inference, call it under torch.no_grad()")
    if switches_mode or layouts != list(map(layout_of, tensors.values())):
        raise ModelError("it changes the gradient mode, or the shape of an input")
    values = [*fakes, *results]
    positions = range(len(fakes), len(values))
    return Effects(written, tuple(classified(i, values, len(fakes)) for i in positions))
