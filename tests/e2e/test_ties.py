"""A value equals its own copies, whichever kernels compute and store them."""

import pytest

from tests.support.kernels import FLAGS
from tests.support.ties import tie_cases


@pytest.mark.parametrize(
    ("element", "variant"), [("fp32", "default"), ("fp16", "default"), ("fp32", "as_fp16")]
)
def test_each_row_finds_its_maximum(ingot, check_cases, element, variant):
    check_cases(ingot.with_flags(*FLAGS[variant]), tie_cases(element), "Ties")
