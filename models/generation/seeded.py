"""Writes a folder for a float16 decoder with random weights, in onnxruntime-genai's operators."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from models.harness.sketch import Sketch

MICROSOFT = "com.microsoft"
POOL, SPACING, DRAWN = "weights.bin", 4096, 1_000_003
TEMPLATE = "{% for message in messages %}{{ message.content }}{% endfor %}"


@dataclass(frozen=True)
class Sizes:
    """By default, Llama 3.2 1B's."""

    layers: int = 16
    vocabulary: int = 128256
    width: int = 2048
    heads: int = 32
    kv_heads: int = 8
    hidden: int = 8192
    positions: int = 2048
    experts: int = 0  # If any, the active ones share `hidden` between them.
    active: int = 0
    bits: int = 16  # 4 quantises the feed-forward layers, in blocks of 32.


class SeededDecoder(Sketch):
    """Every weight is another stretch of one file, so gigabytes of them take a second to make."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__("seeded decoder", "fp16", opset=21)
        self.opsets[MICROSOFT] = 1
        self.sizes, self.depth, self.pool_bytes = sizes, sizes.width // sizes.heads, 0
        ids = self.input("input_ids", np.zeros((1, 1), np.int64), ["batch", "sequence"])
        mask = self.input("attention_mask", np.ones((1, 1), np.int64), ["batch", "total"])
        count = self.op("ReduceSum", mask, self.const([1]), keepdims=0)
        total = self.op("Gather", self.op("Shape", mask), self.const(1))
        lengths = [self.op("Sub", count, self.const(1)), total]
        angles = np.outer(
            np.arange(sizes.positions), 500000.0 ** -(np.arange(0, self.depth, 2) / self.depth)
        )
        self.shared = [self.op("Cast", length, to=TensorProto.INT32) for length in lengths]
        self.shared += [self.const(np.cos(angles)), self.const(np.sin(angles))]
        table = self.stretch(sizes.vocabulary, sizes.width)
        x = self.op("Gather", table, ids)
        for layer in range(sizes.layers):
            x = self.op("Add", x, self.attend(self.normalized(x), layer))
            feed_forward = self.mixture if sizes.experts else self.dense
            x = self.op("Add", x, feed_forward(self.normalized(x)))
        self.op("MatMul", self.normalized(x), self.transpose(table, 1, 0), out="logits")
        self.outputs.insert(0, "logits")

    def stretch(self, *shape: int, element: int = TensorProto.FLOAT16) -> str:
        offset = SPACING * len(self.initializers)
        length = math.prod(shape) * helper.tensor_dtype_to_np_dtype(element).itemsize
        tensor = TensorProto(name=f"w{offset}", dims=shape, data_type=element)
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in {"location": POOL, "offset": offset, "length": length}.items():
            tensor.external_data.add(key=key, value=str(value))
        self.initializers.append(tensor)
        self.pool_bytes = max(self.pool_bytes, offset + length)
        return tensor.name

    def levels(self, *shape: int) -> list[str]:
        """Four-bit weights, and their scales."""
        scales = np.full((*shape[:-1], shape[-1] // 32), 0.25 * self.sizes.width**-0.5)
        packed = self.stretch(*shape[:-1], shape[-1] // 2, element=TensorProto.UINT8)
        return [packed, self.const(scales)]

    def normalized(self, x: str) -> str:
        scale = self.const(np.ones(self.sizes.width))
        return self.op("SimplifiedLayerNormalization", x, scale, epsilon=1e-5)

    def project(self, x: str, inputs: int, outputs: int, bits: int = 16) -> str:
        if bits == 16:
            return self.op("MatMul", x, self.stretch(inputs, outputs))
        weights = self.levels(outputs, inputs)
        self.initializers[-2].dims[:] = [outputs, inputs // 32, 16]
        sizes: dict[str, Any] = {"K": inputs, "N": outputs, "bits": bits, "block_size": 32}
        return self.op("MatMulNBits", x, *weights, domain=MICROSOFT, **sizes)

    def attend(self, x: str, layer: int) -> str:
        sizes, parts = self.sizes, ("key", "value")
        empty = np.zeros((1, sizes.kv_heads, 0, self.depth), np.float16)
        dims: list[int | str] = ["batch", sizes.kv_heads, "past", self.depth]
        pasts = [self.input(f"past_key_values.{layer}.{part}", empty, dims) for part in parts]
        presents = [f"present.{layer}.{part}" for part in parts]
        self.outputs += presents
        packed = self.project(x, sizes.width, (sizes.heads + 2 * sizes.kv_heads) * self.depth)
        node = helper.make_node(
            "GroupQueryAttention",
            [packed, "", "", *pasts, *self.shared],
            [f"attended.{layer}", *presents],
            domain=MICROSOFT,
            num_heads=sizes.heads,
            kv_num_heads=sizes.kv_heads,
            do_rotary=1,
        )
        self.nodes.append(node)
        return self.project(node.output[0], sizes.width, sizes.width)

    def dense(self, x: str) -> str:
        width, hidden, bits = self.sizes.width, self.sizes.hidden, self.sizes.bits
        gate, up = (self.project(x, width, hidden, bits) for _ in range(2))
        gated = self.op("Mul", self.op("Mul", gate, self.op("Sigmoid", gate)), up)
        return self.project(gated, hidden, width, bits)

    def mixture(self, x: str) -> str:
        sizes = self.sizes
        experts, width, hidden = sizes.experts, sizes.width, sizes.hidden // sizes.active
        logits = self.reshape(self.project(x, width, experts), -1, experts)
        attrs: dict[str, Any] = {
            "activation_type": "swiglu",
            "swiglu_fusion": 1,
            "normalize_routing_weights": 1,
        }
        attrs |= {"domain": MICROSOFT, "k": sizes.active}
        first, second = (experts, 2 * hidden, width), (experts, width, hidden)
        if sizes.bits == 16:
            return self.op(
                "MoE", x, logits, self.stretch(*first), "", self.stretch(*second), **attrs
            )
        weights = [*self.levels(*first), "", *self.levels(*second)]
        attrs |= {"expert_weight_bits": sizes.bits, "block_size": 32, "weights_prepacked": 0}
        return self.op("QMoE", x, logits, *weights, **attrs)


def write_tokenizer(path: Path, size: int) -> None:
    """A token for each byte, and then a word for each other id. Chat adds no token."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    alphabet = [chr(code) for code in [*printable, *range(256, 512 - len(printable))]]
    words = alphabet + [f"Ġw{number}" for number in range(len(alphabet), size)]
    level = {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": True,
        "use_regex": True,
    }
    model = {"type": "BPE", "vocab": {word: i for i, word in enumerate(words)}, "merges": []}
    parts = {"version": "1.0", "added_tokens": [], "pre_tokenizer": level, "decoder": level}
    path.write_text(json.dumps({**parts, "model": model}))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": TEMPLATE}
    path.with_name("tokenizer_config.json").write_text(json.dumps(settings))


def write_decoder(folder: Path, sizes: Sizes, *, tokenizer: bool = False) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    decoder = SeededDecoder(sizes)
    drawn = decoder.normal(DRAWN, scale=sizes.width**-0.5).tobytes()
    with (folder / POOL).open("wb") as pool:
        while pool.tell() < decoder.pool_bytes:
            pool.write(drawn)
    outputs = [helper.make_tensor_value_info(n, TensorProto.FLOAT16, None) for n in decoder.outputs]
    onnx.save(decoder.model(outputs), folder / "model.onnx")
    (folder / "config.json").write_text(json.dumps({"max_position_embeddings": sizes.positions}))
    if tokenizer:
        write_tokenizer(folder / "tokenizer.json", sizes.vocabulary)
    return folder
