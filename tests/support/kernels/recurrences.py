"""Recurrent layers."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from models.harness.sketch import Builders, Sketch

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def layer(
    c: Sketch, kind: str, steps: int, batch: int, hidden: int, *, full: bool = False, **attrs: Any
) -> None:
    """A `full` layer has lengths, first states and peepholes, and gives its last states."""
    directions = 2 if attrs.get("direction") == "bidirectional" else 1
    rows, states = GATES[kind] * hidden, 2 if kind == "LSTM" else 1
    inputs = [c.random(steps, batch, 24), c.weight(directions, rows, 24, terms=24)]
    inputs += [
        c.weight(directions, rows, hidden, terms=2 * hidden),
        c.weight(directions, 2 * rows, terms=9),
    ]
    if full:
        inputs.append(c.feed(c.rng.integers(1, steps + 1, batch).astype(np.int32)))
        inputs += [c.random(directions, batch, hidden, scale=0.5) for _ in range(states)]
        inputs += [c.weight(directions, 3 * hidden, terms=9)] if kind == "LSTM" else []
    c.outputs += c.multi(kind, inputs, 1 + states if full else 1, hidden_size=hidden, **attrs)


def spoiled_row(c: Sketch) -> None:
    """A NaN of all ones is what the kernel takes for a value that is yet to come."""
    layer(c, "RNN", 5, 2, 16, activations=["Affine"], activation_alpha=[1.0], activation_beta=[0.0])
    c.feeds["x0"][1, 0].view(np.uint8)[:] = 0xFF


LAYERS: Builders = {
    "lstm": partial(layer, kind="LSTM", steps=9, batch=8, hidden=64),
    "lstm_full": partial(
        layer, kind="LSTM", steps=6, batch=11, hidden=37, full=True, direction="bidirectional"
    ),
    "gru": partial(
        layer, kind="GRU", steps=7, batch=1, hidden=100, full=True, linear_before_reset=1
    ),
    "gru_two_products": partial(layer, kind="GRU", steps=35, batch=2, hidden=8),
    "rnn": partial(layer, kind="RNN", steps=5, batch=3, hidden=20, direction="reverse", clip=1.0),
    "rnn_spoiled_row": spoiled_row,
}
LARGE: Builders = {
    "lstm_long": partial(layer, kind="LSTM", steps=300, batch=8, hidden=512),
    "gru_many_rows": partial(
        layer, kind="GRU", steps=40, batch=150, hidden=328, linear_before_reset=1
    ),
}
