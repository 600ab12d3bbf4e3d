"""Results that show each operation's own rounding must be those of plain IEEE arithmetic."""

import numpy as np
import pytest
from onnx import TensorProto

from models.harness.compare import EXACT
from models.harness.sketch import Sketch

ROUNDER = 12582912.0


def twice(c, *shape, scale=1.0):
    values = c.normal(*shape, scale=scale)
    return c.feed(values), c.feed(values.copy())


def equal_squares(c):
    a, b = twice(c, 64)
    c.out("Sqrt", c.op("Sub", c.op("Mul", a, a), c.op("Mul", b, b)))


def cross_product(c):
    (a, b), (p, q) = twice(c, 64, scale=1e4), twice(c, 64, scale=1e4)
    c.out("Sub", c.op("Mul", a, q), c.op("Mul", p, b))
    c.out("Add", c.op("Mul", b, q), c.op("Mul", c.op("Neg", a), p))
    c.out("Add", c.op("Neg", c.op("Pow", a, c.const(2.0))), c.op("Pow", b, c.const(2.0)))


def perpendiculars(c):
    v = c.normal(64, 2, scale=1e3)
    turned = v[:, ::-1] * np.float32([1, -1])
    c.out("ReduceSum", c.op("Mul", c.feed(v), c.feed(turned)), c.const([1]))


def stored_product(c):
    a, b = c.normal(64, scale=1e3), c.normal(64, scale=1e3)
    c.out("Sub", c.op("Mul", c.feed(a), c.feed(b)), c.feed(a * b))
    c.out("Add", c.op("Mul", c.feed(a), c.feed(b)), c.feed(-a * b))
    c.out("Sqrt", c.op("Add", c.op("Mul", c.feed(a), c.const(0.3)), c.feed(-a * np.float32(0.3))))
    c.out("Sign", c.op("Add", c.op("Mul", c.feed(a), c.const(b)), c.const(-a * b)))


def squares_through_views(c):
    a, b = twice(c, 8, 8)
    turned = c.transpose(b, 1, 0)
    squares = c.op("Where", c.feed(np.ones(8, bool)), c.op("Mul", a, a), a)
    c.out("Sub", squares, c.transpose(c.op("Mul", turned, turned), 1, 0))


def variance_of_equal_values(c):
    x = c.feed(np.repeat(c.normal(64, 1, scale=30), 2, 1))
    mean, of_squares = (c.op("ReduceMean", v, c.const([1])) for v in (x, c.op("Mul", x, x)))
    c.out("Sqrt", c.op("Sub", of_squares, c.op("Mul", mean, mean)))


def exact_product(c, columns=8):
    """Eighths times small integers, which sum to the same in any order and any type."""
    x = c.feed((c.rng.integers(-8, 8, (8, 8)) / 8).astype(c.dtype))
    return c.op("MatMul", x, c.const(c.rng.integers(-1, 2, (8, columns)).astype(float)))


def rounded(c, x, rounder=ROUNDER):
    return c.op("Sub", c.op("Add", x, c.const(rounder)), c.const(rounder))


def rounders(c):
    c.outputs.append(rounded(c, c.random(64, scale=9)))
    c.outputs.append(rounded(c, exact_product(c)))
    c.outputs.append(rounded(c, c.op("Add", exact_product(c), c.const(np.arange(8) / 8))))
    c.out("Add", c.op("Sub", exact_product(c), c.const(ROUNDER)), c.const(np.full(8, ROUNDER)))


def rounder_after_learned_weights(c):
    product = c.op("MatMul", c.feed(np.eye(8, dtype=np.float32)), c.const(c.normal(8, 8, scale=9)))
    c.outputs.append(rounded(c, c.op("Mul", product, c.const(c.normal(8)))))


def rounder_after_a_factor(c):
    halves = (np.arange(64, dtype=np.float32) + 0.5) / np.float32(0.7)
    c.outputs.append(rounded(c, c.op("Mul", c.feed(halves), c.const(0.7))))


def whole_quotients(c):
    counts = c.op("Mul", exact_product(c, 16), c.const(8.0))
    c.out("Floor", c.op("Div", counts, c.const(np.arange(3.0, 19))))


def factors_that_overflow(c):
    large = c.op("Mul", exact_product(c), c.const(np.linspace(1e38, 3e38, 8)))
    c.out("IsInf", c.op("Mul", large, c.const(1e-38)))


def signs_of_zero(c):
    x = c.feed(np.float32([-0.0, 0.0, 4, -np.inf]))
    c.out("Reciprocal", c.op("Add", x, c.const(0.0)))
    c.out("Reciprocal", c.op("Sub", x, c.const(-0.0)))
    c.out("Reciprocal", c.op("Pow", x, c.const(0.5)))


def finished(build, element="fp32", expected=None):
    c = Sketch(build.__name__, element)
    build(c)
    return c.finish(EXACT, expected)


def half_rounder(c):
    c.outputs.append(rounded(c, c.feed(np.arange(-32, 32, dtype=np.float16) / 8), 1536.0))


def half_squares(c):
    """One square is rounded on its way to memory."""
    a, b = (c.op("Mul", x, c.const(2.0)) for x in twice(c, 8, 8))
    stored = c.op("Mul", b, b)
    c.out("Cast", c.op("Less", c.op("MatMul", stored, stored), c.const(0.0)), to=TensorProto.INT32)
    c.out("Sqrt", c.op("Sub", c.op("Mul", a, a), stored))


def test_float32(ingot, check_cases):
    builders = [equal_squares, cross_product, stored_product, squares_through_views, rounders]
    builders += [variance_of_equal_values, rounder_after_learned_weights, rounder_after_a_factor]
    builders += [whole_quotients, factors_that_overflow, signs_of_zero, perpendiculars]
    cases = [finished(build) for build in builders] + [finished(half_squares, "fp16")]
    cases.append(
        finished(half_rounder, "fp16", [np.rint(np.arange(-32, 32, dtype=np.float32) / 8)])
    )
    check_cases(ingot, cases, "Rounding cases")


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_a_lower_precision(ingot, check_cases, precision):
    cases = [finished(build) for build in (equal_squares, rounders, whole_quotients)]
    check_cases(ingot.with_flags("--precision", precision), cases, "Rounding cases")
