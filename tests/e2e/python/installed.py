"""Uses an installed wheel as a user would. .ci/run runs this in a fresh environment."""

import importlib.metadata
import subprocess
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import ingot
from ingot.compiler import find_compiler

DEMO = Path(__file__).parents[3] / "models/demo"
CPU = ["CPUExecutionProvider"]
# "the cat sat on the mat.", "a dog sat on the rug." and "interest rates rose again this year."
SENTENCES = [
    [101, 1996, 4937, 2938, 2006, 1996, 13523, 1012, 102],
    [101, 1037, 3899, 2938, 2006, 1996, 20452, 1012, 102],
    [101, 3037, 6165, 3123, 2153, 2023, 2095, 1012, 102],
]

assert find_compiler().is_relative_to(Path(sys.prefix).resolve()), find_compiler()
version = subprocess.check_output([Path(sys.prefix, "bin/ingot"), "--version"], text=True)
assert version.split() == ["ingot", importlib.metadata.version("ingot-compiler")], version
assert "ingot" in importlib.metadata.entry_points(group="torch_dynamo_backends").names

scores = ingot.compile(DEMO / "model.onnx", target="cpu")(np.load(DEMO / "sample/input_0.npy"))
np.testing.assert_allclose(scores, np.load(DEMO / "sample/output_0.npy"), 1e-3, 1e-4)
print("The wheel runs the digit classifier.")

try:
    model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
except OSError as error:
    print(f"SKIPPED the published model: {error}")
    sys.exit()
ids = np.array(SENTENCES)
feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
(hidden,) = ingot.InferenceSession(model, providers=CPU).run(None, feed)
cat, dog, rates = (each / np.linalg.norm(each) for each in hidden.mean(axis=1))
np.testing.assert_allclose([cat @ dog, cat @ rates], [0.55295, 0.01673], 0, 1e-4)  # ONNX Runtime's.
print("The wheel runs all-MiniLM-L6-v2.")
