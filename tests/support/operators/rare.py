"""Valid nodes, in ONNX's text syntax, with the attributes and inputs that no other case has."""

from __future__ import annotations

import re

import numpy as np
import onnx
from onnx import helper, numpy_helper

from models.harness.compare import Array

# A name is its type and its shape, as in f2_3; n1_0 is the int64 vector [1, 0], and k1 a scalar.
TYPES = {"f": np.float32, "b": np.bool_, "u": np.uint8, "s": np.int8, "i": np.int32}
WINDOW = 'auto_pad="NOTSET", kernel_shape=[2,2], pads=[0,1,0,1], strides=[2,1]'
FILTER = f"{WINDOW}, dilations=[1,2], group=1"
CELL = "hidden_size=2, clip=2.0, activation_alpha=[0.5], activation_beta=[0.1], activations="
QUANTIZED = "u1_2_4_4, f, u"
REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
STEP = (
    "body=step (float[2] old, float[2] row) => (float[2] new, float[2] shown)"
    " {new = Add(old, row) shown = Neg(new)}"
)

NODES = {
    6: [
        *(
            f"{op}<axis=0, broadcast=1>(f2_3, f2)"
            for op in ("Add", "Div", "Mul", "Pow", "Sub", "Greater", "Less")
        ),
        *(f"{op}<axis=0, broadcast=1>(b2_3, b)" for op in ("And", "Or", "Xor", "Equal")),
        "BatchNormalization<is_test=1, spatial=1, momentum=0.5>(f1_2_3, f2, f2, f2, f2)",
        "Dropout<is_test=1, ratio=0.2>(f2)",
        "Gemm<broadcast=1>(f2_2, f2_2, f2)",
        "RNN<output_sequence=1>(f3_1_2, f1_2_2, f1_2_2)",
        "GRU<output_sequence=1>(f3_1_2, f1_6_2, f1_6_2)",
        "LSTM<output_sequence=1>(f3_1_2, f1_8_2, f1_8_2)",
        "Upsample<height_scale=2.0, width_scale=3.0>(f1_2_4_4)",
    ],
    8: [
        *(f"Reduce{kind}<axes=[1]>(f2_3)" for kind in REDUCTIONS),
        "Affine<alpha=2.0, beta=1.0>(f2)",
        "BatchNormalization<spatial=0>(f1_2_3, f2_3, f2_3, f2_3, f2_3)",
        "Clip<min=0.6, max=0.7>(f2_3)",
        "Crop<border=[1,0,1,1]>(f1_2_4_4)",
        "Crop<border=[1,0,0,0], scale=[3,2]>(f1_2_4_4)",
        "DynamicSlice(f2_3, n1, n3, n1)",
        "ImageScaler<scale=2.0, bias=[1.0,3.0]>(f1_2_4_4)",
        "MeanVarianceNormalization<across_channels=1, normalize_variance=0>(f2_2_4_4)",
        "MeanVarianceNormalization(f2_2_4_4)",
        'Pad<pads=[1,0], value=2.0, mode="edge">(f2)',
        "ParametricSoftplus<alpha=2.0, beta=0.5>(f2)",
        "Scale<scale=3.0>(f2)",
        "ScaledTanh<alpha=2.0, beta=0.5>(f2)",
        f'Scan<{STEP}, num_scan_inputs=1, directions=[1]>("", f1_2, f1_3_2) 2',
        "Slice<starts=[1], ends=[3], axes=[1]>(f2_3)",
        "Split<split=[1,2], axis=1>(f2_3) 2",
        "Squeeze<axes=[0]>(f1_2)",
        "TopK<k=2>(f2_3) 2",
        "Upsample<scales=[1.0,2.0]>(f2_3)",
    ],
    23: [
        *(f"Constant<value_{v}>()" for v in ("float=1.0", "floats=[1.0]", "int=1", "ints=[1]")),
        f"ConvInteger<{FILTER}>(u1_2_4_4, u2_2_2_2)",
        "DeformConv<dilations=[1,2], strides=[2,1]>(f1_2_4_4, f2_2_2_2, f1_8_2_2)",
        f'RNN<{CELL}["HardSigmoid"]>(f3_1_2, f1_2_2, f1_2_2)',
        f'GRU<{CELL}["HardSigmoid","Tanh"]>(f3_1_2, f1_6_2, f1_6_2)',
        f'LSTM<{CELL}["HardSigmoid","Tanh","Relu"]>(f3_1_2, f1_8_2, f1_8_2)',
        "MaxUnpool<kernel_shape=[3], pads=[1,1], strides=[2]>(f1_1_1, Reshape(n0, n1_1_1))",
        "Multinomial<dtype=7, sample_size=2, seed=1.0>(f2_3)",
        "RandomNormal<dtype=1, mean=1.0, scale=2.0, seed=1.0, shape=[2]>()",
        "RandomNormalLike<dtype=11, mean=1.0, scale=2.0, seed=1.0>(f2)",
        "RandomUniform<dtype=1, low=1.0, high=2.0, seed=1.0, shape=[2]>()",
        "RandomUniformLike<dtype=11, low=1.0, high=2.0, seed=1.0>(f2)",
        "OptionalHasElement(Optional<type=float[2]>(f2))",
        f"QLinearConv<{FILTER}>({QUANTIZED}, u2_2_2_2, f, u, f, u)",
        f"Scan<{STEP}, num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1],"
        " scan_output_axes=[1], scan_output_directions=[1]>(f2, f2_3) 2",
        "SequenceAt(SequenceErase(SequenceConstruct(f2, f2_3), k0), k0)",
        "SequenceLength(SequenceInsert(SequenceEmpty<dtype=1>(), f2, k0))",
        "ConcatFromSequence<axis=0, new_axis=1>(SplitToSequence<axis=1, keepdims=0>(f2_3, k1))",
        "ConcatFromSequence<axis=0>(SequenceMap<body=each (float[2] a, float[2] c) => (float[2] d)"
        " {d = Add(a, c)}>(SequenceConstruct(f2), f2))",
        "SimplifiedLayerNormalization<axis=1, epsilon=0.1, stash_type=1>(f2_3, f3)",
        "TopK<sorted=0, largest=0>(f2_3, n1) 2",
        "ai.onnx.preview.FlexAttention<softmax_precision=1>(f1_2_4_4, f1_2_4_4, f1_2_4_4)",
        "BiasSplitGelu*(f1_2_4, f4)",
        "CausalConvWithState*<channels_last=0, input_channel_offset=0, input_channels=0,"
        " state_window=0,"
        " state_channels_last=-1, state_length=0, state_update_capacity=0>(f1_2_4, f2_1_3) 2",
        "DecoderMaskedMultiHeadAttention*<num_heads=2>(f1_1_8, f1_2_4_4, f1_2_4_4, i1_4)",
        "DequantizeLinear*<axis=0>(QuantizeLinear*<axis=0>(f2_3, f2, u2), f2, u2)",
        f'DynamicQuantizeLSTM*<{CELL}["HardSigmoid","Tanh","Relu"], direction="reverse",'
        " input_forget=0>"
        "(f3_1_2, s1_2_8, s1_2_8, f1_16, i1, f1_1_2, f1_1_2, f1_6, f1, s1, f1, s1)",
        "EmbedLayerNormalization*<epsilon=0.1, mask_index_type=1>"
        "(i1_4, i1_4, f2_3, f2_3, f2_3, f3, f3, i1_4, i1_4) 2",
        "FastGelu*(f2_3, f3)",
        f'FusedConv*<{FILTER}, activation="Relu">(f1_2_4_4, f2_2_2_2)',
        'FusedGemm*<activation="HardSigmoid", activation_alpha=0.1, activation_beta=0.2,'
        " activation_gamma=0.0, alpha=2.0, beta=0.5, transA=1, transB=1>(f2_3, f3_2, f3)",
        "FusedMatMul*<transA=1, transBatchB=1>(f1_2_3, f2_1_3)",
        "GroupQueryAttention*<num_heads=1, kv_num_heads=1, scale=0.3>"
        '(f1_1_8, f1_1_8, f1_1_8, "", "", Sub(i1, i1), Cast<to=6>(k1)) 3',
        "MatMulInteger16*(Cast<to=5>(u2_3), Cast<to=5>(s3_2))",
        "MultiHeadAttention*<num_heads=2>"
        '(f1_1_8, f1_1_8, f1_1_8, "", "", f1_2_1_2, f1_2_4_4, f1_2_4_4, i1, Sub(i1_1_4, i1_1_4)) 3',
        "QAttention*<num_heads=2, do_rotary=0, mask_filter_value=-5.0,"
        " past_present_share_buffer=0, scale=0.2,"
        " unidirectional=1>(u1_2_4, s4_12, f12, f, f, i1_4, u, s, f2_1_2_2_2) 2",
        "QEmbedLayerNormalization*<epsilon=0.1>"
        "(i1_2, i1_2, u2_3, u2_3, u2_3, u3, u3, i1_2, f, f, f, f, f, u, u, u, u, u) 2",
        "QGemm*<alpha=0.5, transA=1, transB=1>(u2_3, f, u, s3_2, f, s)",
        f"QLinearAveragePool*<{WINDOW}, ceil_mode=0, channels_last=1, count_include_pad=1>"
        f"({QUANTIZED}, f, u)",
        f"QLinearConv*<{FILTER}, channels_last=1>({QUANTIZED}, u2_4_2_2, f, u, f, u, i2)",
        f"QLinearGlobalAveragePool*<channels_last=1>({QUANTIZED}, f, u)",
        f"QLinearReduceMean*<axes=[1], keepdims=0>({QUANTIZED}, f, u)",
        'QMoE*<activation_type="swiglu", swiglu_limit_after_activation=1, fc1_expert_weight_bits=2,'
        " fc2_expert_weight_bits=8, fc3_expert_weight_bits=3>"
        '(f1_8, f1_2, u2_4_2, f2_4, "", u2_8_4, f2_8, "", u2_4_3, f2_4, f2_4, "", "", u2_2)',
        "SkipLayerNormalization*<epsilon=0.1>(f1_2_3, f1_2_3, f3)",
    ],
}


