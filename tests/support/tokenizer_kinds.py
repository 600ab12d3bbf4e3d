"""Small tokenizer.json files that between them have every part that Ingot supports."""

from __future__ import annotations

import base64
import random
import struct
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

from models.text.strings import PROSE

Json = dict[str, Any]
SAMPLE = PROSE[:60] + "  <s> naïve 你好 😀 <mask>\n"
LLAMA_3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
PRINTING = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
BYTE_LEVEL = {byte: chr(byte) for byte in PRINTING} | {
    byte: chr(0x100 + i) for i, byte in enumerate(sorted(set(range(256)) - set(PRINTING)))
}
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
SPECIAL = ["<unk>", "<s>", "</s>"]


def part(kind: str, **fields: Any) -> Json:
    return {"type": kind, **fields}


def replace(pattern: str, content: str, kind: str = "String") -> Json:
    return part("Replace", pattern={kind: pattern}, content=content)


def split(regex: str, behavior: str, invert: bool = False) -> Json:
    return part("Split", pattern={"Regex": regex}, behavior=behavior, invert=invert)


def byte_level(space: bool = False, regex: bool = True) -> Json:
    return part("ByteLevel", add_prefix_space=space, trim_offsets=True, use_regex=regex)


def metaspace(scheme: str, splits: bool = True) -> Json:
    return part("Metaspace", replacement="▁", prepend_scheme=scheme, split=splits)


def numbered(tokens: Iterable[str]) -> dict[str, int]:
    return {token: i for i, token in enumerate(dict.fromkeys(tokens))}


def bpe(words: Sequence[str], alphabet: Iterable[str], count: int, **fields: Any) -> Json:
    """Learns `count` merges."""
    rows, merges = [list(word) for word in words], []
    for _ in range(count):
        pair = Counter(pair for row in rows for pair in pairwise(row)).most_common(1)[0][0]
        merges.append(pair)
        for row in rows:
            for at in reversed(range(len(row) - 1)):
                if tuple(row[at : at + 2]) == pair:
                    row[at : at + 2] = ["".join(pair)]
    tokens = [*SPECIAL, *alphabet, *"".join(words), *map("".join, merges)]
    return part("BPE", vocab=numbered(tokens), merges=merges, **fields)


def precompiled(mapping: dict[str, str]) -> Json:
    """SentencePiece's double array, with 256 units for each node."""
    units, values = [256 << 10, *[0] * 511], b""
    for key, value in mapping.items():
        base = 256
        for byte in key.encode():
            at = base ^ byte
            if units[at] == 0:
                units[at] = byte | (at ^ len(units)) << 10
                units += [0] * 256
            base = at ^ units[at] >> 10
        units[at] |= 0x100
        units[base] = 1 << 31 | len(values)
        values += value.encode() + b"\0"
    blob = struct.pack(f"<{len(units) + 1}I", len(units) * 4, *units) + values
    return part("Precompiled", precompiled_charsmap=base64.b64encode(blob).decode())


def template(*names: str) -> Json:
    def piece(name: str) -> Json:
        return {"SpecialToken" if name in SPECIAL else "Sequence": {"id": name, "type_id": 0}}

    return part(
        "TemplateProcessing",
        single=[piece(name) for name in names],
        pair=[piece(name) for name in (*names, "B")],
        special_tokens={t: {"id": t, "ids": [i], "tokens": [t]} for i, t in enumerate(SPECIAL)},
    )


def described(
    model: Json,
    normalizers: Sequence[Json] = (),
    pre_tokenizers: Sequence[Json] = (),
    decoders: Sequence[Json] = (),
    processor: Json | None = None,
) -> Json:
    def sequence(key: str, parts: Sequence[Json]) -> Json | None:
        return part("Sequence", **{key: list(parts)}) if len(parts) > 1 else next(iter(parts), None)

    plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
    added = [plain | {"id": i, "content": t, "special": True} for i, t in enumerate(SPECIAL)]
    others = {"<mask>": "lstrip", "<|r|>": "rstrip", "zq": "single_word", "Qzé": "normalized"}
    for i, (content, flag) in enumerate(others.items(), len(model["vocab"])):
        added.append(plain | {"id": i, "content": content, flag: True})
    return {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "added_tokens": added,
        "normalizer": sequence("normalizers", normalizers),
        "pre_tokenizer": sequence("pretokenizers", pre_tokenizers),
        "post_processor": processor,
        "decoder": sequence("decoders", decoders),
        "model": model,
    }


