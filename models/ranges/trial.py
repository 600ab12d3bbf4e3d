"""A model with its ranges, and random sizes and inputs for it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx

from models.harness.compare import Array
from models.harness.ingot import Ingot

Sizes = dict[str, int]


def dim_flags(sizes: Sizes) -> list[str]:
    return [f"--dim={name}={size}" for name, size in sizes.items()]


def sizes_text(sizes: Sizes) -> str:
    return " ".join(f"{name}={size}" for name, size in sizes.items())


@dataclass
class Trial:
    ingot: Ingot
    model: Path
    ranges: dict[str, range]
    work: Path
    rungs: int | None = None

    @cached_property
    def declared_inputs(self) -> list[onnx.ValueInfoProto]:
        return list(onnx.load(self.model, load_external_data=False).graph.input)

    @property
    def input_names(self) -> list[str]:
        return [value.name for value in self.declared_inputs]

    def range_flags(self) -> list[str]:
        flags = [f"--dim={name}={r[0]}..{r[-1]}:{r.step}" for name, r in self.ranges.items()]
        return flags + ([f"--rungs={self.rungs}"] if self.rungs else [])

    def random_sizes(self, count: int, seed: int) -> list[Sizes]:
        """Uniform, with each dimension's draws spread evenly over its range."""
        rng = np.random.default_rng(seed)
        shares = {
            name: (rng.permutation(count) + rng.random(count)) / count for name in self.ranges
        }
        return [
            {name: sizes[int(shares[name][i] * len(sizes))] for name, sizes in self.ranges.items()}
            for i in range(count)
        ]

    def inputs(self, sizes: Sizes, seed: int) -> dict[str, Array]:
        """Images, or texts of which each ends in its own amount of padding."""
        rng, inputs = np.random.default_rng(seed), {}
        for value in self.declared_inputs:
            tensor = value.type.tensor_type
            shape = [sizes.get(dim.dim_param, dim.dim_value) for dim in tensor.shape.dim]
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            array: Array
            if "mask" in value.name:
                lengths = rng.integers(1, shape[1], (shape[0], 1), endpoint=True)
                array = np.arange(shape[1]) < lengths
            elif np.issubdtype(dtype, np.integer):
                array = rng.integers(0, 2 if "type" in value.name else 1000, shape)
            else:
                array = rng.random(shape)
            inputs[value.name] = array.astype(dtype)
        return inputs
