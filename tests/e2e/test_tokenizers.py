"""--tokenizer, against Hugging Face's `tokenizers`."""

import json
import os
import resource
import shutil
import subprocess

import onnx
import pytest

from models.harness.commands import run, save_model
from models.text.compare import ANY_MODEL, differences
from models.tokenizer import tokenizer_from
from tests.support.decoders import CACHE_FLAGS, EVERY_FORM, Decoder
from tests.support.tokenizer_kinds import described, part, replace, split, tokenizer_kinds

KINDS = tokenizer_kinds()


def saved(folder, description):
    (folder / "tokenizer.json").write_text(json.dumps(description))
    return folder / "tokenizer.json"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("text") / "any.onnx", ANY_MODEL)


@pytest.fixture(scope="module")
def program_with(compiler, model):
    """Links each tokenizer into one built tree, with make alone."""
    folder = model.parent
    tokenizer = ["--tokenizer", saved(folder, KINDS["roberta"])]
    compiler.compile(model, folder / "program", "--emit", folder / "tree", *tokenizer)

    def build(description):
        saved(folder, description)
        compiler.emit(model, folder / "other", *tokenizer)
        shutil.copy(folder / "other/tokenizer.bin", folder / "tree")
        run("make", "-C", folder / "tree")
        return folder / "tree/model"

    return build


def cpu_seconds(*command):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True, timeout=120)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])


@pytest.mark.parametrize("kind", KINDS)
def test_ids_and_text_equal_hugging_faces(program_with, kind, tmp_path):
    program = program_with(KINDS[kind])
    assert sorted(differences(program, KINDS[kind], 600), key=len)[:3] == []
    # Quadratic time would take minutes.
    (tmp_path / "runs").write_text("".join(c * 60_000 for c in "a \n0\u0301") + "x")
    assert cpu_seconds(program, "--tokenize-file", tmp_path / "runs") < 3


def test_a_pattern_that_backtracks_takes_linear_time(program_with, tmp_path):
    program = program_with(KINDS["splits"] | {"pre_tokenizer": split("(a+)+b|a", "Isolated")})
    (tmp_path / "run").write_text("a" * 200_000)
    assert cpu_seconds(program, "--tokenize-file", tmp_path / "run") < 3


def test_scores_that_tie_but_for_their_last_bit(program_with):
    scores = {"<unk>": 0.0, "<s>": 0.0, "</s>": 0.0, "▁": -2.0122928619384766}
    scores |= {"TM": -10.273768424987793, "000": -10.275951385498047, "0000": -12.496124267578125}
    description = described(part("Unigram", unk_id=0, vocab=list(scores.items())))
    text = "▁TM" + "0" * 15
    printed = json.loads(run(program_with(description), "--tokenize", text, "--json").stdout)
    assert printed["tokens"] == list(tokenizer_from(description).encode(text).ids)


