"""The CPU target's own paths: with each set of kernels, any number of threads, and on Arm."""

import re
from functools import partial

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from models.harness import batch
from models.harness.case import write
from models.harness.commands import run
from models.harness.compare import EXACT, ROUNDING
from models.harness.sketch import Sketch
from tests.support.extras import on_arm
from tests.support.kernels import attention, levels, lines, quantized, reductions
from tests.support.kernels.convolutions import layer

pytestmark = pytest.mark.xdist_group("cpu")
SPECIAL = [np.nan, np.inf, -np.inf, -0.0, 0.5, 1.5, -2.5, 1e-30, -110, -90, 89, 300]

SMOOTH = ("Tanh", "Erf", "Sigmoid", "Softplus", "Elu")


def odd_channels(c):
    """No packet divides 29 channels, and the second convolution reads a shuffled Concat."""
    x = layer(c, c.random(1, 3, 21, 18), 3, 29, (3, 3), strides=[2, 2])
    y = layer(c, x, 29, 29, (3, 3), group=29)
    pairs = c.reshape(c.op("Concat", x, y, axis=1), 1, 2, 29, 11, 9)
    shuffled = c.reshape(c.transpose(pairs, 0, 2, 1, 3, 4), 1, 58, 11, 9)
    c.out("MaxPool", layer(c, shuffled, 58, 58, (5, 5), group=58), kernel_shape=[3, 3])


def shuffle_units(c, half=29):
    """Each unit passes half of its channels on, so the last takes some from every earlier one."""
    image = c.random(1, 8, 7, 5)
    kept, worked = (layer(c, image, 8, half, (size, size)) for size in (1, 3))
    for _ in range(4):
        pairs = c.reshape(c.op("Concat", kept, worked, axis=1), 1, 2, half, 7, 5)
        x = c.reshape(c.transpose(pairs, 0, 2, 1, 3, 4), 1, 2 * half, 7, 5)
        kept, rest = c.multi("Split", [x], 2, axis=1, num_outputs=2)
        worked = c.op("Relu", layer(c, rest, half, half, (1, 1)))
    c.out("Identity", layer(c, c.op("Concat", kept, worked, axis=1), 2 * half, 16, (1, 1)))