def value_of(name: str, rng: np.random.Generator) -> Array:
    numbers = [int(part) for part in re.findall(r"\d+", name)]
    if name[0] in "nk":
        return np.array(numbers if name[0] == "n" else numbers[0])
    ranges = {"f": (0.5, 1), "b": (0, 2), "u": (0, 4), "s": (-4, 4), "i": (1, 2)}
    return np.asarray(rng.uniform(*ranges[name[0]], numbers)).astype(TYPES[name[0]])


def as_lines(text: str, lines: list[str]) -> str:
    """Gives each call a line, the innermost first, and returns the name of the last result.

    A star stands for com.microsoft, and a number after the call counts its results.
    """
    body = "".join(re.findall(r"body=.*?\}", text))
    text = text.replace(body, "BODY") if body else text
    while call := re.search(r"([\w.]+)(\*?)((?:<[^<>]*>)?\([^()]*\))( \d)?", text):
        results = [f"t{len(lines)}_{i}" for i in range(int(call[4] or 1))]
        name = "com.microsoft." * len(call[2]) + call[1]
        lines.append(f"{', '.join(results)} = {name}{call[3].replace('BODY', body)}")
        text = text[: call.start()] + results[0] + text[call.end() :]
    return text


def model_of(opset: int, texts: list[str]) -> onnx.ModelProto:
    """All its values are constants."""
    lines: list[str] = []
    outputs = [as_lines(text, lines) for text in texts]
    opsets = f'"": {opset}, "com.microsoft": 1, "ai.onnx.preview": 1'
    model = onnx.parser.parse_model(
        f"<ir_version: 10, opset_import: [{opsets}]> rare () => () {{ {' '.join(lines)} }}"
    )
    model.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in outputs)
    names = {name for node in model.graph.node for name in node.input if name and name[0] != "t"}
    rng = np.random.default_rng(0)
    model.graph.initializer.extend(
        numpy_helper.from_array(value_of(name, rng), name) for name in sorted(names)
    )
    return model
