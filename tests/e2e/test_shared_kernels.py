"""The rungs of a ladder on a GPU share kernels, which take their sizes at the launch.

Without a GPU these run on the emulator.
"""

import json
import re
import shutil

import numpy as np
import pytest

from models.harness.commands import run
from models.ranges.networks import convolutional, encoder
from tests.support.shapes import archive, model_of, normal, reference, saved

# Its windows have enough channels for the copy engine, and the second has too few.
WINDOWS = model_of(
    """g (float[n,3,h,w] x) => (float[n,32,?,?] y) {
      first = Conv<pads = [1, 1, 1, 1]>(x, narrow)
      active = Relu(first)
      second = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(active, wide)
      pooled = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(second)
      y = Conv(pooled, square)
    }""",
    narrow=normal(0, 32, 3, 3, 3, scale=0.2),
    wide=normal(1, 32, 32, 3, 3, scale=0.06),
    square=normal(2, 32, 32, 1, 1, scale=0.2),
)
# Two convolutions take in the windows after them, and the last layer is a sum of two.
FUSED = model_of(
    """g (float[n,3,h,w] x) => (float[n,24,?,?] y) {
      stem = Conv<pads = [1, 1, 1, 1]>(x, first)
      pooled = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 2]>(stem)
      wide = Conv(pooled, square)
      mixed = Conv<pads = [1, 1, 1, 1], group = 64>(wide, depthwise)
      narrow = Conv(mixed, last)
      shortcut = Conv(pooled, beside)
      y = Add(narrow, shortcut)
    }""",
    first=normal(0, 64, 3, 3, 3, scale=0.2),
    square=normal(1, 64, 64, 1, 1, scale=0.1),
    depthwise=normal(2, 64, 1, 3, 3, scale=0.3),
    last=normal(3, 24, 64, 1, 1, scale=0.1),
    beside=normal(4, 24, 64, 1, 1, scale=0.1),
)
GROUPED = model_of(
    """g (float[n,3,h,w] x) => (float[n,64,?,?] y) {
      wide = Conv(x, square)
      y = Conv<pads = [1, 1, 1, 1], group = 2>(wide, halves)
    }""",
    square=normal(0, 128, 3, 1, 1, scale=0.5),
    halves=normal(1, 64, 64, 3, 3, scale=0.04),
)
FEW_SIZES = ["--dim=n=1..3", "--dim=h=10..18:4", "--dim=w=9..14:5", "--rungs=7"]


def images(rows, height, width):
    return {"x": normal(width, rows, 3, height, width)}


def texts(rows, length):
    ids = np.random.default_rng(length).integers(0, 1000, (rows, length))
    return {"input_ids": ids, "attention_mask": (ids > 200).astype(np.int64)}


# The model, its flags, and inputs.
CASES = {
    "exact": (
        WINDOWS,
        FEW_SIZES,
        [images(1 + (h + w) % 3, h, w) for h in (10, 14, 18) for w in (9, 14)],
    ),
    "padded": (
        WINDOWS,
        ["--dim=n=1..2", "--dim=h=4..40", "--dim=w=4..30", "--rungs=4"],
        [
            images(*sizes)
            for sizes in [(1, 4, 4), (2, 11, 29), (1, 39, 7), (2, 21, 16), (1, 40, 30)]
        ],
    ),
    "grouped": (GROUPED, FEW_SIZES, [images(1, 10, 9), images(2, 14, 14), images(3, 18, 14)]),
    "fused": (
        FUSED,
        ["--dim=n=1..2", "--dim=h=21..47:13", "--dim=w=30..59:29", "--rungs=7"],
        [images(1 + (h + w) % 2, h, w) for h in (21, 34, 47) for w in (30, 59)],
    ),
    "fused_padded": (
        FUSED,
        ["--dim=n=1..2", "--dim=h=4..40", "--dim=w=4..30", "--rungs=3"],
        [images(*sizes) for sizes in [(1, 4, 4), (2, 11, 29), (1, 39, 7), (2, 40, 30)]],
    ),
    "texts": (
        encoder(64, 2, 2),
        ["--dim=batch_size=1..4", "--dim=sequence_length=1..96", "--rungs=3"],
        [texts(*sizes) for sizes in [(1, 5), (4, 31), (3, 50), (2, 96)]],
    ),
    # Enough scores for attention to get its mask's spans. The emulator would take minutes.
    "long_texts": (
        encoder(64, 2, 2),
        ["--dim=batch_size=1..160", "--dim=sequence_length=1..401", "--rungs=20"],
        [texts(rows, length) for rows in (30, 50, 90) for length in (141, 190, 257, 311, 401)],
    ),
}


