"""Times generation with Llama 3.2 1B's dimensions, exported from transformers in float16.

usage: python -m models.generation.speed [--work DIR] [--layers N] [--format 4/32] [--profile]

The weights are random. The logits are checked against transformers in float32. --format also
quantises the export, the output layer included. Other flags go to `ingot compile`.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import nn
from transformers import LlamaConfig, LlamaForCausalLM

from models.generation.export import export
from models.generation.programs import as_json, compile_decoder, generate
from models.harness.reference import run_in_float32
from models.quantized_decoder import MOST_ERROR, Format, quantize_model
from models.scoreboard.accuracy import relative_error
from models.scoreboard.decoder import HEAD_SIZE, HEADS, HIDDEN, KV_HEADS, WIDTH, random_decoder

VOCABULARY, MAX_LENGTH, TIMED_TOKENS = 128256, 4096, 32
RULES = {
    "greedy": [],
    "temperature": ["--temperature", "0.8"],
    "top-k": ["--top-k", "50"],
    "top-p": ["--top-p", "0.9"],
    "top-k and top-p": ["--temperature", "0.8", "--top-k", "50", "--top-p", "0.9"],
}


def random_llama(layers: int) -> Any:
    """Takes its weights from the scoreboard's decoder, which draws them quickly."""
    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=WIDTH,
        intermediate_size=HIDDEN,
        num_hidden_layers=layers,
        num_attention_heads=HEADS,
        num_key_value_heads=KV_HEADS,
        max_position_embeddings=131072,
        rms_norm_eps=1e-5,
        rope_theta=500000.0,
        tie_word_embeddings=True,
    )
    with torch.device("meta"):
        model = LlamaForCausalLM(config)
    torch.manual_seed(0)
    source, body = random_decoder(layers, VOCABULARY), model.model
    body.rotary_emb = type(body.rotary_emb)(config)
    model.lm_head.weight = body.embed_tokens.weight = source.embed.weight
    norms = [body.norm]
    for layer, drawn in zip(body.layers, source.layers, strict=True):
        norms += [layer.input_layernorm, layer.post_attention_layernorm]
        for name in ("q", "k", "v", "o", "gate", "up", "down"):
            owner = layer.self_attn if len(name) == 1 else layer.mlp
            getattr(owner, f"{name}_proj").weight = getattr(drawn, name).weight
    for norm in norms:
        norm.weight = nn.Parameter(torch.ones(WIDTH, dtype=torch.float16))
    # Small embeddings, as trained ones are, leave the logits to the layers and spread the draws.
    source.embed.weight.data *= 0.03
    return model.eval()


def logits_after(program: Path, prompt: list[int], *flags: str | Path) -> Any:
    output = program.with_name("logits.npz")
    as_json(program, "--tokens", ",".join(map(str, prompt)), "--output", output, *flags)
    return np.load(output)["logits"].ravel()


def logits_are_right(model: Any, program: Path, prompt: list[int]) -> bool:
    """The limit is the scoreboard's: twice the error of PyTorch in float16."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    ids = torch.tensor([prompt], device=device)
    with torch.no_grad():
        half = model.to(device)(ids).logits[0].float().cpu().numpy()
        exact = model.float()(ids).logits[0].cpu().numpy()
    all_right = True
    # After whole chunks, after a padded one, and after single tokens.
    for length in (512, 300, 514):
        error = relative_error(logits_after(program, prompt[:length]), exact[length - 1])
        limit = 2 * relative_error(half[length - 1], exact[length - 1])
        print(f"logits after {length} tokens: error {error:.2e}, limit {limit:.2e}", flush=True)
        all_right &= error <= limit
    return all_right


def report(program: Path, prompt: list[int], cached: int, rule: str) -> None:
    """The timed tokens lie evenly around `cached`."""
    length = cached - TIMED_TOKENS // 2
    result = generate(program, prompt[:length], TIMED_TOKENS + 1, "--bench", *RULES[rule])
    print(
        f"{cached:5} cached, {rule:16} {result['median_us']:7.1f} us a token,",
        f"{result['end_to_end_us']:7.1f} by the host's clock; {result['kernels']} kernels;",
        f"prompt {result['token_us'][0] / 1000:.2f} ms",
        flush=True,
    )


def time_quantized(path: Path, form: Format, prompt: list[int], flags: list[str]) -> bool:
    """Returns whether its logits are ONNX Runtime's, after a chunk and a single token."""
    quantized, program = path.with_name(f"{form}.onnx"), path.with_name(str(form))
    model = quantize_model(path, form)
    onnx.save(model, quantized)
    summary = compile_decoder(quantized, program, MAX_LENGTH, flags)
    print(f"{form}: weights {summary['weight_bytes'] / 1e6:.0f} MB")
    for rule in ("greedy", "top-k and top-p"):
        report(program, prompt, 512, rule)

    ids = np.array([prompt[:6]])
    feeds: dict[str, Any] = {
        x.name: np.zeros((1, KV_HEADS, 0, HEAD_SIZE), np.float32) for x in model.graph.input
    }
    feeds |= {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "position_ids": np.arange(6)[None],
    }
    state = program.with_name("state.npz")
    logits_after(program, prompt[:5], "--save-state", state)
    actual = logits_after(program, prompt[5:6], "--load-state", state)
    error = relative_error(actual, run_in_float32(model, feeds)[0][0, -1])
    print(f"{form}: error {error:.2e}, limit {MOST_ERROR:.2e}", flush=True)
    return error <= MOST_ERROR


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
    parser.add_argument("--work", type=Path, default=Path("build/generation"))
    parser.add_argument("--layers", type=int, default=16)
    parser.add_argument("--format", type=Format.parse)
    parser.add_argument("--profile", action="store_true")
    arguments, flags = parser.parse_known_args()
    folder = arguments.work.resolve() / f"llama1b-{arguments.layers}"
    path, program = folder / "model.onnx", folder / "program"
    model = random_llama(arguments.layers)
    if not path.exists():
        export(model, path)
    summary = compile_decoder(path, program, MAX_LENGTH, flags)
    print(f"weights {summary['weight_bytes'] / 1e6:.0f} MB, compiled in {summary['seconds']:.0f} s")

    prompt = np.random.default_rng(0).integers(VOCABULARY, size=MAX_LENGTH).tolist()
    for rule in RULES:
        report(program, prompt, 512, rule)
    for cached in (32, 496, 528, 2048, 4000):
        report(program, prompt, cached, "greedy")
    if arguments.profile:
        subprocess.run([program, "--profile"], check=True)
    right = logits_are_right(model, program, prompt[:514])
    if arguments.format:
        right &= time_quantized(path, arguments.format, prompt, flags)
    sys.exit(0 if right else 1)


if __name__ == "__main__":
    main()
