"""Checks Ingot against ONNX Runtime on a published model and real sentences.

    python -m models.real_weights prepare DIR          needs the network and `tokenizers`
    python -m models.real_weights check DIR [FLAGS]    needs numpy; FLAGS go to `ingot compile`

The model is Xenova/all-MiniLM-L6-v2 (Apache-2.0), an ONNX export of the Sentence Transformers
model. DIR/fp32 and DIR/fp16 each hold a model, a sample and the expected output, and can be
checked on another machine; `check` takes DIR or one of the two.
"""

from __future__ import annotations

import argparse
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.real_weights.trial import INGOT
from models.scoreboard.accuracy import relative_error
from models.tokenizer import load_tokenizer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "The cat sat on the mat.",
    "A kitten is resting on a rug by the door.",
    "Interest rates rose for the third time this year, and bond prices fell sharply.",
    "The central bank made borrowing more expensive again.",
    "How do I compile a neural network into a single executable that needs only a GPU driver?",
]
# Relative L2 error of the last hidden state against the fp32 model in ONNX Runtime.
LIMITS = {"fp32": 2e-5, "fp16": 5e-3}


def fetch_fp16(fp32_model: Path, destination: Path) -> None:
    """The published fp16 file or, where a mirror lacks it, ONNX Runtime's conversion."""
    import onnx
    from huggingface_hub import hf_hub_download
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    try:
        shutil.copyfile(hf_hub_download(REPOSITORY, "onnx/model_fp16.onnx"), destination)
    except OSError:
        print("onnx/model_fp16.onnx is not available: converting onnx/model.onnx instead")
        converted = OnnxModel(convert_float_to_float16(onnx.load(fp32_model), keep_io_types=True))
        converted.topological_sort()
        onnx.save(converted.model, destination)


def prepare(root: Path) -> None:
    import onnxruntime
    from huggingface_hub import hf_hub_download

    encoded = load_tokenizer(hf_hub_download(REPOSITORY, "tokenizer.json")).encode_batch(SENTENCES)
    # The tokenizer's file pads to a fixed length; keep only what the longest sentence needs.
    longest = max(sum(sentence.attention_mask) for sentence in encoded)

    def trimmed(field: str) -> NDArray[np.int64]:
        return np.array([getattr(sentence, field)[:longest] for sentence in encoded], np.int64)

    feeds = {
        "input_ids": trimmed("ids"),
        "attention_mask": trimmed("attention_mask"),
        "token_type_ids": trimmed("type_ids"),
    }
    model = Path(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    (hidden,) = session.run(None, feeds)

    for precision in LIMITS:
        sample = root / precision / "sample"
        sample.mkdir(parents=True, exist_ok=True)
        for index, declared in enumerate(session.get_inputs()):
            np.save(sample / f"input_{index}.npy", feeds[declared.name])
        np.save(sample / "output_0.npy", hidden)
    shutil.copyfile(model, root / "fp32/model.onnx")
    fetch_fp16(model, root / "fp16/model.onnx")


def embeddings(hidden: NDArray[Any], mask: NDArray[Any]) -> NDArray[Any]:
    total = (hidden.astype(np.float64) * mask[..., None]).sum(1)
    return np.asarray(total / np.linalg.norm(total, axis=1, keepdims=True))


def check(folder: Path, flags: list[str]) -> bool:
    sample = folder / "sample"
    with tempfile.TemporaryDirectory() as scratch:
        program = Path(scratch, "minilm")
        commands: list[list[str | Path]] = [
            [INGOT, "compile", folder / "model.onnx", "-o", program, "--data", sample, *flags],
            [program, "--data", sample, "--output", Path(scratch, "actual")],
        ]
        try:
            for command in commands:
                subprocess.run(command, check=True, timeout=600)
        except (OSError, subprocess.SubprocessError) as failure:
            print(f"{folder.name}: FAILED: {failure}")
            return False
        actual = np.load(Path(scratch, "actual/output_0.npy"))

    expected, mask = np.load(sample / "output_0.npy"), np.load(sample / "input_1.npy")
    error, limit = relative_error(actual, expected), LIMITS[folder.name]
    cosine = (embeddings(actual, mask) * embeddings(expected, mask)).sum(1).min()
    print(
        f"{folder.name}: {'ok' if error <= limit else 'FAILED'}: relative error {error:.1e} "
        f"(limit {limit:.0e}), least cosine with ONNX Runtime's embeddings {cosine:.7f}"
    )
    return error <= limit


def main(words: list[str]) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("stage", choices=["prepare", "check"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("flags", nargs=argparse.REMAINDER)
    arguments = parser.parse_args(words)
    root: Path = arguments.folder.resolve()
    if arguments.stage == "prepare":
        prepare(root)
        return 0
    candidates = [root, *(root / precision for precision in LIMITS)]
    folders = [f for f in candidates if f.name in LIMITS and (f / "model.onnx").exists()]
    if not folders:
        parser.error(f"{root} has no fp32/model.onnx or fp16/model.onnx; run `prepare` first")
    passed = [check(folder, arguments.flags) for folder in folders]
    return 0 if all(passed) else 1