def functors(tree):
    code = "".join(path.read_text() for path in tree.glob("kernels_*"))
    return re.findall(r"^struct \w+ (\{.*?^\});", code, re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("name", CASES)
def test_each_rung_gives_its_own_sizes(ingot, emulated, tmp_path, name):
    model, flags, runs = CASES[name]
    if ingot.target == "cpu":
        if name == "long_texts":
            pytest.skip("needs a GPU")
        ingot = emulated.with_flags("--portable-kernels")
    path = saved(model, tmp_path / "model.onnx")
    ingot.emit(path, tmp_path / "sources", *flags, "--precision=fp16")
    assert any("Divisor s" in text or "int s0" in text for text in functors(tmp_path / "sources"))
    ingot.compile(path, tmp_path / "model", *flags, "--precision=fp16")
    for inputs in runs:
        given = archive(tmp_path / "in.npz", inputs)
        run(tmp_path / "model", "--input", given, "--output", tmp_path / "out.npz")
        actual = np.load(tmp_path / "out.npz")
        for output, expected in reference(model, inputs).items():
            np.testing.assert_allclose(actual[output], expected, 2**-7, 2**-6, strict=True)


@pytest.mark.parametrize("rows", ["37", "9..60"])
def test_layers_share_a_kernel_but_keep_their_factors_and_places(ingot, emulated, tmp_path, rows):
    layer = """p{0} = MatMul(h{0}, weights)  t{0} = Tanh(p{0})  s{0} = Mul(t{0}, factor{0})
               b{0} = Gather(stack, place{0})  h{1} = Add(s{0}, b{0})"""
    layers = "\n".join(layer.format(i, i + 1) for i in range(6))
    model = model_of(
        f"g (float[n,32] h0, float[9000,32] stack) => (float[n,32] h6) {{ {layers} }}",
        weights=normal(0, 32, 32, scale=0.2),
        **{f"factor{i}": np.float32(i / 3 - 0.9) for i in range(6)},
        **{f"place{i}": np.int64(1000 * i + 600) for i in range(6)},
    )
    if ingot.target == "cpu":
        ingot = emulated.with_flags("--portable-kernels")
    path, flags = saved(model, tmp_path / "model.onnx"), [f"--dim=n={rows}", "--rungs=2"]
    flags = flags if ".." in rows else flags[:1]
    ingot.emit(path, tmp_path / "sources", *flags)
    assert any(
        re.search(r"float s\d;", text) and re.search(r"int s\d;", text)
        for text in functors(tmp_path / "sources")
    )
    ingot.compile(path, tmp_path / "model", *flags)
    inputs = {"h0": normal(1, 37, 32), "stack": normal(2, 9000, 32)}
    given = archive(tmp_path / "in.npz", inputs)
    run(tmp_path / "model", "--input", given, "--output", tmp_path / "out.npz")
    expected = reference(model, inputs)["h6"]
    np.testing.assert_allclose(np.load(tmp_path / "out.npz")["h6"], expected, 1e-4, 1e-5)


def test_few_sizes_get_a_rung_each_and_few_kernels(compiler, tmp_path):
    ingot = compiler.for_target("sm_90").with_flags("--precision=fp16")
    path = saved(convolutional(64), tmp_path / "model.onnx")
    ranges = ["--dim=batch=1..8", "--dim=height=256..1024:128", "--dim=width=256..1024:128"]
    summary = ingot.emit(path, tmp_path / "ladder", *ranges)
    ingot.emit(path, tmp_path / "one", "--dim=batch=8", "--dim=height=1024", "--dim=width=1024")
    assert summary["variants"] > 7 * 7
    apart = summary["variants"] * len(functors(tmp_path / "one"))
    assert len(functors(tmp_path / "ladder")) < apart / 3


@pytest.mark.nvcc
@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_hoppers_shared_kernels_build(compiler, tmp_path):
    path, ingot = saved(WINDOWS, tmp_path / "model.onnx"), compiler.for_target("sm_90")
    ingot.compile(path, tmp_path / "model", *FEW_SIZES, "--precision=fp16")
    info = json.loads(run(tmp_path / "model", "--info", "--json").stdout)
    assert len({(each["dims"]["h"], each["dims"]["w"]) for each in info["variants"]}) == 6


@pytest.mark.nvcc
@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_hoppers_shared_kernels_can_mend_a_grouped_convolution(compiler, tmp_path):
    model = model_of(
        """g (float[n,32,64,64] x) => (float[n,32,64,64] y) {
          y = Conv<pads = [1, 1, 1, 1], group = 8>(x, narrow)
        }""",
        narrow=normal(0, 32, 4, 3, 3),
    )
    path, ingot = saved(model, tmp_path / "model.onnx"), compiler.for_target("sm_90")
    flags = ["--dim=n=1..64", "--precision=fp16", "--rungs=12"]
    ingot.compile(path, tmp_path / "model", *flags, "--emit", tmp_path / "tree")
    needed = ("mend_sums", "Grain", "ImageOperand")
    assert any(all(word in text for word in needed) for text in functors(tmp_path / "tree"))


def test_rungs_share_a_first_layer_that_stages_its_input(compiler, tmp_path):
    ranges = ["--dim=n=1..8", "--dim=h=320..640:32", "--dim=w=320..640:32", "--precision=fp16"]
    path = saved(WINDOWS, tmp_path / "model.onnx")
    summary = compiler.for_target("sm_90").emit(path, tmp_path / "ladder", *ranges)
    staging = [text for text in functors(tmp_path / "ladder") if "void cell(" in text]
    assert summary["variants"] > 100 and 0 < len(staging) <= 12


def test_each_rung_has_a_static_builds_patches(compiler, tmp_path):
    path, ingot = saved(FUSED, tmp_path / "model.onnx"), compiler.for_target("sm_90")

    def patches(name, *sizes):
        flags = [*sizes, "--dim=n=2", "--precision=fp16", "--dump-ir", tmp_path / name]
        ingot.emit(path, tmp_path / "tree", *flags)
        dumps = "".join(dump.read_text() for dump in (tmp_path / name).rglob("*kernels*"))
        return set(re.findall(r"^convolution_windows (.*? by [\w =]*)", dumps, re.MULTILINE))

    ladder = patches("ladder", "--dim=h=64..160:32", "--dim=w=64..160:32")
    assert any("fold_windows" in text and "Grain" in text for text in functors(tmp_path / "tree"))
    for height, width in [(64, 160), (96, 96), (160, 128)]:
        alone = patches(f"at_{height}", f"--dim=h={height}", f"--dim=w={width}")
        assert len(alone) == 2 and alone <= ladder


def test_rungs_share_a_pair_and_it_skips_spare_rows(ingot, emulated, tmp_path):
    model = model_of(
        """g (float[n,1001,32] x) => (float[n,1001,32] y) {
          hidden = MatMul(x, first)
          active = Relu(hidden)
          y = MatMul(active, second)
        }""",
        first=normal(0, 32, 256, scale=0.2),
        second=normal(1, 256, 32, scale=0.1),
    )
    path = saved(model, tmp_path / "model.onnx")
    flags, runs = ["--dim=n=6..70", "--precision=fp16", "--rungs=4"], (6, 23, 51, 70)
    if ingot.target == "cpu":
        ingot = emulated.for_target("sm_75")
        flags, runs = ["--dim=n=6..12", "--precision=fp16", "--rungs=3"], (6, 11, 12)
    ingot.emit(path, tmp_path / "tree", *flags)
    pairs = [text for text in functors(tmp_path / "tree") if "finish_next" in text]
    assert any("Grain" in text and "live_rows" in text for text in pairs)
    ingot.compile(path, tmp_path / "model", *flags)
    for rows in runs:
        inputs = {"x": normal(rows, rows, 1001, 32)}
        given = archive(tmp_path / "in.npz", inputs)
        run(tmp_path / "model", "--input", given, "--output", tmp_path / "out.npz")
        expected = reference(model, inputs)["y"]
        np.testing.assert_allclose(np.load(tmp_path / "out.npz")["y"], expected, 2**-7, 2**-6)


def build_on_hopper(ingot, compiler, path, flags, member):
    """Checks that rungs share a functor with this member. Only a Hopper GPU can run the program."""
    folder, needed = path.parent, ("Grain", "live_rows", member)
    compiler.for_target("sm_90").emit(path, folder / "hopper", *flags)
    assert any(all(word in text for word in needed) for text in functors(folder / "hopper"))
    if ingot.emit(path, folder / "own", *flags)["target"] != "sm_90":
        pytest.skip("emitted, but not run: that needs sm_90")
    ingot.compile(path, folder / "model", *flags)


def test_rungs_share_kept_weights_and_boxes(ingot, compiler, tmp_path):
    weights = normal(0, 2, 256, 1024, scale=0.06).astype(np.float16)
    model = model_of(
        """g (float16[n,1001,256] x) => (float16[n,1001,1024] y) {
          before = MatMul(x, first)
          residual = Relu(before)
          active = Abs(x)
          product = MatMul(active, second)
          y = Add(product, residual)
        }""",
        first=weights[0],
        second=weights[1],
    )
    path, flags = saved(model, tmp_path / "model.onnx"), ["--dim=n=1..24", "--rungs=5"]
    compiler.for_target("sm_90").emit(path, tmp_path / "tree", *flags)
    assert any("keeps_b" in path.read_text() for path in (tmp_path / "tree").glob("kernels_*"))
    build_on_hopper(ingot, compiler, path, flags, "base_residual")
    first, second = weights.astype(np.float32)
    for rows in (1, 7, 13, 22, 24):
        x = normal(rows, rows, 1001, 256).astype(np.float16)
        given = archive(tmp_path / "in.npz", {"x": x})
        run(tmp_path / "model", "--input", given, "--output", tmp_path / "out.npz")
        expected = np.abs(x) @ second + np.maximum(x @ first, 0)
        np.testing.assert_allclose(np.load(tmp_path / "out.npz")["y"], expected, 2**-9, 2**-8)


def test_rungs_share_a_product_with_whole_rows(ingot, compiler, tmp_path):
    model = model_of(
        """g (float[n,1001,64] x) => (float[n,1001,384] y) {
          product = MatMul(x, weights)
          y = LayerNormalization(product, gain, shift)
        }""",
        weights=normal(0, 64, 384, scale=0.1),
        gain=normal(1, 384, scale=0.5),
        shift=normal(2, 384, scale=0.5),
    )
    path = saved(model, tmp_path / "model.onnx")
    flags = ["--dim=n=1..32", "--rungs=6", "--precision=fp16"]
    build_on_hopper(ingot, compiler, path, flags, "WholeRows")
    for rows in (1, 9, 13, 21, 32):
        inputs = {"x": normal(rows, rows, 1001, 64)}
        given = archive(tmp_path / "in.npz", inputs)
        run(tmp_path / "model", "--input", given, "--output", tmp_path / "out.npz")
        expected = reference(model, inputs)["y"]
        np.testing.assert_allclose(np.load(tmp_path / "out.npz")["y"], expected, 2**-7, 2**-7)


def test_only_short_rungs_of_repeated_layers_get_their_own_kernels(compiler, tmp_path):
    ranges = ["--dim=batch_size=1..64", "--dim=sequence_length=1..512", "--precision=fp16"]

    def constant_rows(layers):
        path = saved(encoder(128, layers, 2), tmp_path / "model.onnx")
        compiler.for_target("sm_90").emit(path, tmp_path / f"tree_{layers}", *ranges)
        products = [text for text in functors(tmp_path / f"tree_{layers}") if "Parts = " in text]
        assert any("Grain" in text for text in products)
        return re.findall(r"constexpr int M = (\d+)", "".join(products))

    assert len(constant_rows(12)) > 2 * len(constant_rows(2)) + 20


def test_a_short_rung_runs_full_and_with_spare_rows(ingot, emulated, tmp_path):
    """It has other kernels for each."""
    layers = "\n".join(f"p{i} = MatMul(h{i}, weights)  h{i + 1} = Tanh(p{i})" for i in range(12))
    model = model_of(
        f"g (float[n,3,32] h0) => (float[n,3,32] h12) {{ {layers} }}",
        weights=normal(0, 32, 32, scale=0.2),
    )
    if ingot.target == "cpu":
        ingot = emulated.with_flags("--portable-kernels")
    path, flags = saved(model, tmp_path / "model.onnx"), ["--dim=n=2..9", "--rungs=2"]
    ingot.emit(path, tmp_path / "sources", *flags)
    assert any("is_full ?" in file.read_text() for file in (tmp_path / "sources").glob("kernels_*"))
    ingot.compile(path, tmp_path / "model", *flags)
    for rows in range(2, 10):
        inputs = {"h0": normal(rows, rows, 3, 32)}
        given = archive(tmp_path / "in.npz", inputs)
        run(tmp_path / "model", "--input", given, "--output", tmp_path / "out.npz")
        expected = reference(model, inputs)["h12"]
        np.testing.assert_allclose(np.load(tmp_path / "out.npz")["h12"], expected, 1e-4, 1e-5)


def test_no_rung_scatters_many_results(compiler, tmp_path):
    """A narrow tile would, if it read the weights in a wider one's order."""
    model = model_of(
        """g (float[n,77,128] x) => (float[n,77,128] y) {
          product = MatMul(x, weights)
          gate = Sigmoid(product)
          y = Mul(product, gate)
        }""",
        weights=normal(0, 128, 128),
    )
    path, flags = saved(model, tmp_path / "model.onnx"), ["--dim=n=64,4096", "--precision=fp16"]
    compiler.for_target("sm_90").emit(path, tmp_path / "tree", *flags)
    products = [text for text in functors(tmp_path / "tree") if "Parts = " in text]
    assert {re.search(r"Lanes = (\d)", text)[1] for text in products} == {"4", "8"}
    assert not any("modulo" in text.partition("void finish")[2] for text in products)


def test_offsets_beyond_32_bits_take_two_numbers_of_the_table(compiler, tmp_path):
    """Each tensor is small enough for a shared kernel, but the last lies 3 GB into the arena."""
    model = model_of(
        """g (float[n,1048576] x) => (float[n,1048576] a, float[n,1048576] b) {
          a = Relu(x)
          b = Neg(x)
        }"""
    )
    path, tree = saved(model, tmp_path / "model.onnx"), tmp_path / "tree"
    compiler.for_target("sm_90").emit(path, tree, "--dim=n=1..400", "--exact-shapes")
    code = "".join(path.read_text() for path in tree.glob("kernels_*"))
    described = (tree / "model.cpp").read_text()
    tables = re.findall(r"int32_t const \w+\[\]\{(.*?),\};", described)
    numbers = [[int(number) for number in table.split(",")] for table in tables]
    offsets = {
        row[place] + (row[place + 1] << 31)
        for place in map(int, re.findall(r"wide_argument\((\d+)\)", code))
        for row in numbers
        if place + 1 < len(row)
    }
    ports = map(int, re.findall(r'\{"[xab]", .*?\}, (\d+),', described))
    far = {offset for offset in ports if offset >= 2**31}
    assert far and far <= offsets


@pytest.mark.parametrize("batch", ["1", "1..4"])
def test_padding_costs_an_encoders_layers_no_kernel(compiler, tmp_path, batch):
    ingot = compiler.for_target("sm_90").with_flags("--precision=fp16", "--exact-shapes")

    def kernels(layers, *flags):
        path = saved(encoder(64, layers, 2), tmp_path / "model.onnx")
        return ingot.emit(path, tmp_path / "tree", *flags)["kernels"]

    padded = [f"--dim=batch_size={batch}", "--dim=sequence_length=1..96", "--rungs=1"]
    full = [f"--dim=batch_size={batch[-1]}", "--dim=sequence_length=96"]
    more = [kernels(layers, *padded) - kernels(layers, *full) for layers in (1, 3)]
    assert more[0] == more[1] and (batch != "1" or more[0] == 0)


@pytest.mark.parametrize("target", ["sm_89", "sm_90"])
def test_only_short_rungs_prefetch_the_next_weights(compiler, tmp_path, target):
    model = model_of(
        """g (float[n,64] x) => (float[n,192] y) {
          hidden = MatMul(x, first)
          active = Relu(hidden)
          y = MatMul(active, second)
        }""",
        first=normal(0, 64, 128),
        second=normal(1, 128, 192),
    )
    path, ingot = saved(model, tmp_path / "model.onnx"), compiler.for_target(target)

    def prefetches(sizes):
        flags = [f"--dim=n={sizes}", "--precision=fp16", "--exact-shapes", "--rungs=2"]
        ingot.emit(path, tmp_path / "tree", *flags)
        code = "".join(file.read_text() for file in tmp_path.glob("tree/kernels_*"))
        places = re.findall(r"next_weights\(context, \S+, context.arguments\[(\d+)\]\)", code)
        described = (tmp_path / "tree/model.cpp").read_text()
        tables = re.findall(r"int32_t const \w+\[\]\{(.*?),\};", described)
        assert places
        return any(int(table.split(",")[-1]) == 128 * 192 * 2 for table in tables)

    assert prefetches("100..900")
    assert not prefetches("2000..9000")


def test_rungs_share_a_product_with_whole_heads(ingot, compiler, tmp_path):
    model = encoder(64, 2, 2)
    path = saved(model, tmp_path / "model.onnx")
    flags = [
        "--dim=batch_size=1..600",
        "--dim=sequence_length=1..128",
        "--rungs=12",
        "--precision=fp16",
    ]
    build_on_hopper(ingot, compiler, path, flags, "finish_head")
    for sizes in [(77, 128), (151, 101), (333, 50), (599, 64), (600, 128), (401, 9)]:
        inputs = texts(*sizes)
        given = archive(tmp_path / "in.npz", inputs)
        run(tmp_path / "model", "--input", given, "--output", tmp_path / "out.npz")
        for name, expected in reference(model, inputs).items():
            np.testing.assert_allclose(np.load(tmp_path / "out.npz")[name], expected, 2**-7, 2**-6)
