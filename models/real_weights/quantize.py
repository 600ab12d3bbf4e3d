"""Compares --quantize with ONNX Runtime's quantisers, on published weights and real inputs.

It needs torch, transformers, timm, scikit-image (for its photographs), onnxruntime and the network.
Calibration and test inputs come from different photographs and different paragraphs.
"""

from __future__ import annotations

import argparse
import math
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import onnx
import skimage
import timm
import torch
import transformers as hf
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from PIL import Image
from torchvision import transforms

from models.real_weights.exports import Array, Arrays, export, reference
from models.real_weights.networks import Network, calling
from models.real_weights.trial import INGOT
from models.scoreboard.accuracy import relative_error

PHOTOGRAPHS = (
    ("astronaut.png", "coffee.png", "motorcycle_left.png", "camera.png"),
    ("chelsea.png", "rocket.jpg", "coins.png", "ihc.png"),
)
MINILM, SMOLLM = "sentence-transformers/all-MiniLM-L6-v2", "HuggingFaceTB/SmolLM2-135M-Instruct"
BLOCK = 32  # What --quantize int4 uses.

Inputs = list[dict[str, torch.Tensor]]
Setup = tuple[Network, Inputs, Inputs]


def crops(files: tuple[str, ...], mean: list[float], deviation: list[float], count: int) -> Inputs:
    steps = [transforms.RandomResizedCrop(224, (0.4, 1)), transforms.ToTensor()]
    prepare = transforms.Compose([*steps, transforms.Normalize(mean, deviation)])
    images = [Image.open(Path(skimage.data_dir) / name).convert("RGB") for name in files]
    return [{"x": prepare(images[i % len(images)])[None]} for i in range(count)]


def classifier(name: str, count: int) -> Setup:
    model = timm.create_model(name, pretrained=True)
    statistics = model.pretrained_cfg["mean"], model.pretrained_cfg["std"]
    seen, unseen = (crops(files, *statistics, count) for files in PHOTOGRAPHS)
    return Network(model, seen[0]), seen, unseen


def vit(count: int) -> Setup:
    model = hf.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    seen, unseen = (
        [{"pixel_values": crop["x"]} for crop in crops(files, [0.5] * 3, [0.5] * 3, count)]
        for files in PHOTOGRAPHS
    )
    return calling(model, seen[0], "logits"), seen, unseen


def passages(repository: str, length: int, count: int) -> Inputs:
    """The start of each long page of Python's reference manual."""
    tokenizer = hf.AutoTokenizer.from_pretrained(repository)
    texts = sorted({" ".join(text.split()) for text in topics.values()})
    encoded = [tokenizer(text, truncation=True, max_length=length).input_ids for text in texts]
    return [{"input_ids": torch.tensor([ids])} for ids in encoded if len(ids) == length][:count]


def minilm(count: int) -> Setup:
    texts = passages(MINILM, 64, 2 * count)
    network = calling(hf.BertModel.from_pretrained(MINILM), texts[0], "last_hidden_state")
    return network, texts[::2], texts[1::2]


def smollm(count: int) -> Setup:
    mask = torch.ones(1, 256, dtype=torch.int64)
    texts = [text | {"attention_mask": mask} for text in passages(SMOLLM, 256, count)]
    model = hf.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    return calling(model, texts[0], "logits", use_cache=False), [], texts


MODELS: dict[str, Callable[[int], Setup]] = {
    "resnet18": lambda count: classifier("resnet18.a1_in1k", count),
    "resnet50": lambda count: classifier("resnet50.a1_in1k", count),
    "vit": vit,
    "minilm": minilm,
    "smollm2": smollm,
}


class Reader:
    def __init__(self, samples: list[Arrays]) -> None:
        self.left = iter(samples)

    def get_next(self) -> Arrays | None:
        return next(self.left, None)


