"""The kernel suite: small graphs that reach each template's paths, in groups of one program."""

from __future__ import annotations

import re
from dataclasses import dataclass

from models.harness.case import Case
from models.harness.compare import EXACT, ROUNDING
from models.harness.ingot import Ingot
from models.harness.sketch import Builders, Sketch
from tests.support.kernels import (
    attention,
    convolutions,
    experts,
    joined,
    layers,
    levels,
    lines,
    movement,
    products,
    pruned,
    quantized,
    recurrences,
    reductions,
    relative,
    sampling,
    trimmed,
    whole_heads,
    whole_rows,
)

TENSOR_CORE: dict[str, Builders] = {
    "products": products.MATRICES,
    "product_operands": products.OPERANDS,
    "between_products": layers.BETWEEN_PRODUCTS,
    "summed_products": joined.SUMS,
    "convs": convolutions.DENSE,
    "convs_special": convolutions.SPECIAL,
    "windows": convolutions.WINDOWS,
    "thin": convolutions.THIN,
    "attention_sizes": attention.SIZES,
    "attention_masks": attention.MASKS,
}
OTHER: dict[str, Builders] = {
    "product_vectors": products.VECTORS,
    "attention_decode": attention.DECODE,
    "norms": reductions.NORMS,
    "reductions": {**reductions.PLAIN, **convolutions.POOLS},
    "trimmed": trimmed.LAYERS,
    "pruned": pruned.LAYERS,
    "views": movement.VIEWS,
    "indexed": movement.INDEXED,
    "lines": lines.SUMS_AND_SCATTERS,
    "recurrences": recurrences.LAYERS,
    "relative": relative.SMALL,
    "sampling": sampling.SMALL,
}
LARGE: dict[str, Builders] = {
    "large_products": products.LARGE,
    "large_packed": {**quantized.LARGE_PACKED, **levels.LARGE},
    "large_pairs": joined.pairs(joined.MANY_ROWS),
    "large_wgmma_pairs": joined.WGMMA_PAIRS,
    "large_byte_pairs": joined.byte_pairs(joined.MANY_ROWS),
    "large_whole_rows": whole_rows.FOLDED,
    "large_whole_heads": whole_heads.ATTENDED,
    "large_relative": relative.LARGE,
    "large_sampling": sampling.LARGE,
    "large_recurrences": recurrences.LARGE,
    "large_others": {**convolutions.LARGE, **attention.LARGE, **reductions.LARGE, **movement.LARGE},
}
SMALL = TENSOR_CORE | OTHER
BY_NAME = {name: builder for group in SMALL.values() for name, builder in group.items()}
# One case for each template, for variants that need not repeat the whole suite.
MIXED = (
    *("ragged_tiles", "batched_odd", "gate_up", "rows_3", "strided", "inverted_residual"),
    *("causal_odd", "self_attention", "decode", "residual_norm", "sum_columns", "transposed_sum"),
    "norm_before",
)
GROUPS: dict[str, Builders] = {
    **SMALL,
    **LARGE,
    "mixed": {name: BY_NAME[name] for name in MIXED},
    "pairs": joined.pairs(joined.FEW_ROWS),
    "byte_pairs": joined.byte_pairs(joined.FEW_ROWS),
    "infinities": {"operands": products.infinite_operands, "key": attention.infinite_key},
    "suppression": lines.SUPPRESSION,
    "packed_weights": quantized.PACKED,
    "experts": experts.CHOSEN,
    "byte_products": levels.BYTES,
    "float8_products": levels.FLOAT8,
    "rounded_attention": levels.ATTENTION,
    "integers": {
        **products.INTEGERS,
        **convolutions.INTEGERS,
        **reductions.INTEGERS,
        **movement.INTEGERS,
    },
}
FLAGS = {
    "default": (),
    "O0": ("-O0",),
    "as_fp16": ("--precision", "fp16"),
    "as_bf16": ("--precision", "bf16"),
    "as_tf32": ("--precision", "tf32"),
    "portable": ("--portable-kernels",),
    "cublaslt": ("--cublaslt",),
    "sm_75": (),
    "sm_80": (),
    "sm_89": (),
}


@dataclass(frozen=True)
class Program:
    """A group of cases with one element type, compiled in one way."""

    group: str
    element: str
    variant: str = "default"

    def __str__(self) -> str:
        return f"{self.group}-{self.element}-{self.variant}"

    def compiler(self, ingot: Ingot) -> Ingot:
        ingot = ingot.with_flags(*FLAGS[self.variant])
        return ingot.for_target(self.variant) if self.variant.startswith("sm_") else ingot

    def cases(self, pattern: str = "") -> list[Case]:
        lowered = self.variant.startswith("as_")
        rounding = ROUNDING[self.variant.removeprefix("as_") if lowered else self.element]
        cases = []
        for name, builder in GROUPS[self.group].items():
            if re.search(pattern, name):
                sketch = Sketch(name, self.element)
                builder(sketch)
                cases.append(sketch.finish(EXACT if sketch.exact and not lowered else rounding))
        return cases


# The groups that reach sm_75's own loads and tensor-core shapes.
TURING = (*TENSOR_CORE, "product_vectors", "packed_weights")
COMMON_PROGRAMS = [
    *(Program(group, "fp32") for group in (*SMALL, "integers", "packed_weights", "byte_products")),
    *(Program("mixed", "fp32", variant) for variant in ("as_fp16", "as_bf16", "as_tf32")),
    Program("infinities", "fp32"),
    Program("suppression", "fp32"),
    Program("experts", "fp32"),
    Program("mixed", "fp16", "O0"),
    Program("mixed", "bf16"),
]
CPU_PROGRAMS = [*COMMON_PROGRAMS, Program("mixed", "fp16"), Program("float8_products", "fp32")]
GPU_PROGRAMS = [
    *(Program(group, "fp32" if "byte" in group else "fp16") for group in (*LARGE, *SMALL)),
    *(Program("pairs", "fp16", "sm_75"), Program("byte_pairs", "fp32", "sm_75")),
    Program("large_pairs", "bf16", "sm_89"),
    Program("large_relative", "bf16", "sm_89"),
    *(Program(group, "fp16", "portable") for group in TENSOR_CORE),
    *(Program("packed_weights", "fp16", variant) for variant in ("default", "sm_80", "cublaslt")),
    Program("packed_weights", "bf16"),
    *(Program("experts", "fp16", variant) for variant in ("default", "sm_75")),
    Program("experts", "fp32", "as_fp16"),
    Program("packed_weights", "fp32", "as_fp16"),
    Program("packed_weights", "fp16", "portable"),
    Program("byte_products", "fp32", "sm_80"),
    *(Program("float8_products", "fp16", variant) for variant in ("default", "sm_80", "sm_89")),
    *(Program("rounded_attention", "fp16", variant) for variant in ("default", "portable")),
    Program("large_products", "fp32"),
    Program("large_recurrences", "fp32"),
    Program("recurrences", "fp16", "sm_80"),
    *(Program(group, "fp32", "portable") for group in ("mixed", "infinities")),
    Program("mixed", "fp16", "sm_80"),
    *(Program(group, "fp16", "sm_75") for group in (*TURING, "rounded_attention", "recurrences")),
    *(Program(group, "fp32", "sm_75") for group in ("mixed", "byte_products")),
    Program("mixed", "bf16", "portable"),
    Program("products", "fp16", "cublaslt"),
    Program("mixed", "fp32", "cublaslt"),
    *COMMON_PROGRAMS,
]
