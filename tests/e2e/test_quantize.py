"""--quantize, --calibrate and --calibration, against ONNX Runtime's run of the float model."""

import json
import re
import struct

import numpy as np
import onnx
import pytest

from models.harness.commands import run
from models.harness.compare import Tolerance
from models.harness.float8 import with_float8_layers
from models.harness.reference import run_as_written
from models.harness.sketch import Sketch
from models.scoreboard.accuracy import relative_error
from tests.support.decoders import CACHE_FLAGS, Decoder, grouped
from tests.support.kernels.products import gelu

OUTLIERS = np.where(np.arange(96) % 32 == 5, 60.0, 1.0)


class Network:
    """A residual block, and a layer whose input has a few very large channels."""

    def __init__(self, folder):
        s = self.sketch = Sketch("network", opset=21)
        image = s.input("image", s.normal(2, 32, 6, 6), ["batch", 32, 6, 6])
        rows = s.input("rows", s.normal(2, 5, 96), ["batch", 5, 96])

        def conv(x, name):
            s.op("Conv", x, s.weight(32, 32, 3, 3, terms=288), pads=[1] * 4, out=name)
            return name

        x = s.op("Relu", conv(image, "first"), out="rectified")
        s.result("map", "Add", conv(x, "second"), x)
        weights = s.normal(96, 64, scale=0.1) / OUTLIERS[:, None]
        s.result("wide", "MatMul", s.op("Mul", rows, s.const(OUTLIERS)), s.const(weights))
        self.model = s.finish(Tolerance(0, 0)).model
        self.folder, self.path, self.samples = folder, folder / "m.onnx", folder / "samples"
        onnx.save(self.model, self.path)
        self.samples.mkdir()
        for index in range(6):
            np.savez(self.samples / f"{index}.npz", **self.draw(1 + index % 3))

    def draw(self, batch):
        normal = self.sketch.normal
        return {"image": normal(batch, 32, 6, 6), "rows": normal(batch, 5, 96)}

    def errors(self, ingot, program, batch=2):
        feeds = self.draw(batch)
        for name, value in feeds.items():
            np.save(self.folder / f"{name}.npy", value)
        inputs = [f"--input={name}={self.folder / name}.npy" for name in feeds]
        ingot.run(program, *inputs, "--output", self.folder / "out.npz")
        results, expected = np.load(self.folder / "out.npz"), run_as_written(self.model, feeds)
        return [relative_error(*pair) for pair in zip(results.values(), expected, strict=True)]

    def emit(self, compiler, *flags, status=0, kind="int8"):
        command = [compiler.path, "compile", self.path, "--target=sm_90", "--dim=batch=2", "-q"]
        command += ["--emit", self.folder / "tree", "--no-build", f"--quantize={kind}"]
        return run(*command, *flags, status=status).stderr

    def weights(self):
        return (self.folder / "tree" / "weights.bin").read_bytes()


@pytest.fixture
def network(tmp_path):
    return Network(tmp_path)


# Uniform noise of half a level gives int8 about 0.01 for each operand, and float8 0.027. Without
# smoothing, `wide` is 0.5 off in int8.
@pytest.mark.parametrize(("kind", "limit"), [("int8", 0.03), ("fp8", 0.06)])
def test_unseen_inputs_stay_close_at_every_size(ingot, network, tmp_path, kind, limit):
    flags = [f"--quantize={kind}", "--calibrate", network.samples, "--dim=batch=1..4", "--rungs=1"]
    ingot.compile(network.path, tmp_path / "program", *flags)
    for batch in 1, 4:
        assert all(1e-3 < e < limit for e in network.errors(ingot, tmp_path / "program", batch))


def test_fp8_gives_what_its_calibration_file_says(ingot, tmp_path):
    """ONNX Runtime runs that as standard operators. The float model is much further off."""
    s = Sketch("layer", opset=19)
    s.result("y", "MatMul", s.random(24, 96), s.weight(96, 64, terms=96))
    s.nodes[0].name = "layer"
    model, path = s.finish(Tolerance(0, 0)).model, tmp_path / "m.onnx"
    onnx.save(model, path)
    (tmp_path / "samples").mkdir()
    np.savez(sample := tmp_path / "samples/0.npz", **s.feeds)
    flags = ["--quantize=fp8", "--calibrate", sample.parent, "--calibration", tmp_path / "file"]
    ingot.compile(path, tmp_path / "program", *flags)
    ingot.run(tmp_path / "program", "--input", sample, "--output", tmp_path / "y.npy")
    (exact,) = run_as_written(model, s.feeds)
    (expected,) = run_as_written(
        with_float8_layers(model, (tmp_path / "file").read_text()), s.feeds
    )
    assert (
        relative_error(np.load(tmp_path / "y.npy"), expected) < relative_error(exact, expected) / 30
    )


