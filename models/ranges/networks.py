"""Networks with open dimensions and seeded weights, written as an exporter would write them."""

from __future__ import annotations

import numpy as np
import onnx
from onnx import TensorProto

from models.harness.sketch import Sketch

VOCABULARY, POSITIONS = 1000, 512


def encoder(width: int = 384, layers: int = 6, heads: int = 12) -> onnx.ModelProto:
    """BERT's layers. The default sizes are MiniLM's."""
    s = Sketch("encoder", opset=18)
    example, dims = np.zeros((1, 1), np.int64), ["batch_size", "sequence_length"]
    ids, mask = (s.input(name, example, dims) for name in ("input_ids", "attention_mask"))
    rows = s.op("Shape", ids)
    length = s.op("Slice", rows, s.const([1]), s.const([2]))
    by_heads = s.op("Concat", rows, s.const([heads, width // heads]), axis=0)
    whole = s.op("Concat", rows, s.const([width]), axis=0)

    def norm(x: str) -> str:
        gain = s.const(s.uniform(width, low=0.8, high=1.2))
        return s.op("LayerNormalization", x, gain, s.weight(width, terms=100))

    def head_rows(x: str, *order: int) -> str:
        return s.transpose(s.op("Reshape", s.linear(x, width, width), by_heads), *order)

    places = s.op("Slice", s.weight(POSITIONS, width), s.const([0]), length)
    x = norm(s.op("Add", s.op("Gather", s.weight(VOCABULARY, width), ids), places))
    shown = s.op("Cast", s.op("Unsqueeze", mask, s.const([1, 2])), to=TensorProto.FLOAT)
    bias = s.op("Mul", s.op("Sub", s.const(1.0), shown), s.const(np.finfo(np.float32).min))
    for _ in range(layers):
        scores = s.op("MatMul", head_rows(x, 0, 2, 1, 3), head_rows(x, 0, 2, 3, 1))
        scores = s.op("Add", s.op("Div", scores, s.const((width // heads) ** 0.5)), bias)
        mixed = s.op("MatMul", s.op("Softmax", scores), head_rows(x, 0, 2, 1, 3))
        mixed = s.op("Reshape", s.transpose(mixed, 0, 2, 1, 3), whole)
        x = norm(s.op("Add", x, s.linear(mixed, width, width)))
        wide = s.linear(x, width, 4 * width)
        gate = s.op("Add", s.op("Erf", s.op("Div", wide, s.const(2**0.5))), s.const(1.0))
        active = s.op("Mul", s.op("Mul", wide, gate), s.const(0.5))
        x = norm(s.op("Add", x, s.linear(active, 4 * width, width)))
    s.result("last_hidden_state", "Identity", x)
    return s.model()


def convolutional(width: int = 16) -> onnx.ModelProto:
    """Padding could reach its results through borders, pools, a norm, a resize or a mean."""
    s = Sketch("convolutional", opset=18)

    def unit(x: str, inputs: int, outputs: int, window: int = 3, stride: int = 1) -> str:
        filters = s.weight(outputs, inputs, window, window, terms=inputs * window**2 // 2)
        bias = s.weight(outputs, terms=4)
        y = s.op("Conv", x, filters, bias, pads=[window // 2] * 4, strides=[stride] * 2)
        return s.op("Mul", y, s.op("Sigmoid", y))

    images = s.input("images", s.normal(1, 3, 1, 1), ["batch", 3, "height", "width"])
    fine = unit(images, 3, width, stride=2)
    x = s.op("MaxPool", fine, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = s.op("Add", x, unit(x, width, width))
    x = unit(x, width, 2 * width, stride=2)
    x = s.op("InstanceNormalization", x, s.weight(2 * width), s.weight(2 * width))
    coarse = s.op("AveragePool", x, kernel_shape=[3, 3], pads=[1] * 4)
    enlarged = s.op("Resize", coarse, "", s.const([1.0, 1.0, 2.0, 2.0]), mode="linear")
    s.result("map", "Identity", unit(enlarged, 2 * width, 8, window=1))
    mean = s.op("Flatten", s.op("GlobalAveragePool", unit(coarse, 2 * width, 2 * width)))
    s.result("classes", "Identity", s.linear(mean, 2 * width, 10))
    return s.model()
