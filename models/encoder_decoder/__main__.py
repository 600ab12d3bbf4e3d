"""Serves encoder-decoders, and requires transformers' greedy text through OpenAI's client.

usage: python -m models.encoder_decoder [MODEL...] [--target T] [--work DIR] [flags for compile]

A MODEL is the name of a T5, BART or Whisper model. It needs optimum-onnx, and for speech espeak-ng
and sox. Exports in DIR are reused.
"""

from __future__ import annotations

import argparse
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from models.encoder_decoder.questions import Question, speech_questions, text_questions
from models.harness.deployment import openai_client, serving
from models.harness.ingot import ROOT, Ingot

SLOTS = 3


def export(source: str, folder: Path, is_speech: bool) -> None:
    from optimum.exporters.onnx import main_export

    task = "automatic-speech-recognition" if is_speech else "text2text-generation"
    main_export(source, folder, task=f"{task}-with-past", do_validation=False)


def agrees(question: Question, found: object) -> bool:
    if found != question.expected:
        print(f"  {question.name}: expected {question.expected!r}\n    but got {found!r}")
    return found == question.expected


def check(name: str, ingot: Ingot, work: Path) -> bool:
    import transformers

    folder = work / name.strip("/").replace("/", "--")
    is_speech = transformers.AutoConfig.from_pretrained(name).model_type == "whisper"
    if not (folder / "decoder_model_merged.onnx").exists():
        export(name, folder, is_speech)
    summary = ingot.compile(folder, folder / "program", "--server", f"--slots={SLOTS}")
    questions = speech_questions(name, folder) if is_speech else text_questions(name)
    with serving(folder / "program", "--model-name", "model") as server:
        client = openai_client(server).with_options(timeout=1800)
        with ThreadPoolExecutor(len(questions)) as pool:
            answers = list(pool.map(lambda question: question.ask(client), questions))
    same = sum(map(agrees, questions, answers))
    print(
        f"{name}: {same} of {len(questions)} answers at once in {SLOTS} slots equal transformers',",
        f"on {summary['target']}; the first is {json.dumps(answers[0], ensure_ascii=False)[:80]}",
        flush=True,
    )
    return same == len(questions)


def main() -> int:
    parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
    usual = ["google-t5/t5-small", "facebook/bart-base", "openai/whisper-tiny"]
    parser.add_argument("models", nargs="*", default=usual)
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--work", type=Path, default=ROOT / "build/encoder_decoder")
    options, flags = parser.parse_known_args()
    compiler = Path(os.environ.get("INGOT", ROOT / "build/bin/ingot"))
    ingot = Ingot(compiler, options.target, tuple(flags))
    results = [check(name, ingot, options.work) for name in options.models]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
