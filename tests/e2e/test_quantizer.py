"""Models as ONNX Runtime's quantiser writes them."""

import re

import numpy as np
import onnx
import pytest
from onnx import helper

from models.harness.case import write
from models.harness.compare import Tolerance
from models.harness.reference import run_as_written
from models.harness.sketch import Sketch
from tests.support.kernels import Program

MICROSOFT = "com.microsoft"
# A value between two levels may round either way, and later layers see that. A level is about 1%
# of a tensor's range, so an error in a zero point or a scale is far outside the limit on the norm.
FEW_LEVELS = Tolerance(typical=0.1, norm=5e-3)


def convolutional(s):
    def conv(x, channels, filters, size, **attrs):
        weight = s.weight(filters, channels, size, size, terms=channels * size * size)
        return s.op("Conv", x, weight, s.weight(filters, terms=9), pads=[size // 2] * 4, **attrs)

    x = s.op("Relu", conv(s.random(2, 3, 18, 18), 3, 32, 3, strides=[2, 2]))
    y = conv(s.op("LeakyRelu", conv(x, 1, 32, 3, group=32)), 32, 32, 3)
    y = s.op("Add", s.op("Mul", y, s.op("Sigmoid", y)), x)
    # The mean of an even number of levels would often be a tie.
    pools = [s.op(op, y, kernel_shape=[3, 3], strides=[2, 2]) for op in ("MaxPool", "AveragePool")]
    y = s.out("Concat", *pools, axis=1)
    pooled = s.reshape(s.op("GlobalAveragePool", y), 2, 64)
    s.out("Gemm", pooled, s.weight(70, 64, terms=64), s.weight(70), transB=1)


def encoder(s):
    ids, segments = (s.feed(s.rng.integers(size, size=(2, 9), dtype=np.int32)) for size in (99, 2))
    tables = [s.weight(rows, 64) for rows in (99, 16, 2)]
    inputs = [ids, segments, *tables, s.weight(64), s.weight(64)]
    x, _ = s.multi("EmbedLayerNormalization", inputs, 2, domain=MICROSOFT)
    weights = s.weight(64, 192, terms=64), s.weight(192, terms=9)
    x = s.op("Attention", x, *weights, s.feed(np.int32([9, 6])), domain=MICROSOFT, num_heads=4)
    s.out("Identity", s.linear(s.op("Relu", s.linear(x, 64, 96)), 96, 64))


def recurrent(s):
    weights = s.weight(2, 128, 24, terms=24), s.weight(2, 128, 32, terms=32), s.weight(2, 256)
    s.out("LSTM", s.random(5, 1, 24), *weights, hidden_size=32, direction="bidirectional")


class OneSample:
    def __init__(self, feeds):
        self.left = [feeds]

    def get_next(self):
        return self.left.pop() if self.left else None


def quantized_case(tool, folder, name, builder, options):
    sketch = Sketch(name, opset=21)
    sketch.opsets[MICROSOFT] = 1
    builder(sketch)
    source, target = folder / f"{name}.onnx", folder / f"{name}.quantized.onnx"
    case = sketch.finish(FEW_LEVELS)
    onnx.save(case.model, source)
    # Seven bits for the weights keep ONNX Runtime's own sums from saturating.
    options = {"reduce_range": True, **options}
    if "quant_format" in options:
        tool.quantize_static(source, target, OneSample(sketch.feeds), **options)
    else:
        extra = {"DefaultTensorType": onnx.TensorProto.FLOAT}
        tool.quantize_dynamic(source, target, extra_options=extra, **options)
    case.model = onnx.load(target)
    del case.model.opset_import[:]
    case.model.opset_import.extend(helper.make_opsetid(*entry) for entry in sketch.opsets.items())
    case.expected = run_as_written(case.model, sketch.feeds)
    return case


def test_models_from_the_quantizer(ingot, check_cases, tmp_path):
    tool = pytest.importorskip("onnxruntime.quantization", exc_type=ImportError)
    form, unsigned = tool.QuantFormat, tool.QuantType.QUInt8
    recipes = {
        "qdq": (convolutional, {"quant_format": form.QDQ, "per_channel": True}),
        "operators": (convolutional, {"quant_format": form.QOperator, "activation_type": unsigned}),
        "dynamic_convolutions": (convolutional, {"weight_type": unsigned}),
        "dynamic_encoder": (encoder, {"per_channel": True}),
        "dynamic_lstm": (recurrent, {}),
    }
    cases = [quantized_case(tool, tmp_path, name, *recipe) for name, recipe in recipes.items()]
    written = {node.op_type for case in cases for node in case.model.graph.node}
    assert written >= {"QLinearConv", "QGemm", "ConvInteger", "MatMulInteger", "QAttention"}
    assert written >= {"DequantizeLinear", "QEmbedLayerNormalization", "DynamicQuantizeLSTM"}
    check_cases(ingot, cases, "Quantised models", tmp_path / "merged")


@pytest.mark.parametrize("target", ["cpu", "sm_90"])
@pytest.mark.parametrize(
    ("group", "name"),
    [
        *(("packed_weights", name) for name in ("bits4", "bits4_gate_up_prompt", "int4_conv")),
        *(("packed_weights", name) for name in ("int8_channels", "packed_tables")),
        ("byte_products", "qdq_gate_up"),
    ],
)
def test_weights_stay_packed(compiler, tmp_path, target, group, name):
    write(Program(group, "fp32").cases(f"^{name}$"), tmp_path)
    summary = compiler.for_target(target).emit(tmp_path / "model.onnx", tmp_path / "tree")
    assert summary["weight_bytes"] < 1.4 * (tmp_path / "model.onnx").stat().st_size


@pytest.mark.parametrize(
    ("group", "element", "name", "templates"),
    [
        ("packed_weights", "fp16", "bits4_gate_up", ["packed"]),
        ("packed_weights", "fp16", "bits4_qkv", ["packed"]),
        ("packed_weights", "fp16", "int4_blocks", ["packed"]),
        ("packed_weights", "fp16", "bits4_gate_up_prompt", ["unpacking_wgmma"]),
        ("packed_weights", "fp16", "bits4_rows_1100", ["unpacking_wgmma"]),
        ("packed_weights", "fp16", "bits4_rows_2100", ["wgmma"]),
        ("packed_weights", "fp16", "bits4_joined_heads", ["unpacking"]),
        ("byte_products", "fp32", "qdq_block", ["patches_mma", "wgmma"]),
        ("byte_products", "fp32", "qdq_qkv", ["wgmma"]),
        ("byte_products", "fp32", "dynamic_qkv", ["wgmma"]),
        ("float8_products", "fp16", "e4m3_half_stages", ["wgmma"]),
        ("byte_products", "fp32", "u8_first_layer", ["patches_mma"]),
        ("convs", "fp16", "last_layer", ["wgmma"]),
    ],
)
def test_products_reach_their_kernels(compiler, tmp_path, group, element, name, templates):
    write(Program(group, element).cases(f"^{name}$"), tmp_path)
    compiler.for_target("sm_90").emit(tmp_path / "model.onnx", tmp_path / "tree")
    code = "".join(path.read_text() for path in (tmp_path / "tree").glob("kernels_*.cu"))
    assert sorted(re.findall(r"launch_contract_(\w+)<", code)) == templates
    if group == "byte_products":
        assert code.count("int8_t;\n  static constexpr int Batch") == len(templates)


@pytest.mark.parametrize(("name", "coarse"), [("e4m3_to_levels", True), ("e4m3_long_sum", False)])
def test_only_quantised_float8_sums_may_run_long(compiler, tmp_path, name, coarse):
    write(Program("float8_products", "fp16").cases(f"^{name}$"), tmp_path)
    flags = ["--dump-ir", tmp_path / "ir"]
    compiler.for_target("sm_90").emit(tmp_path / "model.onnx", tmp_path / "tree", *flags)
    assert ("sum_steps" in next((tmp_path / "ir").glob("*kernels*")).read_text()) == coarse