def grey_images(c):
    """One channel, then six, then two: none fills a packet, or half of a panel."""
    x = c.op("Relu", layer(c, c.random(3, 1, 19, 22), 1, 6, (7, 7)))
    x = c.op("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2])
    c.out("Tanh", layer(c, c.op("Elu", layer(c, x, 6, 13, (3, 3))), 13, 2, (3, 3)))


def joined_strips(c):
    strips = [c.op("Erf", c.random(1, 1, 20, 2)) for _ in range(9)]
    c.out("Relu", layer(c, c.op("Concat", *strips, axis=3), 1, 16, (7, 7)))


def odd_depths(c):
    for depth in (9, 13, 530, 1027):
        x = c.op("Abs", c.random(14, depth))
        c.out("MatMul", x, c.weight(depth, 21, terms=depth))
        c.out("Gemm", x, c.random(19, depth, scale=depth**-0.5), transB=1)


def activated_windows(c):
    """Runs of eight and of seven neighbours, over slices of an image that no kernel stores."""
    for width in (16, 21):
        parts = [layer(c, c.random(1, 8, 6, width), 8, 16, (1, 1)) for _ in range(2)]
        x = c.op("Mish", c.op("Concat", *parts, axis=1))
        for part, size in zip(c.multi("Split", [x], 2, axis=1, num_outputs=2), (3, 5), strict=True):
            c.out("Softplus", layer(c, part, 16, 16, (size, size), group=16))


def odd_rows(c):
    """Overlapping packets must count each element once."""
    for columns in (9, 12, 15, 17, 91, 8203):
        ones = c.feed(c.rng.integers(1, 9, (3, columns)).astype(np.float32))
        c.out("ReduceSum", ones, c.const([1]))
    c.out("ReduceProd", c.feed(c.rng.integers(1, 3, (3, 21)).astype(np.int32)), c.const([1]))
    c.exact = True


def special_values(c, exact):
    x = c.feed(np.concatenate([SPECIAL, c.normal(52, scale=3)]).astype(np.float32))
    other = c.op("Neg", c.slice(x, 0, 63, -65, -1))
    for function in ("Floor", "Ceil", "Round", "Abs") if exact else SMOOTH:
        c.out(function, x)
    if exact:
        c.out("Where", c.op("Or", c.op("Less", x, other), c.op("IsNaN", other)), x, other)
        c.out("Max", x, other)
        c.out("Min", x, other)
        for zero in (np.int8(-3), np.uint8(100)):
            c.out("QuantizeLinear", c.random(64, scale=30), c.const(0.25), c.const(zero))
    c.exact = exact


def through_halves(c):
    x = np.concatenate([SPECIAL, [65519, 1e-7, 2049, 2051], c.normal(48)]).astype(np.float32)
    c.out("Cast", c.op("Cast", c.feed(x), to=TensorProto.FLOAT16), to=TensorProto.FLOAT)
    c.exact, c.by_formula = True, [x.astype(np.float16).astype(np.float32)]


def sorted_ties(c):
    x = c.feed(c.rng.integers(-300, 300, (2, 1500)).astype(np.float32) / 7)
    for largest in (0, 1):
        c.outputs += c.multi("TopK", [x, c.const([1400])], 2, largest=largest)
    c.exact = True


def tied_table(c, rows=3, width=136):
    table = c.weight(203, width, terms=width)
    x = c.op("Gather", table, c.feed(c.rng.integers(203, size=rows)))
    c.out("Gemm", c.op("Tanh", x), table, transB=1)


BUILDERS = {
    "odd_channels": odd_channels,
    "shuffle_units": shuffle_units,
    "grey_images": grey_images,
    "joined_strips": joined_strips,
    "odd_depths": odd_depths,
    "activated_windows": activated_windows,
    "odd_rows": odd_rows,
    "odd_softmax": partial(reductions.softmax, shape=(5, 91)),
    "exact_functions": partial(special_values, exact=True),
    "smooth_functions": partial(special_values, exact=False),
    "through_halves": through_halves,
    "sorted_ties": sorted_ties,
    "many_kept_boxes": partial(lines.suppress, shape=(1, 1, 5000), field=110),
    "tied_rows": tied_table,
    "tied_prompt": partial(tied_table, rows=9),
    "tied_odd": partial(tied_table, rows=9, width=137),
    "window_over_tiles": partial(attention.attention, queries=530, size=24, mask="window"),
    "late_keys": partial(attention.attention, queries=7, keys=600, size=8, mask="late_keys"),
    **{name: levels.BYTES[name] for name in ("s8_s8", "s8_u8", "u8_extremes", "qdq_block")},
    **{name: quantized.PACKED[name] for name in ("bits4_gate_up", "bits4_prompt")},
}


@pytest.fixture(scope="module")
def cases():
    made = []
    for name, builder in quantized.in_microsoft_opset(BUILDERS).items():
        sketch = Sketch(name)
        builder(sketch)
        made.append(sketch.finish(EXACT if sketch.exact else ROUNDING["fp32"], sketch.by_formula))
    return made


def check_every_set(command, cases, folder):
    """Gives the names of the sets, which must be right and, on any threads, give the same bits."""
    refusal = run(*command, "--data", folder / "sample", status=2, INGOT_KERNELS="mmx").stderr
    names = re.search(r"INGOT_KERNELS is 'mmx'.* runs: (.*)", refusal)[1].split(", ")
    results = set()
    for name, threads in [(names[0], "1"), *((name, "3") for name in names)]:
        files = ["--data", folder / "sample", "--output", folder / "actual"]
        run(*command, *files, INGOT_KERNELS=name, INGOT_THREADS=threads)
        batch.require_none(batch.compare_outputs(cases, folder / "actual"))
        if name != "portable":  # It may have no fused multiply-add.
            results.add(tuple(path.read_bytes() for path in sorted(folder.glob("actual/*"))))
    assert len(results) <= 1
    return names


def test_every_set_of_kernels_gives_the_same_bits(compiler, cases, tmp_path):
    program = batch.build(compiler.with_env(INGOT_GUARD="end"), cases, tmp_path)
    check_every_set([program], cases, tmp_path)


def test_so_do_those_for_arm(compiler, cases, tmp_path):
    qemu = on_arm()
    program = batch.build(compiler.with_flags("--host", "aarch64"), cases, tmp_path)
    assert check_every_set([*qemu, program], cases, tmp_path) == ["neon-dot", "neon"]
    first_generation = [*qemu, "-cpu", "cortex-a53", program]
    assert check_every_set(first_generation, cases, tmp_path) == ["neon"]


def test_a_table_that_is_also_a_layer_is_stored_once(compiler, tmp_path):
    sketch = Sketch("tied")
    tied_table(sketch)
    write([sketch.finish(ROUNDING["fp32"])], tmp_path)
    compiler.emit(tmp_path / "model.onnx", tmp_path / "tree")
    table = onnx.numpy_helper.to_array(sketch.initializers[0])
    assert (tmp_path / "tree/weights.bin").stat().st_size < 1.1 * table.nbytes


def kernels_of(compiler, builder, folder):
    sketch = Sketch("case")
    builder(sketch)
    write([sketch.finish(ROUNDING["fp32"])], folder)
    compiler.emit(folder / "model.onnx", folder / "tree")
    text = "".join(path.read_text() for path in (folder / "tree").glob("*.cpp"))
    return dict(re.findall(r"^struct (\w+) {(.*?)^};", text, re.MULTILINE | re.DOTALL))


def test_shuffled_channels_are_moved_without_choices_or_padding(compiler, tmp_path):
    kernels = kernels_of(compiler, shuffle_units, tmp_path)
    assert not any("op_select" in code for code in kernels.values())
    depths = {int(depth) for depth in re.findall(r"\bK = (\d+)", "".join(kernels.values()))}
    assert depths == {8, 72, 29, 58}


def test_windows_do_not_compute_their_image_again(compiler, tmp_path):
    kernels = kernels_of(compiler, activated_windows, tmp_path)
    windows = [code for name, code in kernels.items() if name.startswith("plain_product")]
    assert windows
    assert not any("op_tanh" in code for code in windows)


def test_nor_does_a_copy_of_windows(compiler, tmp_path):
    assert "".join(kernels_of(compiler, joined_strips, tmp_path).values()).count("op_erf") == 9


def test_a_kernel_whose_addresses_lose_their_base_still_runs(compiler, check_cases):
    """Without -fno-delete-null-pointer-checks, g++ 12.2 drops this graph's only kernel."""
    s = Sketch("baseless")
    x = s.random(4, 4)
    rows = s.op("Reshape", x, s.const([2, 8]))
    for _ in range(2):
        last = s.op("Slice", rows, s.const([1]), s.const([2]), s.const([0]))
        rows = s.op("ScatterND", rows, s.const([[1]]), last, reduction="max")
    turned = s.transpose(s.op("Add", s.random(4, 4), x), 1, 0)
    s.out("Add", s.op("Reshape", turned, s.const([2, 8])), rows)
    check_cases(compiler, [s.finish(ROUNDING["fp32"])], "Kernel cases")
