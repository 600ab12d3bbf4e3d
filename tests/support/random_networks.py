"""Random convolutional networks, whose channels are joined, cut and shuffled over and over."""

from __future__ import annotations

import math

from tests.support.random_graphs import Generator
from tests.support.random_steps import Value

WIDTHS = (1, 3, 6, 8, 8, 12, 13, 16, 16, 24, 29, 32, 32, 64, 64)
MOST_CHANNELS = 200


class Networks(Generator):
    def generate(self) -> None:
        steps = [self.layer, self.layer, self.depthwise, self.joined, self.dense_block]
        steps += [self.shuffle_units, self.shuffled, self.some_channels, self.activated]
        steps += [self.binary, self.excited, self.channel_norm, self.pool, self.enlarged]
        steps += [self.inverted_residual]
        sides = (self.pick((4, 5, 7, 8, 12, 14, 16)) for _ in range(2))
        shape = (self.pick((1, 1, 2, 3)), self.pick(WIDTHS), *sides)
        self.values.append(Value(self.c.random(*shape), shape))
        self.values.append(self.layer(self.values[0]))
        for _ in range(3 + self.below(6)):
            source = self.values[-1] if self.below(4) else self.pick(self.values)
            step = self.layer if source.shape[1] > MOST_CHANNELS else self.pick(steps)
            self.values.append(step(source))
        self.values.append(self.layer(self.values[-1]))
        self.choose_outputs()

    def windows(self, x: Value, outputs: int, size: int, group: int) -> Value:
        shape = (outputs, x.shape[1] // group, size, size)
        operands = x.name, self.weight(shape, math.prod(shape[1:])), *self.bias(outputs)
        name = self.c.op("Conv", *operands, group=group, pads=[size // 2] * 4)
        return x.resized(name, 1, outputs)

    def layer(self, x: Value, outputs: int = 0) -> Value:
        outputs = outputs or self.pick(WIDTHS)
        group = self.pick((1, 1, 1, self.divisor(math.gcd(x.shape[1], outputs))))
        y = self.windows(x, outputs, self.pick((1, 1, 3)), group)
        return self.activated(y) if self.below(2) else y

    def depthwise(self, x: Value) -> Value:
        return self.windows(x, x.shape[1], self.pick((3, 3, 5, 7)), x.shape[1])

    def activated(self, x: Value) -> Value:
        x = self.channel_norm(x) if self.below(4) == 0 else x
        op_type = self.pick(("Relu", "Relu", "HardSwish", "Elu", "Mish", "Sigmoid"))
        return Value(self.c.op(op_type, x.name), x.shape)

    def concatenated(self, parts: list[Value]) -> Value:
        name = self.c.op("Concat", *(part.name for part in parts), axis=1)
        return parts[0].resized(name, 1, sum(part.shape[1] for part in parts))

    def joined(self, x: Value) -> Value:
        alike = [v for v in self.values if v.shape[2:] == x.shape[2:]]
        parts = [self.pick(alike) for _ in range(1 + self.below(3))]
        parts.insert(self.below(len(parts) + 1), x)
        return self.concatenated(parts)

    def dense_block(self, x: Value) -> Value:
        """Each Concat lists all the parts, or else holds the one before."""
        parts, growth, nests = [x], self.pick((8, 12, 16, 32, 64)), self.below(2)
        for _ in range(2 + self.below(3)):
            part = self.layer(self.activated(x) if self.below(2) else x, growth)
            parts = [x] if nests else parts
            parts.insert(len(parts) if self.below(6) else 0, part)
            x = self.concatenated(parts)
            self.values += [part, x]
        return self.activated(x)

    def channels(self, x: Value, start: int, end: int, step: int = 1) -> Value:
        return x.resized(self.c.slice(x.name, 1, start, end, step), 1, len(range(start, end, step)))

    def some_channels(self, x: Value) -> Value:
        start = self.pick((0, x.shape[1] // 2, self.below(x.shape[1])))
        end = self.pick((x.shape[1], start + 1 + self.below(x.shape[1] - start)))
        return self.channels(x, start, end, self.pick((1, 1, 1, 2)))

    def shuffled(self, x: Value, groups: int = 0) -> Value:
        c, (batch, channels, *sides) = self.c, x.shape
        grouped = c.reshape(x.name, batch, groups or self.divisor(channels), -1, *sides)
        return Value(c.reshape(c.transpose(grouped, 0, 2, 1, 3, 4), *x.shape), x.shape)

    def shuffle_units(self, x: Value) -> Value:
        half = self.pick(WIDTHS)
        x = self.layer(x, 2 * half)
        for _ in range(1 + self.below(4)):
            worked = self.layer(self.channels(x, half, 2 * half), half)
            x = self.shuffled(self.concatenated([self.channels(x, 0, half), worked]), 2)
        return x

    def inverted_residual(self, x: Value) -> Value:
        y = self.layer(x, 4 + self.below(60))
        for _ in range(1 + self.below(3)):
            y = self.pick((self.depthwise, self.activated, self.excited))(y)
        return Value(self.c.op("Add", x.name, self.layer(y, x.shape[1]).name), x.shape)

    def excited(self, x: Value) -> Value:
        means = Value(self.c.op("GlobalAveragePool", x.name), (*x.shape[:2], 1, 1))
        gate = self.c.op("Sigmoid", self.windows(means, x.shape[1], 1, 1).name)
        return Value(self.c.op("Mul", x.name, gate), x.shape)

    def enlarged(self, x: Value) -> Value:
        return self.resize(x) if math.prod(x.shape[2:]) <= 100 else self.pool(x)
