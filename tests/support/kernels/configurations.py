"""Programs that together hold every configuration that the cost models offer for a kind of kernel.

A tuning file gives each problem one choice, so a family has many problems that differ in one size.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from models.harness.case import Case, write
from models.harness.compare import EXACT, ROUNDING
from models.harness.ingot import Ingot
from models.harness.sketch import Sketch
from tests.support.kernels import (
    attention,
    convolutions,
    joined,
    layers,
    levels,
    movement,
    quantized,
    recurrences,
    reductions,
    whole_heads,
    whole_rows,
)
from tests.support.kernels.products import gate_up


@dataclass(frozen=True)
class Family:
    """`build` takes a number from 0 up. Only what holds `problem` and matches `choice` is swept."""

    problem: str
    build: Callable[[Sketch, int], None]
    element: str = "fp16"
    # With few multiprocessors, a small problem gets the configurations of a large one.
    multiprocessors: int = 132
    choice: str = ""


def residual(c: Sketch, i: int) -> None:
    c.out("Add", c.linear(c.random(300 + i, 712), 712, 272), c.random(300 + i, 272))


def between_norms(c: Sketch, i: int, k: int = 736) -> None:
    """The second product takes the sums of one norm, and makes those of the next."""
    x = layers.layer_norm(c, c.linear(c.random(300 + i, 16), 16, k), k)
    c.out("Identity", c.linear(layers.layer_norm(c, c.linear(x, k, 288), 288), 288, 16))


def long_residual(c: Sketch, i: int, m: int, n: int = 776, step: int = 32) -> None:
    k = 1536 + step * i
    c.out("Add", c.linear(c.random(m, k), k, n), c.random(m, n))


def strided(c: Sketch, i: int) -> None:
    convolutions.conv(c, (1, 256, 28, 28), 256 - 8 * i, (3, 3), strides=[2, 2])


# The next three keep to sizes with as many tiles, since only the best tilings are candidates.
def windows(c: Sketch, i: int) -> None:
    image = (2, 40 + i // 4 % 4 * 8, 29 + i // 16 % 2, 30 - i // 32)
    convolutions.expanded(c, image, 136 + i % 4 * 8, (3, 3))


def first_layer(c: Sketch, i: int) -> None:
    convolutions.stem_and_pool(c, 62 + i // 4 % 2 * 2, 66 + i // 8 * 2, 64 - i % 4 * 8)


def floored(c: Sketch, x: str, steps: int) -> str:
    """More work in the epilogue makes another problem of the same size."""
    for step in range(steps):
        x = c.op("Max", x, c.const(-4 + step / 4))
    return x


def thin_layer(c: Sketch, i: int, outputs: int = 16) -> None:
    x = convolutions.layer(c, c.random(2, 16, 31 + i % 2, 59 + i // 2 % 2), 16, outputs, (3, 3))
    c.out("Identity", floored(c, x, i // 4))


def large_first_layer(c: Sketch, i: int) -> None:
    x = c.random(2, 3, 62 + i % 2 * 2, 66 + i // 2 % 2 * 2)
    x = floored(c, convolutions.layer(c, x, 3, 56, (7, 7), strides=[2, 2]), i // 4)
    c.out("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)


def first_layer_of_levels(c: Sketch, i: int) -> None:
    x = c.random(2, 3, 62 + i % 2 * 2, 66 + i // 2 % 2 * 2)
    x = levels.requantized(c, x, 2**-5, np.uint8(120))
    x = c.op("Conv", x, levels.exact_weights(c, 64, 3, 7, 7, axis=0), pads=[3] * 4, strides=[2, 2])
    x = levels.requantized(c, floored(c, x, i // 4), 2**-4, np.uint8(100))
    x = c.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    c.out("QuantizeLinear", x, c.const(np.float32(2**-4)), c.const(np.uint8(100)))


def short_product(c: Sketch, i: int) -> None:
    k = 2504 + 8 * (i // 8)
    c.out("Add", c.linear(c.random(17 + i % 8, k), k, 272), c.random(17 + i % 8, 272))


def sliding(c: Sketch, i: int) -> None:
    x = c.random(3, 128, 9, 13 + i)
    c.out("Add", convolutions.layer(c, x, 128, 128, (3, 3)), x)


def grouped(channels: int) -> Callable[[Sketch, int], None]:
    def build(c: Sketch, i: int) -> None:
        x = convolutions.layer(c, c.random(2, 8, 19, 21 + i), 8, 3 * channels, (1, 1))
        y = c.op("Add", convolutions.layer(c, x, 3 * channels, 3 * channels, (3, 3), group=3), x)
        # A last layer keeps the groups' results channels-last, as boxes need them.
        c.out("Identity", convolutions.layer(c, y, 3 * channels, 8, (1, 1)))

    return build


def sliding_half_rows(c: Sketch, i: int) -> None:
    options = {"dilations": [2, 3], "strides": [2, 1], "pads": [1, 4, 0, 7]}
    convolutions.conv(c, (2, 96, 9, 40 + i), 40, (2, 4), **options)


def shortcut(c: Sketch, i: int) -> None:
    kept = convolutions.layer(c, c.random(3, 128, 7, 13 + i), 128, 272, (1, 1))
    x = c.random(3, 192, 13, 26 + 2 * i)
    total = c.op("Add", kept, convolutions.layer(c, x, 192, 272, (1, 1), strides=[2, 2]))
    c.out("Identity", c.transpose(total, 0, 2, 3, 1))


def shallow_residual(c: Sketch, i: int) -> None:
    m, k = 1600 + i % 60, 200 + 8 * (i // 60)
    c.out("Add", c.linear(c.random(m, k), k, 184), c.random(m, 184))


def shallow_windows(c: Sketch, i: int) -> None:
    convolutions.conv(c, (3, 64, 19, 22 + i), 56, (3, 3), pads=[1] * 4)


def residual_levels(c: Sketch, i: int) -> None:
    m, k = 800 + i % 30, 144 + 16 * (i // 30)
    x, before = (levels.requantized(c, c.random(m, n), 2**-5, np.int8(-7)) for n in (k, 240))
    total = c.op("Add", c.op("MatMul", x, levels.exact_weights(c, k, 240, axis=1)), before)
    c.out("QuantizeLinear", total, c.const(np.float32(2**-5)), c.const(np.int8(3)))


def among_others(c: Sketch, i: int) -> None:
    """The result and one residual are parts of wider tensors, and there is a second residual."""
    m = 800 + i
    total = c.op("Add", c.linear(c.random(m, 72), 72, 200), c.slice(c.random(m, 256), 1, 40, 240))
    c.out("Concat", c.random(m, 24), c.op("Mul", total, c.random(m, 200)), axis=1)


def coarse_sums(k: int) -> Callable[[Sketch, int], None]:
    return lambda c, i: levels.float8_to_levels(c, 300 + i, k, 272)


def integers(c: Sketch, i: int) -> None:
    levels.integer_matmul(c, np.int8, np.int8, 300 + i, 1040, 272)


def float8(c: Sketch, i: int) -> None:
    levels.float8_matmul(c, levels.E4M3, levels.E4M3, 300 + i, 1040, 272)


def packed(rows: int) -> Callable[[Sketch, int], None]:
    return lambda c, i: quantized.packed_linear(c, rows, 2080, 72 + i, zeros="packed")


FAMILIES = {
    "products": Family("product", residual),
    "between_norms": Family("k=736", between_norms),
    "summed": Family("front", lambda c, i: joined.added(c, 300 + i, 192, 512, 272)),
    "pairs": Family("pair", lambda c, i: joined.residual_between(c, 64000 + i, 32, 256, 40)),
    "convolutions": Family("product", strided),
    "windows": Family("patches", windows),
    "first_layers": Family("patches", first_layer),
    "thin_layers": Family("patches", thin_layer),
    "large_first_layers": Family(
        "patches", large_first_layer, multiprocessors=1, choice="multipro"
    ),
    "large_thin_layers": Family("patches", thin_layer, multiprocessors=1, choice="multipro"),
    "large_first_levels": Family("patches", first_layer_of_levels, "fp32", 1, "multipro"),
    "floats": Family("product", residual, "fp32"),
    "integers": Family("product", integers, "fp32"),
    "float8": Family("product", float8),
    "vectors": Family("product", lambda c, i: gate_up(c, 1, 4104, 40 + i, normed=True)),
    "packed_vectors": Family("product", packed(1)),
    "packed_rows": Family("product", packed(140)),
    "attention": Family(
        "attention", lambda c, i: attention.attention(c, 70 + i, 300, mask="causal")
    ),
    "short_attention": Family(
        "attention", lambda c, i: attention.attention(c, 70 + i, 250, size=32)
    ),
    "padded_attention": Family(
        "attention",
        lambda c, i: attention.attention(
            c, 640 + i, 333, size=40, batch=10, heads=2, mask="key_kinds"
        ),
    ),
    "query_spans": Family(
        "attention",
        lambda c, i: attention.attention(
            c, 400 + i, 333, size=40, batch=8, heads=4, mask="query_kinds"
        ),
    ),
    "deep_attention": Family(
        "attention", lambda c, i: attention.attention(c, 70 + i, 140, size=256)
    ),
    # The splits' results take more shared memory than their tiles.
    "wide_values": Family(
        "attention",
        lambda c, i: attention.attention(c, 70 + i, 300, size=16, value_size=64),
        choice="attention_mma.*key_splits=[248]",
    ),
    "decode": Family("attention", lambda c, i: attention.attention(c, 1, 300 + i)),
    "shared_decode": Family(
        "attention", lambda c, i: attention.attention(c, 1, 300 + i, batch=20, heads=8, share=4)
    ),
    "deep_shared_decode": Family(
        "attention",
        lambda c, i: attention.attention(c, 1, 130 + i, size=256, heads=6, share=6),
        multiprocessors=2,
        choice="direct",
    ),
    "float_attention": Family(
        "attention",
        lambda c, i: attention.attention(c, 70 + i, 300, size=128, mask="causal"),
        "fp32",
    ),
    "recurrences": Family("recurrence", lambda c, i: recurrences.layer(c, "LSTM", 6, 30, 200 - i)),
    "rows": Family("along", lambda c, i: reductions.layer_norm(c, (37 + i, 1000))),
    "pointwise": Family("pointwise", lambda c, i: movement.pointwise(c, (37 + i, 1000))),
}
# For mma.sync from sm_80 on. The first has more tiles than a GPU has multiprocessors.
persistent = partial(Family, "product", choice="persistent")
PERSISTENT = {
    "many_long_sums": persistent(partial(long_residual, m=7000)),
    "whole_tiles": persistent(partial(long_residual, m=7296, n=768, step=64)),
    "long_sums": persistent(partial(long_residual, m=300), "bf16"),
    "long_gates": persistent(lambda c, i: gate_up(c, 768, 768 + 32 * i, 384)),
    "long_between_norms": persistent(partial(between_norms, k=1568)),
    "long_integers": persistent(
        lambda c, i: levels.integer_matmul(c, np.int8, np.int8, 300 + i, 3136, 272), "fp32"
    ),
}
# Only wgmma has other configurations for these, and for large products.
WGMMA = {
    "sliding": Family("product", sliding, multiprocessors=2, choice="slides"),
    "sliding_half_rows": Family("product", sliding_half_rows, multiprocessors=2, choice="slides"),
    "groups": Family("batch=3", grouped(32), multiprocessors=4, choice="tile_n=32"),
    "wide_groups": Family("batch=3", grouped(64), multiprocessors=4, choice="tile_n=64.*slides"),
    "short_products": Family("product", short_product, choice="rows"),
    "whole_sums": Family("product", coarse_sums(720), multiprocessors=2, choice="sum_steps"),
    "sums_in_runs": Family("product", coarse_sums(2192), choice="sum_steps"),
    "large_products": Family("product", residual, multiprocessors=2),
    "kept_weights": Family("product", shallow_residual, multiprocessors=6, choice="keeps_b"),
    "kept_windows": Family("product", shallow_windows, multiprocessors=2, choice="slides.*keeps_b"),
    "byte_boxes": Family("product", residual_levels, "fp32", 2, "cluster_m=1.*boxes"),
    "narrow_boxes": Family("product", among_others, multiprocessors=2, choice="tile_n=96.*boxes"),
    "gated_boxes": Family(
        "product", lambda c, i: gate_up(c, 800 + i, 72, 104), "bf16", 2, "tile_m=128.*m=1.*boxes"
    ),
    "longest_rows": Family(
        "whole", lambda c, i: whole_rows.norm_in_place(c, 1100 + i, 136, 384), multiprocessors=2
    ),
    "short_rows": Family(
        "whole", lambda c, i: whole_rows.norm_beside(c, 2100 + i, 72, 96), "bf16", 2
    ),
    "wgmma_pairs": Family(
        "pair", lambda c, i: joined.mlp(c, 1400 + i, 72, 768, 88), "bf16", 2, "pair_wgmma"
    ),
    "long_heads": Family(
        "heads", lambda c, i: whole_heads.sequences(c, (9 + i, 4, 119, 32), mask="holes"), "bf16", 4
    ),
    "short_heads": Family(
        "heads", lambda c, i: whole_heads.sequences(c, (15 + i, 2, 64, 64), 136), multiprocessors=4
    ),
    "gathered_heads": Family(
        "heads", lambda c, i: whole_heads.windows(c, 2 + i, 2), multiprocessors=2
    ),
    "large_shortcuts": Family("front", shortcut, multiprocessors=2),
    "large_between_norms": Family("k=736", between_norms, multiprocessors=2),
    "large_floats": Family("product", residual, "fp32", multiprocessors=2),
    "large_integers": Family("product", integers, "fp32", multiprocessors=2),
    "large_float8": Family("product", float8, multiprocessors=2),
    "wide_thin_layers": Family("patches", lambda c, i: thin_layer(c, i, 56), "fp16", 1, "wgmma"),
    "rounded_attention": Family(
        "rounded", lambda c, i: levels.rounded_attention(c, np.int8, 20 + i, 150, 1), choice="wgmma"
    ),
    "chained_attention": replace(FAMILIES["padded_attention"], multiprocessors=2, choice="chains"),
}


class Sweep:
    def __init__(self, ingot: Ingot, family: Family, folder: Path) -> None:
        self.ingot, self.family, self.folder = ingot, family, folder

    def case(self, number: int) -> Case:
        sketch = Sketch(f"copy_{number}", self.family.element)
        sketch.opsets[quantized.MICROSOFT] = 1
        self.family.build(sketch, number)
        return sketch.finish(EXACT if sketch.exact else ROUNDING[self.family.element])

    def tuned(self, lines: list[str]) -> Ingot:
        header = f"target {self.ingot.target} multiprocessors={self.family.multiprocessors}"
        path = self.folder / "choices.tuning"
        path.write_text("\n".join(["ingot-tuning 1", header, *lines, ""]))
        return self.ingot.with_flags("--tuning", str(path))

    def candidates(self, case: Case) -> dict[str, str]:
        """From each candidate for the case's kernel to the line that chooses it."""
        write([case], self.folder)
        dump = self.folder / f"{case.name}.ir"
        self.tuned([]).emit(self.folder / "model.onnx", self.folder / "tree", "--dump-ir", dump)
        lines = next(dump.glob("*kernels*")).read_text().splitlines()
        return {
            line.split(" -> ")[1]: line
            for line in lines
            if " -> " in line
            and self.family.problem in line.split(" -> ")[0]
            and re.search(self.family.choice, line.split(" -> ")[1])
        }

    def part(self, index: int, parts: int) -> tuple[Ingot, list[Case], list[str]]:
        """A compiler, cases, and the candidates that it gives them: every `parts`-th of all."""
        wanted = list(self.candidates(self.case(0)))[index::parts]
        left, cases, lines = list(wanted), [], []
        offers = [self.candidates(self.case(number)) for number in range(len(wanted))]
        # Larger cases lack some candidates, so the rarest go first.
        left.sort(key=lambda choice: sum(choice in offered for offered in offers))
        for number in range(2 * len(wanted)):
            if not left:
                break
            case = self.case(number)
            offered = offers[number] if number < len(offers) else self.candidates(case)
            if choice := next((choice for choice in left if choice in offered), None):
                left.remove(choice)
                cases.append(case)
                lines.append(offered[choice])
        assert not left, f"no case took {left}"
        return self.tuned(lines), cases, wanted
