"""Every configuration that a cost model can choose, with a guarded allocation for each buffer."""

import pytest

from models.harness.ingot import ROOT, execute
from tests.support.kernels.configurations import FAMILIES, PERSISTENT, WGMMA, Sweep

pytestmark = [pytest.mark.gpu, pytest.mark.configurations]

# Later GPUs' programs cannot run here. They get the portable kernels, with the shared memory of
# sm_90 or of sm_89.
TARGETS = {
    "sm_90": ("sm_90",),
    "portable": ("sm_90", "--portable-kernels"),
    "sm_75": ("sm_75",),
    "sm_80": ("sm_80",),
    "sm_86": ("sm_86",),
    "sm_89": ("sm_89",),
}
MANY = (
    "products",
    "summed",
    "between_norms",
    "floats",
    "integers",
    "float8",
    "vectors",
    "packed_rows",
)


def sweeps():
    for target in TARGETS:
        own = {"sm_90": WGMMA, "portable": PERSISTENT, "sm_89": PERSISTENT}.get(target, {})
        for name, family in (FAMILIES | own).items():
            if name == "summed" and target not in ("sm_90", "sm_75", "sm_89"):
                continue  # It has the configurations of products, and one more way to load A.
            if name == "wide_values" and target != "sm_75":
                continue  # The others have two stages of tiles.
            if (target, name) == ("sm_90", "convolutions"):
                continue  # The same configurations as for products.
            if target == "sm_86" and name in (
                "products",
                "between_norms",
                "convolutions",
                "floats",
                "integers",
            ):
                continue  # The same as sm_89's.
            if target == "sm_75" and name in (
                "float8",
                "decode",
                "float_attention",
                "rows",
                "pointwise",
            ):
                continue  # Nothing in them is its own.
            parts = 8 if target == "sm_90" and name in MANY else 3 if name in WGMMA else 1
            if (target, name) == ("portable", "packed_rows"):
                parts = 4  # With clusters it has 144 configurations.
            if name in ("longest_rows", "wgmma_pairs") or name.endswith("_heads"):
                parts = 1  # These have few.
            for part in range(parts):
                yield pytest.param(target, family, part, parts, id=f"{target}-{name}-{part}")


@pytest.mark.parametrize(("target", "family", "part", "parts"), list(sweeps()))
def test_configurations(gpu_ingot, check_cases, tmp_path, target, family, part, parts):
    name, *flags = TARGETS[target]
    ingot = gpu_ingot.for_target(name).with_flags(*flags).with_env(INGOT_GUARD="end")
    ingot, cases, choices = Sweep(ingot, family, tmp_path).part(part, parts)
    assert choices
    dump = tmp_path / "swept.ir"
    check_cases(ingot.with_flags("--dump-ir", str(dump)), cases, "Configurations")
    kernels = next(dump.glob("*kernels*")).read_text()
    assert [choice for choice in choices if f" by {choice}\n" not in kernels] == []


def test_hopper_templates(gpu):
    """The templates with functors of their own, in shapes that the compiler seldom asks for."""
    if "9.0" not in execute(
        "nvidia-smi", ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv"], 30
    ):
        pytest.skip("needs an H100 or H200")
    execute("hopper_templates.sh", [ROOT / "tests/gpu/hopper_templates.sh"], 600)