def tokenizer_kinds(merges: int = 200) -> dict[str, Json]:
    words = [*PROSE.split(), "a" * 16, " " * 8, "0000"]
    as_bytes = ["".join(BYTE_LEVEL[byte] for byte in f" {word}".encode()) for word in words]
    spaced = [f" {word}".replace(" ", "▁") for word in words]
    of_bytes = bpe(as_bytes, BYTE_LEVEL.values(), merges)
    fallback = bpe(spaced, BYTE_TOKENS, merges, unk_token="<unk>", byte_fallback=True)
    pieces = list(bpe([word.lower() for word in words], "", merges)["vocab"])
    word_piece = part(
        "WordPiece",
        vocab=numbered([*pieces, *(f"##{piece}" for piece in pieces)]),
        unk_token="<unk>",
        continuing_subword_prefix="##",
        max_input_chars_per_word=100,
    )
    rng = random.Random(0)
    scored = [[token, rng.randint(-999, -64) / 64] for token in fallback["vocab"]]
    unigram = part("Unigram", unk_id=0, vocab=[s for s in scored if s[0] not in BYTE_TOKENS])
    from_bytes = [replace("▁", " "), part("ByteFallback"), part("Fuse")]
    bert = {"clean_text": True, "handle_chinese_chars": True, "strip_accents": None}
    ends = {"cls": ["<s>", 1], "sep": ["</s>", 2]}
    forms = {"ﬁ": "fi", "½": "1/2", "\n": " ", "\x01": "", "e\u0301": "é", "\xa0": " ", "™": "TM"}
    return {
        "roberta": described(
            of_bytes,
            pre_tokenizers=[byte_level(space=True)],
            decoders=[byte_level()],
            processor=part("RobertaProcessing", trim_offsets=True, add_prefix_space=True, **ends),
        ),
        "llama3": described(
            of_bytes | {"ignore_merges": True, "merges": of_bytes["merges"][: merges // 2]},
            [part("NFC")],
            [split(LLAMA_3_WORDS, "Isolated"), byte_level(regex=False)],
            [byte_level()],
            part("Sequence", processors=[byte_level(), template("<s>", "A")]),
        ),
        "llama2": described(
            fallback,
            [part("Prepend", prepend="▁"), replace(" ", "▁")],
            decoders=[*from_bytes, part("Strip", content=" ", start=1, stop=0)],
        ),
        "mistral": described(fallback, [], [metaspace("first", splits=False)], from_bytes),
        "bert": described(
            word_piece,
            [part("BertNormalizer", lowercase=True, **bert)],
            [part("BertPreTokenizer")],
            [part("WordPiece", prefix="##", cleanup=True)],
            part("BertProcessing", **ends),
        ),
        "t5": described(
            unigram,
            [precompiled(forms), replace(" {2,}", " ", "Regex")],
            [part("WhitespaceSplit"), metaspace("always")],
            [metaspace("always")],
            template("A", "</s>"),
        ),
        "unigram_bytes": described(
            unigram | {"vocab": scored, "byte_fallback": True},
            [part("Nmt"), part("NFKC"), part("Strip", strip_left=True, strip_right=True)],
            [metaspace("never"), part("Digits", individual_digits=True)],
            from_bytes,
        ),
        "unknowns": described(
            bpe(words, "", merges, unk_token="<unk>", fuse_unk=True),
            [part("NFKD"), part("StripAccents"), part("Lowercase")],
            [part("Whitespace"), part("Punctuation", behavior="Contiguous")],
        ),
        "splits": described(
            fallback,
            [part("NFD")],
            [
                split(r"\p{Han}+|[.!]{2,3}?|(?<=a)a", "MergedWithPrevious"),
                split(r"[^(\s|[.,!?…])]++", "MergedWithNext", invert=True),
                part("CharDelimiterSplit", delimiter="e"),
                part("Digits", individual_digits=False),
            ],
        ),
    }
