"""Notices that weights have changed since they were compiled in."""

from __future__ import annotations

import ctypes
import operator
import types
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

SAMPLED_WORDS = 16
WORD = 4
version_of = operator.attrgetter("_version")


def words_at(address: int, count: int, device: Any) -> Any:
    """A tensor over memory that it does not own, and of which only parts need exist."""
    if device.type == "cpu":
        return torch.frombuffer((ctypes.c_int32 * count).from_address(address), dtype=torch.int32)
    interface = {"shape": (count,), "typestr": "<i4", "data": (address, False), "version": 2}
    return torch.as_tensor(types.SimpleNamespace(__cuda_array_interface__=interface), device=device)


def sampled_addresses(weights: Sequence[Any]) -> NDArray[np.int64]:
    """Of a few words in each weight, in order."""
    random, places = np.random.default_rng(0), [np.zeros(0, np.int64)]
    for weight in (weight for weight in weights if weight.numel() > 0):
        axes = zip(weight.shape, weight.stride(), strict=True)
        picks = sum(
            (random.integers(0, n, SAMPLED_WORDS) * step for n, step in axes), np.zeros(1, int)
        )
        size = weight.element_size()
        places.append(weight.data_ptr() + picks * size + random.integers(0, size, len(picks)))
    return np.unique(np.concatenate(places) // WORD) * WORD


class WeightWatch:
    """For weights that are still at the same addresses.

    PyTorch counts the changes to a tensor, except those made through `.data`. For these, each run
    compares the words at `places` with `values`.
    """

    def __init__(self, weights: Sequence[Any], device: Any) -> None:
        self._counted = not any(weight.is_inference() for weight in weights)
        self._versions, self._device = self._versions_of(weights), device
        self.places = sampled_addresses(weights)
        self.values = self._sample()

    def _versions_of(self, weights: Sequence[Any]) -> list[int]:
        return list(map(version_of, weights)) if self._counted else []

    def _sample(self) -> NDArray[np.int32]:
        if len(self.places) == 0:
            return np.zeros(0, np.int32)
        offsets = (self.places - self.places[0]) // WORD
        memory = words_at(int(self.places[0]), int(offsets[-1]) + 1, self._device)
        return np.asarray(memory.take(torch.from_numpy(offsets).to(self._device)).numpy(force=True))

    def has_same_versions(self, weights: Sequence[Any]) -> bool:
        return self._versions_of(weights) == self._versions

    def has_same_sample(self) -> bool:
        """For when there is no run to tell. It waits for the GPU."""
        return np.array_equal(self._sample(), self.values)
