"""Steps of random graphs that are whole layers, in and near the forms that passes look for."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tests.support.random_steps import MAX_ELEMENTS, SIZES, Steps, Value


class Layers(Steps):
    def divisor(self, size: int) -> int:
        return self.pick([d for d in range(1, size + 1) if size % d == 0])

    def image(self, x: Value) -> Value:
        """With a batch, channels, and one to three more axes."""
        if 3 <= len(x.shape) <= 5:
            return x
        rest, shape = math.prod(x.shape), list[int]()
        for _ in range(2 + self.below(2)):
            shape.append(self.divisor(math.gcd(rest, 2 * 3 * 5 * 7 * 32)) if shape else 1)
            rest //= shape[-1]
        return Value(self.c.reshape(x.name, *shape, rest), (*shape, rest))

    def bias(self, size: int) -> list[str]:
        return [self.weight([size])] * self.below(2)

    def convolution(self, x: Value) -> Value:
        x = self.image(x)
        batch, channels, *extent = x.shape
        window, strides, dilations = (
            [self.pick(options) for _ in extent]
            for options in ((1, 1, 2, 3, 3, 5), (1, 1, 2), (1, 1, 1, 2))
        )
        spans = [(size - 1) * step + 1 for size, step in zip(window, dilations, strict=True)]
        before = [self.below(span) for span in spans]
        after = [span - 1 - pad + self.below(2) for span, pad in zip(spans, before, strict=True)]
        group = self.pick((1, 1, channels, self.divisor(channels)))
        outputs = self.pick(SIZES) if group == 1 else group * self.pick((1, 1, 2, 8))
        shape = (outputs, channels // group, *window)
        operands = x.name, self.weight(shape, math.prod(shape[1:])), *self.bias(outputs)
        options: dict[str, Any] = {
            "pads": before + after,
            "strides": strides,
            "dilations": dilations,
        }
        sides = zip(extent, before, after, spans, strides, strict=True)
        result = (
            batch,
            outputs,
            *((size + a + b - span) // step + 1 for size, a, b, span, step in sides),
        )
        return Value(self.c.op("Conv", *operands, group=group, **options), result)

    def joined_branches(self, x: Value) -> Value:
        """A convolution of several values' channels."""
        x = self.image(x)
        parts = [self.pick((x, self.unary(x)))] if x.shape[1] % 4 == 0 else []
        for width in (self.pick((8, 8, 12, 16)) for _ in range(2)):
            weight = self.weight((width, x.shape[1], *[1] * len(x.shape[2:])), x.shape[1])
            part = x.resized(self.c.op("Conv", x.name, weight, *self.bias(width)), 1, width)
            parts.append(self.pick((lambda v: v, self.unary, self.binary, self.centre))(part))
        self.values += [part for part in parts if part != x]
        parts += parts[: self.below(4) // 3]
        name = self.c.op("Concat", *(part.name for part in parts), axis=1)
        self.values.append(x.resized(name, 1, sum(part.shape[1] for part in parts)))
        return self.convolution(self.values[-1])

    def transposed_convolution(self, x: Value) -> Value:
        x = self.image(x)
        batch, channels, *extent = x.shape
        window, strides = ([self.pick(o) for _ in extent] for o in ((1, 2, 3, 4), (1, 2, 2, 3)))
        before, after = ([self.below((size + 1) // 2) for size in window] for _ in range(2))
        extra = [self.below(stride) for stride in strides]
        group, filters = self.pick((1, 1, self.divisor(channels))), self.pick(SIZES[:11])
        sides = zip(extent, strides, window, before, after, extra, strict=True)
        result = (
            batch,
            group * filters,
            *((n - 1) * s + k - a - b + e for n, s, k, a, b, e in sides),
        )
        if math.prod(result) > 4 * MAX_ELEMENTS:
            return self.pool(x)
        weight = self.weight((channels, filters, *window), 2 * channels // group)
        operands = x.name, weight, *self.bias(group * filters)
        options: dict[str, Any] = {
            "pads": before + after,
            "strides": strides,
            "output_padding": extra,
        }
        return Value(self.c.op("ConvTranspose", *operands, group=group, **options), result)

    def pool(self, x: Value) -> Value:
        x = self.image(x)
        window = [min(size, self.pick((2, 3, 5))) for size in x.shape[2:]]
        strides, pads = (
            [self.pick((1, 2)) for _ in window],
            [self.below(k // 2 + 1) for k in window],
        )
        pads = [min(pad, size - 1) for pad, size in zip(pads, window, strict=True)]
        options: dict[str, Any] = {"kernel_shape": window, "strides": strides, "pads": pads * 2}
        if self.below(2):
            name = self.c.op("MaxPool", x.name, **options)
        else:
            name = self.c.op("AveragePool", x.name, count_include_pad=self.below(2), **options)
        sides = zip(x.shape[2:], pads, window, strides, strict=True)
        return Value(name, (*x.shape[:2], *((n + 2 * p - k) // s + 1 for n, p, k, s in sides)))

    def resize(self, x: Value) -> Value:
        if len(x.shape) != 4:
            return self.pool(x)
        shape = (
            *x.shape[:2],
            *(self.pick((2 * size, size + 3, size // 2 + 1)) for size in x.shape[2:]),
        )
        mode = self.pick(("nearest", "linear"))
        options = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        options = options if mode == "nearest" else {}
        return Value(
            self.c.op("Resize", x.name, "", "", self.c.const(shape), mode=mode, **options), shape
        )

    def channel_norm(self, x: Value) -> Value:
        c, x = self.c, self.image(x)
        if self.below(2):
            gain, bias, mean = (self.weight(x.shape[1:2]) for _ in range(3))
            variance = c.const(c.uniform(x.shape[1], low=0.5, high=2))
            return Value(c.op("BatchNormalization", x.name, gain, bias, mean, variance), x.shape)
        groups = self.divisor(x.shape[1])
        operands = (
            c.reshape(x.name, x.shape[0], groups, -1),
            *(self.fresh([groups]) for _ in range(2)),
        )
        return Value(
            c.reshape(c.op("InstanceNormalization", *operands, epsilon=0.1), *x.shape), x.shape
        )

    def rms_norm(self, x: Value) -> Value:
        c = self.c
        size = c.op("ReduceMean", c.op("Pow", x.name, c.const(2.0)), c.const([self.axis(x)]))
        return Value(c.op("Div", x.name, c.op("Sqrt", c.op("Add", size, c.const(0.125)))), x.shape)

    def linear(self, x: Value, columns: int) -> Value:
        name = self.c.op("MatMul", x.name, self.weight((x.shape[-1], columns), x.shape[-1]))
        for op_type in self.pick(((), ("Add",), ("Add",), ("Mul", "Sub"))):
            name = self.c.op(op_type, name, self.weight([columns]))
        return x.resized(name, len(x.shape) - 1, columns)

    def sibling_products(self, x: Value) -> Value:
        """Products of one value, which may be merged or share an epilogue."""
        columns = self.pick(SIZES)
        first, second = self.linear(x, columns), self.linear(x, self.pick((columns, 24)))
        self.values.append(first)
        if first.shape != second.shape:
            return second
        return Value(self.c.op("Mul", self.unary(first).name, second.name), first.shape)

    def gemm(self, x: Value) -> Value:
        c, rows = self.c, self.divisor(math.prod(x.shape))
        shape = (rows, math.prod(x.shape) // rows)
        first, second, columns = self.below(2), self.below(2), self.pick(SIZES[:13])
        height, depth = shape[:: 1 - 2 * first]
        operands = [
            c.reshape(x.name, *shape),
            self.fresh((depth, columns)[:: 1 - 2 * second], depth),
        ]
        operands.append(self.fresh(self.pick(((columns,), (height, 1), (1,)))))
        name = c.op("Gemm", *operands, transA=first, transB=second, alpha=self.pick((1.0, -0.5)))
        return Value(name, (height, columns))

    def einsum(self, x: Value) -> Value:
        """A weight on the left, summed over any axis, and the result's axes in any order."""
        letters, summed = "abcdefgh"[: len(x.shape)], self.axis(x)
        sizes = dict(zip(letters, x.shape, strict=True)) | {"z": self.pick(SIZES)}
        shared = [a for a in letters if a != letters[summed] and self.below(4) == 0][:1]
        left = [*shared, "z", letters[summed]]
        result = [
            str(a) for a in self.c.rng.permutation([a for a in sizes if a != letters[summed]])
        ]
        weight = self.fresh([sizes[a] for a in left], x.shape[summed])
        equation = f"{''.join(left)},{letters}->{''.join(result)}"
        name = self.c.op("Einsum", weight, x.name, equation=equation)
        return Value(name, tuple(sizes[a] for a in result))

    def self_attention(self, x: Value) -> Value:
        c, heads, depth = self.c, self.pick((1, 2, 3)), self.pick((8, 16, 20, 24, 64))
        if len(x.shape) < 2 or math.prod(x.shape[:-1]) * max(x.shape[-2], depth) > MAX_ELEMENTS:
            return self.sibling_products(x)
        length = x.shape[-2]
        q, k, v = (
            c.transpose(
                c.reshape(self.linear(x, heads * depth).name, -1, length, heads, depth), *order
            )
            for order in ((0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3))
        )
        scores = c.op("Mul", c.op("MatMul", q, k), c.const(0.5 / depth))
        distance = np.arange(length) - np.arange(length)[:, None]
        visible = self.pick(
            (distance <= 0, abs(distance) < 3, (distance <= 0) | (distance % 5 == 2))
        )
        hidden = self.pick((-math.inf, -65504.0, -1e4))
        mask = self.below(3)
        if mask == 1:
            scores = c.op("Add", scores, c.const(np.where(visible, 0.0, hidden)))
        elif mask == 2:
            scores = c.op("Where", self.pick((c.const, c.feed))(visible), scores, c.const(hidden))
        mixed = c.transpose(c.op("MatMul", c.op("Softmax", scores), v), 0, 2, 1, 3)
        shape = (*x.shape[:-1], heads * depth)
        return Value(c.reshape(mixed, *shape), shape)