def run_ingot(folder: Path, flags: list[str], inputs: list[Arrays]) -> list[Array]:
    program = folder / "program"
    subprocess.run(
        [INGOT, "compile", folder / "model.onnx", "-o", program, "-q", *flags], check=True
    )
    results = []
    for feeds in inputs:
        command = [str(program), "--output", str(folder / "out.npz")]
        for name, value in feeds.items():
            np.save(folder / f"{name}.npy", value)
            command.append(f"--input={name}={folder / name}.npy")
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        results.append(next(iter(np.load(folder / "out.npz").values())))
    return results


def compare_errors(
    folder: Path, seen: list[Arrays], unseen: list[Arrays], flags: list[str]
) -> None:
    source, theirs = folder / "model.onnx", folder / "ort.onnx"
    expected = np.stack([reference(source, feeds)[0] for feeds in unseen])
    (folder / "samples").mkdir(exist_ok=True)
    for index, feeds in enumerate(seen):
        np.savez(folder / "samples" / f"{index:03}.npz", allow_pickle=False, **feeds)
    # Its default quantises every tensor. Only the layers' operands is the harder one to match.
    products = ["Conv", "Gemm", "MatMul"]
    operands = {"MatMulConstBOnly": True, "OpTypesToExcludeOutputQuantization": products}
    for label, operators, extra in ("default", None, {}), ("operands", products, operands):
        options = {"per_channel": True, "op_types_to_quantize": operators, "extra_options": extra}
        quantization.quantize_static(source, theirs, Reader(seen), **options)
        error = relative_error(np.stack([reference(theirs, x)[0] for x in unseen]), expected)
        print(f"{folder.name}: ONNX Runtime int8, {label}: {error:.3f}", flush=True)
    for kind in "int8", "fp8":
        start = time.monotonic()
        own = [f"--quantize={kind}", f"--calibrate={folder / 'samples'}", *flags]
        error = relative_error(np.stack(run_ingot(folder, own, unseen)), expected)
        print(f"{folder.name}: {kind}: {error:.3f}, {time.monotonic() - start:.0f} s", flush=True)


def compare_perplexities(folder: Path, texts: list[Arrays], flags: list[str]) -> None:
    def show(label: str, all_logits: list[Array]) -> None:
        logits = torch.from_numpy(np.concatenate([rows[0, :-1] for rows in all_logits]))
        tokens = torch.from_numpy(np.concatenate([text["input_ids"][0, 1:] for text in texts]))
        loss = torch.nn.functional.cross_entropy(logits, tokens)
        print(f"{folder.name}: {label}: perplexity {math.exp(loss):.2f}", flush=True)

    source, theirs = folder / "model.onnx", folder / "ort.onnx"
    show("float", [reference(source, text)[0] for text in texts])
    tool = MatMulNBitsQuantizer(onnx.load(source), block_size=BLOCK, is_symmetric=False)
    tool.process()
    onnx.save(tool.model.model, theirs)
    show("ONNX Runtime int4", [reference(theirs, text)[0] for text in texts])
    show("int4", run_ingot(folder, ["--quantize=int4", *flags], texts))


def main() -> None:
    parser = argparse.ArgumentParser("python -m models.real_weights.quantize", description=__doc__)
    parser.add_argument("names", nargs="+", choices=MODELS)
    parser.add_argument("--samples", type=int, default=8, help="for calibration, and for the test")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--work", type=Path, default=Path("build/quantize"))
    arguments = parser.parse_args()
    for name in arguments.names:
        torch.manual_seed(0)
        network, *sets = MODELS[name](arguments.samples)
        seen, unseen = ([{k: v.numpy() for k, v in x.items()} for x in part] for part in sets)
        folder = (arguments.work / name).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / "model.onnx").exists():
            network.model.eval().requires_grad_(False)
            export(network, "torchscript", folder / "model.onnx", fixed=True)
        flags = [f"--target={arguments.target}"]
        if seen:
            compare_errors(folder, seen, unseen, flags)
        else:
            compare_perplexities(folder, unseen, flags)


if __name__ == "__main__":
    main()
