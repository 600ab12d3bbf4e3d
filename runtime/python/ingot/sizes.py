"""Which shapes a build takes, and which to build for when a session meets others."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ingot.library import Shape

Shapes = Sequence[Shape]
SMALLEST_RANGE = 8
# Past this, a range leaves less room to grow, since memory may go with the square of a size.
LARGE_SIZE = 256


@dataclass(frozen=True)
class Sizes:
    axes: list[list[int | str]]  # For each input and axis: its size, or the name of its range.
    ranges: dict[str, list[int]]  # The least and the greatest size.
    seen: list[list[list[int]]]  # The inputs' shapes that led to this.

    def holds(self, shapes: Shapes) -> bool:
        if [len(axes) for axes in self.axes] != [len(shape) for shape in shapes]:
            return False
        taken: dict[str, int] = {}
        for axes, shape in zip(self.axes, shapes, strict=True):
            for axis, size in zip(axes, shape, strict=True):
                if isinstance(axis, int):
                    fits = axis == size
                else:
                    low, high = self.ranges[axis]
                    fits = low <= size <= high and taken.setdefault(axis, size) == size
                if not fits:
                    return False
        return True

    def covers(self, other: Sizes) -> bool:
        """Whether the shapes that led to the other fit in this."""
        return all(self.holds([tuple(shape) for shape in shapes]) for shapes in other.seen)

    @property
    def width(self) -> int:
        """How many sets of shapes it holds."""
        return math.prod(high - low + 1 for low, high in self.ranges.values())

    def options(self, names: Sequence[str]) -> dict[str, Any]:
        """For `compile`, given the inputs' names."""
        dims = {name: range(low, high + 1) for name, (low, high) in self.ranges.items()}
        return {"shapes": dict(zip(names, self.axes, strict=True)), "dims": dims}


def room_for(size: int) -> int:
    wanted = max(SMALLEST_RANGE, 2 * size if size <= LARGE_SIZE else size)
    return 1 << (wanted - 1).bit_length()


def candidates(shapes: Shapes, earlier: Sequence[Sizes]) -> Iterator[Sizes]:
    """Widest first, down to these shapes alone. Axes that have always agreed share a range."""
    exact = [list(shape) for shape in shapes]
    seen = [exact]
    for other in (other for sizes in earlier for other in sizes.seen):
        if list(map(len, other)) == list(map(len, exact)) and other not in seen:
            seen.append(other)
    names: dict[tuple[int, ...], str] = {}

    def axis_for(history: tuple[int, ...]) -> int | str:
        return history[0] if len(set(history)) == 1 else names.setdefault(history, f"n{len(names)}")

    axes = [list(map(axis_for, zip(*each, strict=True))) for each in zip(*seen, strict=True)]
    # A window may need more than one element, and a table of positions may end.
    tried: list[dict[str, list[int]]] = [{}]
    for lower, higher in ((True, True), (False, True), (True, False), (False, False)):
        ranges = {
            name: [
                min(1, *past) if lower else min(past),
                room_for(max(past)) if higher else max(past),
            ]
            for past, name in names.items()
        }
        if ranges not in tried:
            tried.append(ranges)
            yield Sizes(axes, ranges, seen)
    yield Sizes([list(shape) for shape in shapes], {}, [exact])
