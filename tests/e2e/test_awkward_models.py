"""Valid models of kinds that other compilers refused or miscompiled."""

import pytest

from tests.support import awkward

BATCHES = awkward.batches()


@pytest.mark.parametrize("label", BATCHES)
def test_awkward(ingot, check_cases, label):
    check_cases(ingot, [awkward.load(name) for name in BATCHES[label]], "Awkward models")
