"""The kernel suite on --target. tests/gpu has the variants that only a GPU can run."""

import pytest

from tests.support.kernels import CPU_PROGRAMS


@pytest.mark.kernels
@pytest.mark.parametrize("program", CPU_PROGRAMS, ids=str)
def test_kernels(ingot, check_cases, case_pattern, program):
    check_cases(program.compiler(ingot), program.cases(case_pattern), "Kernel cases")