def test_the_command_line(program_with, tmp_path):
    program, oracle = program_with(KINDS["llama3"]), tokenizer_from(KINDS["llama3"])
    lines = [",".join(map(str, oracle.encode(text).ids)) for text in ("é=1", "", "a\0b")]
    (tmp_path / "text").write_bytes(b"\xef\xbb\xbfa\0b")
    given = ["--tokenize", "é=1", "--tokenize", "", "--tokenize-file", tmp_path / "text"]
    assert run(program, *given).stdout.splitlines() == lines
    assert run(program, "--detokenize", lines[0]).stdout == "é=1\n"
    for wrong in (b"\xff", b"\xc0\x80", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xe2\x82"):
        message = run(program, "--tokenize", os.fsdecode(b"ab" + wrong), status=2).stderr
        assert f"--tokenize is not valid UTF-8: it has 0x{wrong[0]:x} at byte 2" in message
    assert "tokens are 0 to" in run(program, "--detokenize", "99999", status=2).stderr
    assert "only with --json" in run(program, "--tokenize", "a", "--bench", status=2).stderr
    assert "--max-length" in run(program, "--prompt", "a", status=2).stderr


def test_a_program_without_a_tokenizer_has_none_of_it(compiler, model, tmp_path):
    compiler.compile(model, tmp_path / "program", "--emit", tmp_path / "tree")
    assert not (tmp_path / "tree/runtime/text").exists()
    assert "--tokenizer FILE" in run(tmp_path / "program", "--prompt", "a", status=2).stderr


BASE = KINDS["roberta"]
REFUSED = [
    ({"novelty": 1}, "has the field 'novelty'"),
    ({"model": None}, "not a tokenizer.json"),
    ({"model": BASE["model"] | {"dropout": 0.1}}, "model.dropout is 0.1"),
    ({"model": BASE["model"] | {"type": "WordLevel"}}, 'model.type is "WordLevel"'),
    ({"model": BASE["model"] | {"merges": ["a nothing"]}}, "model.merges[0] needs 'nothing'"),
    ({"added_tokens": [{"id": 7, "content": "<new>"}]}, "added_tokens[0].id is 7"),
    ({"normalizer": part("NFC", strict=True)}, "normalizer has the field 'strict'"),
    ({"normalizer": part("Precompiled", precompiled_charsmap="AAAB")}, "is damaged"),
    ({"pre_tokenizer": part("UnicodeScripts")}, 'pre_tokenizer.type is "UnicodeScripts"'),
    ({"pre_tokenizer": split(r"(a)\1", "Removed")}, r"pattern.Regex has \1"),
    ({"pre_tokenizer": split("a(?=bc)", "Removed")}, "look-around"),
    ({"pre_tokenizer": split("a*", "Removed")}, "empty text"),
    ({"decoder": part("Sequence", decoders=[part("Fuse"), replace("a", "b")])}, "decoders[1].type"),
    ("[" * 100_000, "nests more than 64"),
    ('{"model": 1, "model": 2}', "'model' twice"),
    ('{"model": ', "line 1, column 11"),
]


@pytest.mark.parametrize(("change", "message"), REFUSED, ids=[row[1] for row in REFUSED])
def test_what_is_not_supported_is_refused_by_name(compiler, model, tmp_path, change, message):
    file = tmp_path / "tokenizer.json"
    file.write_text(change if isinstance(change, str) else json.dumps(BASE | change))
    command = [compiler.path, "compile", model, "--target", "cpu", "-o", tmp_path / "program"]
    error = run(*command, "--tokenizer", file, status=2).stderr
    assert message in error
    assert str(file) in error


def test_a_prompt_gives_text_in_whole_characters(ingot, tmp_path):
    onnx.save(Decoder(EVERY_FORM[:1]).declared_model(), tmp_path / "model.onnx")
    program, oracle = tmp_path / "program", tokenizer_from(BASE)
    flags = ["--max-length", "160", "--prompt-chunk", "1", "--tokenizer", saved(tmp_path, BASE)]
    ingot.compile(tmp_path / "model.onnx", program, *CACHE_FLAGS, *flags)
    ids = ",".join(map(str, oracle.encode("café 你好").ids))
    sampled = ["--generate", "140", "--temperature", "50"]
    tokens = [int(line) for line in run(program, "--tokens", ids, *sampled).stdout.split()]
    size = oracle.get_vocab_size()
    text = oracle.decode([token for token in tokens if token < size], skip_special_tokens=True)
    assert not text.isascii()

    command = [program, "--prompt", "café 你好", *sampled]
    result = json.loads(run(*command, "--json").stdout)
    assert (result["tokens"], result["text"]) == (tokens, text)
    # Each write is one packet here, and must be UTF-8 by itself.
    reader, writer = os.pipe2(os.O_DIRECT)
    with subprocess.Popen(command, stdout=writer):
        os.close(writer)
        writes = [packet.decode() for packet in iter(lambda: os.read(reader, 4096), b"")]
    os.close(reader)
    assert "".join(writes) == text + "\n"
    assert len(writes) > 5
    assert "one prompt" in run(*command, "--tokens", "1", status=2).stderr