def test_int4_and_keep_fp32(ingot, tmp_path):
    s = Sketch("four")
    x = s.random(3, 200)
    for name in "rounded", "kept":
        s.result(name, "MatMul", x, s.weight(200, 64, terms=200))
    case = s.finish(Tolerance(0, 0))
    onnx.save(case.model, tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", s.feeds[x])
    ingot.compile(tmp_path / "m.onnx", tmp_path / "p", "--quantize=int4", "--keep-fp32=kept")
    ingot.run(tmp_path / "p", "--input", tmp_path / "x.npy", "--output", tmp_path / "out.npz")
    results = np.load(tmp_path / "out.npz")
    # 32 normal weights span about 4.1 deviations: 4.1 / 15 / sqrt(12) is 0.079.
    assert 0.04 < relative_error(results["rounded"], case.expected[0]) < 0.09
    assert relative_error(results["kept"], case.expected[1]) < 1e-5


def test_the_report_gives_types_and_why_a_layer_stays_in_float(compiler, tmp_path):
    s = Sketch("reasons")
    for name, columns in ("rounded", 64), ("kept", 64), ("small", 8):
        s.result(name, "MatMul", s.random(3, 200), s.weight(200, columns, terms=200))
    onnx.save(s.finish(Tolerance(0, 0)).model, tmp_path / "m.onnx")
    np.savez(tmp_path / "sample.npz", **s.feeds)
    flags = ["--quantize=int8", "--calibrate", tmp_path / "sample.npz", "--keep-fp32=kept"]
    compiler.emit(
        tmp_path / "m.onnx", tmp_path / "tree", *flags, "--report", tmp_path / "page.html"
    )
    page = (tmp_path / "page.html").read_text()
    steps = json.loads(re.search(r'type="application/json">(.*?)</script>', page)[1])["steps"]
    products = [(step["type"], step["why_float"]) for step in steps if step["operations"]]
    assert products == [
        ("int8", ""),
        ("float32", "--keep-fp32 names it."),
        ("float32", "It has too few weights for --quantize, or none."),
    ]


def test_check_judges_against_the_float_model(ingot, network, tmp_path):
    command = [ingot.path, "check", network.path, "--target", ingot.target, "--dim=batch=2"]
    command += ["--quantize=int8", "--calibration", tmp_path / "ranges.txt"]
    run(*command, "--calibrate", network.samples)
    (tmp_path / "ranges.txt").write_text("TRT-8601-EntropyCalibration2\nimage: 38000000\n")
    assert "sensitive" in run(*command, status=1).stdout


def test_a_decoder_takes_int4(ingot, tmp_path):
    onnx.save(Decoder([grouped]).declared_model(), tmp_path / "m.onnx")
    command = [ingot.path, "check", tmp_path / "m.onnx", "--target", ingot.target, *CACHE_FLAGS]
    said = run(*command, "--max-length=32", "--quantize=int4")
    assert "2 of 2 large products" in said.stderr  # The queries and the logits.
    assert "all equal" not in said.stdout


def test_the_worst_layer_stays_in_float(compiler, tmp_path):
    """One layer reads small differences between large values."""
    s = Sketch("chain")
    x = s.random(16, 64)
    for _ in range(8):
        x = s.linear(x, 64, 64)
    weights = s.normal(64, 64, scale=0.125)
    shifted = s.op("Add", x, s.const(100.0))
    s.result("touchy", "MatMul", shifted, s.const(weights - weights.mean(0)))
    onnx.save(s.finish(Tolerance(0, 0)).model, tmp_path / "m.onnx")
    np.savez(tmp_path / "sample.npz", **s.feeds)
    command = [compiler.path, "compile", tmp_path / "m.onnx", "--target=cpu", "--no-build"]
    command += ["--emit", tmp_path / "tree", "--quantize=int8", "--calibrate", tmp_path]
    said = run(*command).stderr
    assert "'touchy' stays in float" in said
    assert "8 of 9 large products" in said


def test_the_file_repeats_the_build(compiler, network, tmp_path):
    file = tmp_path / "ranges.txt"
    said = network.emit(compiler, "--calibrate", network.samples, "--calibration", file)
    assert "3 of 3 large products" in said
    assert "relative L2 error" in said
    text, weights = file.read_text(), network.weights()
    network.emit(compiler, "--calibrate", network.samples, "--calibration", file)
    assert file.read_text() == text
    file.write_bytes(("\ufeff# mine\n" + text).replace("\n", " \r\n").encode())
    network.emit(compiler, "--calibration", file, "--dump-ir", tmp_path / "ir")
    assert network.weights() == weights
    (kernels,) = (tmp_path / "ir").glob("*-kernels.txt")
    assert all(mark in kernels.read_text() for mark in ("uint8", "contract_wgmma"))
    for broken, message in [
        (text[: len(text) // 2], "ranges.txt, line"),
        (text.replace("calibration 1", "calibration 2"), "update Ingot"),
        (text.replace('"second"', '"other"'), "no range for 'second'"),
        (text.replace("  bias ", "  bias 1 "), "another size"),
        (text.replace("type int8", "type fp8"), "is for --quantize fp8"),
        ("", "ingot-calibration 1"),
    ]:
        file.write_text(broken)
        assert message in network.emit(compiler, "--calibration", file, status=2)


def test_tensorrt_cache(ingot, network, tmp_path):
    step = struct.pack(">f", 4.5 / 127).hex()
    cache = tmp_path / "model.cache"
    cache.write_text(f"TRT-8601-EntropyCalibration2\nimage: {step}\nrectified: {step}\n")
    assert "'wide' stays in float" in network.emit(ingot, "--calibration", cache)
    flags = ["--quantize=int8", "--calibration", cache, "--dim=batch=2"]
    ingot.compile(network.path, tmp_path / "program", *flags)
    convolved, wide = network.errors(ingot, tmp_path / "program")
    assert 1e-3 < convolved < 0.03
    assert wide < 1e-5
    said = network.emit(ingot, "--calibration", cache, "--calibrate", network.samples, status=2)
    assert "model.cache" in said


def test_bad_samples_are_named(compiler, network, tmp_path):
    good, bad = network.draw(1), network.samples / "bad.npz"
    for arrays, message in [
        ({**good, "rows": good["rows"] * np.nan}, "NaN"),
        ({**good, "rows": good["rows"] * np.inf}, "infinity"),
        ({**good, "rows": good["rows"][:, 1:]}, "shape"),
        ({"image": good["image"]}, "nothing for the input 'rows'"),
        (network.draw(0), "no values"),
    ]:
        np.savez(bad, **arrays)
        said = network.emit(compiler, "--calibrate", network.samples, status=2)
        assert "bad.npz" in said
        assert message in said
    bad.write_bytes(b"")
    assert "bad.npz" in network.emit(compiler, "--calibrate", network.samples, status=2)
    (tmp_path / "none").mkdir()
    assert "has no samples" in network.emit(compiler, "--calibrate", tmp_path / "none", status=2)
    assert "add --calibrate" in network.emit(compiler, status=2)
    assert "int8, fp8 or int4" in network.emit(compiler, status=2, kind="int3")


def test_model_optimizer_float8_pair(ingot, tmp_path):
    """The standard operators say the same, so ONNX Runtime can run that twin."""

    def model(own):
        s = Sketch("pair", opset=21)
        s.opsets["trt"] = 1

        def rounded(x, scale):
            scale = s.const(scale)
            if own:
                levels = s.op("TRT_FP8QuantizeLinear", x, scale, domain="trt")
                return s.op("TRT_FP8DequantizeLinear", levels, scale, domain="trt")
            levels = s.op("QuantizeLinear", x, scale, output_dtype=onnx.TensorProto.FLOAT8E4M3FN)
            return s.op("DequantizeLinear", levels, scale)

        x = rounded(s.input("x", s.normal(24, 64)), 0.005)
        s.result("y", "MatMul", x, rounded(s.weight(64, 96, terms=64), 0.001))
        return s

    twin = model(own=False)
    expected = run_as_written(twin.model(), twin.feeds)
    onnx.save(model(own=True).finish(Tolerance(0, 0), expected).model, tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", twin.feeds["x"])
    ingot.compile(tmp_path / "m.onnx", tmp_path / "p")
    ingot.run(tmp_path / "p", "--input", tmp_path / "x.npy", "--output", tmp_path / "out.npz")
    assert relative_error(np.load(tmp_path / "out.npz")["y"], expected[0]) < 1e-3


def test_an_8_bit_layer_keeps_one_bias_and_the_short_gelu(ingot, compiler, tmp_path):
    s = Sketch("layers", opset=20)
    x = s.input("x", s.normal(40, 96), [40, 96])
    s.result("y", "Identity", s.linear(gelu(s, s.linear(x, 96, 128)), 128, 64))
    model = s.finish(Tolerance(0, 0)).model
    onnx.save(model, tmp_path / "m.onnx")
    np.savez(tmp_path / "x.npz", **s.feeds)
    flags = ["--precision=fp16", "--quantize=fp8", f"--calibrate={tmp_path / 'x.npz'}"]
    compiler.for_target("sm_90").emit(tmp_path / "m.onnx", tmp_path / "tree", *flags)
    code = "".join(path.read_text() for path in (tmp_path / "tree").glob("kernels_*.cu"))
    (epilogue,) = [text for text in code.split("struct product") if "fast_gelu" in text]
    assert epilogue.split("void step")[0].count("op_add") == 1
    ingot.compile(tmp_path / "m.onnx", tmp_path / "m", *flags)
    ingot.run(tmp_path / "m", "--input", tmp_path / "x.npz", "--output", tmp_path / "y.npy")
    assert relative_error(np.load(tmp_path / "y.npy"), run_as_written(model, s.feeds)[0]) < 0.06
