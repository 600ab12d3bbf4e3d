"""Random graphs against ONNX Runtime. Programs take turns at fp32 and fp16."""

from tests.support.random_graphs import PER_PROGRAM, random_case


def pytest_generate_tests(metafunc):
    first, count = map(metafunc.config.getoption, ("random_seed", "random_graphs"))
    seeds = range(first, first + count)
    batches = [seeds[start : start + PER_PROGRAM] for start in range(0, count, PER_PROGRAM)]
    metafunc.parametrize("seeds", batches, ids=lambda batch: f"{batch[0]}-{batch[-1]}")


def test_random_graphs(ingot, check_cases, seeds):
    cases = [random_case(seed, ("fp32", "fp16")[seed // PER_PROGRAM % 2]) for seed in seeds]
    check_cases(ingot, cases, "Random graphs")
