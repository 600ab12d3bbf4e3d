"""Seeded strings in many scripts, with what trips tokenizers up."""

from __future__ import annotations

import random
import unicodedata
from collections.abc import Sequence

BLOCKS = {
    "latin": (0x21, 0x24F),
    "marks": (0x300, 0x36F),
    "greek": (0x370, 0x3FF),
    "cyrillic": (0x400, 0x4FF),
    "armenian and hebrew": (0x530, 0x5FF),
    "arabic": (0x600, 0x6FF),
    "devanagari": (0x900, 0x97F),
    "bengali to sinhala": (0x980, 0xDFF),
    "thai to tibetan": (0xE00, 0xFFF),
    "myanmar and georgian": (0x1000, 0x10FF),
    "jamo": (0x1100, 0x11FF),
    "ethiopic to khmer": (0x1200, 0x17FF),
    "vietnamese and polytonic": (0x1E00, 0x1FFF),
    "punctuation and symbols": (0x2000, 0x27FF),
    "kana": (0x3000, 0x33FF),
    "han": (0x4E00, 0x9FFF),
    "hangul": (0xAC00, 0xD7A3),
    "compatibility forms": (0xF900, 0xFFFF),
    "mathematics": (0x1D400, 0x1D7FF),
    "rare han": (0x20000, 0x2A6D6),
}
PROSE = """The quick brown fox doesn't jump; it's 3.14159, and we'll pay $1,000,000 (IT'S true)!
unbelievably tokenization if x_1 == y[20]: return {"a": -1e-9} http://example.org/a?b=c&d
Straße İstanbul ΟΔΥΣΣΕΥΣ naïve café Việt Привет, мир! 你好\uff0c世界。 こんにちは 안녕하세요
مرحبا بالعالم שלום नमस्ते क्षत्रिय สวัสดี ﬁnal ½ ™ ① n't 's 'm 've ' . , ? do not ## ▁"""
EMOJI = ("😀", "👍🏽", "👨\u200d👩\u200d👧", "🇫🇷", "❤\ufe0f", "1\ufe0f\u20e3", "🤖")
GAPS = (" ",) * 12 + ("",) * 4 + ("  ", "    ", "\n", "\n\n", "\r\n", "\t", " \n ", "\xa0")
ODD = "\x01\x0b\x0c\x1c\x7f\x85\x9f\xad\u180e\u200b\u200d\u2028\u3000\ue000\ufeff\ufffd\uffff"


def settled(low: int, high: int) -> list[str]:
    """The characters whose category has stood since Unicode 3.2. Hugging Face's tables are of
    several versions, so they disagree with any one version on some later ones."""
    then, now = unicodedata.ucd_3_2_0.category, unicodedata.category
    return [c for c in map(chr, range(low, high + 1)) if then(c) == now(c) != "Cn"]


def random_strings(
    count: int, seed: int, extra: Sequence[str] = (), any_character: bool = False
) -> list[str]:
    """`extra` are words to mix in, such as added tokens."""
    rng = random.Random(seed)
    scripts = [
        [chr(code) for code in range(low, high + 1)] if any_character else settled(low, high)
        for low, high in BLOCKS.values()
    ]
    words = PROSE.split()

    def word() -> str:
        kind = rng.random()
        if kind < 0.4:
            return rng.choice(words)
        if kind < 0.75:
            return "".join(rng.choices(rng.choice(scripts), k=rng.randint(1, 6)))
        if kind < 0.8:
            return unicodedata.normalize("NFD", rng.choice(words)) + rng.choice(scripts[1])
        if kind < 0.83:
            return rng.choice("a0 !\n.é") * rng.randint(2, 120)
        return rng.choice(rng.choice((EMOJI, ODD, extra or words)))

    return [
        "".join(rng.choice(GAPS) + word() for _ in range(rng.randint(0, 12)))[rng.randint(0, 1) :]
        + rng.choice(("", "", " ", "\n"))
        for _ in range(count)
    ]
