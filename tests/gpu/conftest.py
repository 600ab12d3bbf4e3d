"""Every test in this folder needs a GPU, and compiles for it."""

import pytest


@pytest.fixture(scope="session")
def gpu_ingot(gpu, compiler, pytestconfig):
    target = pytestconfig.getoption("target")
    return compiler.for_target("auto" if target == "cpu" else target)


@pytest.fixture(scope="session")
def programs_folder(tmp_path_factory, pytestconfig):
    """Shared by all of xdist's workers, so that a program is compiled once."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if hasattr(pytestconfig, "workerinput") else base) / "programs"
    folder.mkdir(exist_ok=True)
    return folder
