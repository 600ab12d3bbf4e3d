"""--slots, through the library. Each sequence is held to ONNX Runtime's run of it alone."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from models.generation.library import Generator, LibraryError
from models.harness.commands import run
from tests.support import decoders
from tests.support.decoders import CACHE_FLAGS, EVERY_FORM, VOCABULARY, Decoder

pytestmark = pytest.mark.xdist_group("slots")
SLOTS, CHUNK = 3, 24
# Relative L2 error of the logits, as in the kernel suite.
LIMITS = {"model": 1e-5, "fp16": 2**-9}


def random_tokens(count, seed):
    return np.random.default_rng(seed).integers(VOCABULARY, size=count).tolist()


@dataclass
class Built:
    decoder: Decoder
    program: Path
    limit: float

    def rows(self, answer):
        """The logits that each token was picked from."""
        logits = self.decoder.logits(answer.prompt + answer.tokens[:-1])
        return logits[len(answer.prompt) - 1 :].astype(np.float64)

    def slack(self, rows):
        """For the difference of two logits, when the error of all is within the limit."""
        return 8 * self.limit * np.sqrt(np.mean(rows**2))

    def check(self, answer):
        """Needs its alternatives, which sample the whole row."""
        rows = self.rows(answer)
        logprobs = rows - np.logaddexp.reduce(rows, axis=1, keepdims=True)
        slack = self.slack(rows)
        picked = logprobs[np.arange(len(rows)), answer.tokens]
        np.testing.assert_allclose(answer.logprobs, picked, rtol=0, atol=slack)
        for row, alternatives in zip(logprobs, answer.alternatives, strict=True):
            given = list(alternatives.values())
            assert given
            np.testing.assert_allclose(given, row[list(alternatives)], rtol=0, atol=slack)
            np.testing.assert_allclose(given, np.sort(row)[::-1][: len(given)], rtol=0, atol=slack)


def build(ingot, folder, decoder, slots=SLOTS, chunk=CHUNK, precision="model", *flags):
    onnx.save(decoder.declared_model(), folder / "model.onnx")
    sizes = ["--max-length", str(decoder.positions), "--prompt-chunk", str(chunk)]
    options = [*CACHE_FLAGS, *sizes, "--slots", str(slots), "--precision", precision, *flags]
    ingot.compile(folder / "model.onnx", folder / "program", "--lib", *options)
    return Built(decoder, folder / "program", LIMITS[precision])


@pytest.fixture(scope="module")
def built(ingot, tmp_path_factory):
    return build(ingot, tmp_path_factory.mktemp("slots"), Decoder(EVERY_FORM))


@pytest.fixture
def generator(built):
    with Generator(built.program) as made:
        yield made


def check_a_crowd(built, generator, lengths, most_tokens=12):
    """Prompts for chunks, for lanes and for both, which join and leave at different steps."""
    answers = [
        generator.submit(
            random_tokens(length, seed),
            1 + (7 * seed) % most_tokens,
            temperature=seed % 2,
            seed=seed,
            top_logprobs=1 + seed % 20,
        )
        for seed, length in enumerate(lengths)
    ]
    for answer in [answer.result() for answer in answers]:
        assert answer.finish == "count"
        built.check(answer)
    assert generator.counters()["steps"] > 0


def test_more_sequences_than_slots(built, generator):
    check_a_crowd(built, generator, [5, 1, CHUNK, CHUNK + 1, 2, 2 * CHUNK + 5, 7, 140, 3, 60, 6])


def test_a_seed_gives_the_same_tokens_in_any_company(built, generator):
    rules = [
        {},
        {"temperature": 0.8, "seed": 1},
        {"temperature": 1, "top_k": 5, "seed": 2},
        {"temperature": 1.5, "top_k": 40, "top_p": 0.5, "seed": 3},
        {"temperature": 1, "top_p": 0.9, "seed": 4},
    ]
    together = [generator.submit([5], 30, **rule) for rule in rules]
    for answer, rule in zip(together, rules, strict=True):
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in rule.items()]
        alone = run(built.program, "--tokens", "5", "--generate", "30", *flags).stdout
        assert answer.result().tokens == [int(token) for token in alone.split()]


def check_penalties(built, generator, count=30):
    """By the formulas of OpenAI's reference, and of transformers for repetition."""
    prompt = random_tokens(9, 1)
    bias = {prompt[0]: 9.0, 7: 8.0, 8: 7.0}
    rules = [(1.5, 0, 1), (0, 0.7, 1), (0, 0, 1.8), (-0.5, 0.3, 1.2)]
    answers = [
        generator.submit(
            prompt, count, bias=bias, presence_penalty=a, frequency_penalty=b, repetition_penalty=c
        )
        for a, b, c in rules
    ]
    for answer, (presence, frequency, repetition) in zip(answers, rules, strict=True):
        rows = built.rows(answer.result())
        for i, row in enumerate(rows):
            uses = np.bincount(answer.tokens[:i], minlength=VOCABULARY)
            row[list(bias)] += list(bias.values())
            seen = list({*prompt, *answer.tokens[:i]})
            row[seen] *= np.where(row[seen] > 0, 1 / repetition, repetition)
            row -= presence * (uses > 0) + frequency * uses
            assert row[answer.tokens[i]] >= row.max() - built.slack(rows)
    assert len({tuple(answer.tokens) for answer in answers}) >= min(len(rules), count // 2)


def test_penalties_and_biases(built, generator):
    check_penalties(built, generator)


def test_min_p_keeps_the_likely_tokens(built, generator):
    answer = generator.submit([5], 100, temperature=2, min_p=0.3).result()
    rows = built.rows(answer)
    shares = np.exp((rows[np.arange(100), answer.tokens] - rows.max(1)) / 2)
    assert 0.299 <= shares.min() < 0.4


def test_how_generation_ends(built, generator):
    assert generator.submit([5], 9, [7], {7: 100}).result().tokens == [7]
    late = generator.submit([5], 9, [7], {7: 100}, min_tokens=3).result()
    assert (late.tokens.index(7), len(late.tokens), late.finish) == (3, 4, "end_token")
    prompts = [random_tokens(built.decoder.positions - spare, spare) for spare in (0, 9, 10)]
    for answer in [generator.submit(prompt, 0, top_logprobs=2) for prompt in prompts]:
        assert answer.result().finish == "cache_full"
        assert len(answer.prompt + answer.tokens) == built.decoder.positions + 1
        built.check(answer)


def test_an_earlier_turn_is_not_computed_again(built, generator):
    conversations = [random_tokens(30, seed) for seed in range(SLOTS)]
    cached = 0
    for turn, more in enumerate((2, CHUNK + 3, 5, 0)):
        answers = [generator.submit(tokens, 6, top_logprobs=3) for tokens in conversations[::-1]]
        for answer in answers:
            built.check(answer.result())
        assert [answer.reused for answer in answers] == [cached] * SLOTS
        cached = len(answers[0].prompt) + 5  # The last token never went in.
        conversations = [a.prompt + a.tokens + random_tokens(more, turn) for a in answers]


def test_a_shared_prefix_is_computed_once(built, generator):
    system = random_tokens(70, 0)
    prompts = [[*system, seed, *random_tokens(3 * seed, seed)] for seed in range(1, 8)]
    answers = [generator.submit(prompt, 5, top_logprobs=3) for prompt in [*prompts, prompts[-1]]]
    for answer in answers:
        built.check(answer.result())
    assert [answer.reused for answer in answers] == [0, *[70] * 6, len(prompts[-1]) - 1]


def test_a_full_queue_and_cancelling(built):
    with Generator(built.program, max_queue=300) as generator:
        answers = []
        # Some may finish while the others are being sent.
        with pytest.raises(LibraryError, match="queue is full") as refusal:
            for seed in range(2000):
                answers.append(generator.submit([seed], 0))
        assert refusal.value.status == 4
        assert len(answers) >= SLOTS + 300
        answers[-1].cancel()
        assert answers.pop().result().finish == "cancelled"
        answers.append(generator.submit([1], 0))
    assert [answer.result().finish for answer in answers][-1] == "cancelled"


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ([], {}, "no tokens"),
        ([0] * 161, {}, "has 161 tokens, but the cache holds 160"),
        ([VOCABULARY], {}, "the model's tokens are 0 to 2499"),
        ([1], {"bias": {-1: 1}}, "the bias has the token -1"),
        ([1], {"temperature": float("nan")}, "temperature must be from 0 to 100"),
        ([1], {"top_logprobs": 21}, "from 0 to 20"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_request(generator, prompt, options, message):
    with pytest.raises(LibraryError, match=message):
        generator.submit(prompt, 1, **options)


def test_many_threads_lose_no_answer_and_no_slot(generator):
    """Prompts share their starts, so a cancelled request's rows are used by later ones."""
    prompts = [random_tokens(60, 0)[: 4 * i] + random_tokens(1 + i, i) for i in range(12)]
    expected = [generator.submit(prompt, 6).result().tokens for prompt in prompts]

    def ask(number):
        which = number * 7 % len(prompts)
        answer = generator.submit(prompts[which], 6 if number % 10 else 100)
        if number % 10:
            assert answer.result().tokens == expected[which]
            return
        answer.take(number % 3 / 1000)
        answer.cancel()
        assert answer.result().tokens[:6] == expected[which][: len(answer.tokens)]

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(ask, range(400)))
    counters = generator.counters()
    assert (counters["running"], counters["waiting"], counters["failed"]) == (0, 0, 0)
    assert counters["finished"] + counters["cancelled"] == 400 + len(prompts)
    assert counters["cancelled"] > 0


def test_the_program_measures_many_clients(built, tmp_path):
    flags = ["--tokens", "1,2,3", "--clients", "4", "--json"]
    result = json.loads(run(built.program, *flags, "--generate", "9", "--bench").stdout)
    assert result["tokens_per_second"] > 0
    assert "--bench or --profile" in run(built.program, *flags, status=2).stderr
    run(built.program, "--tokens", "1,2,3", "--save-state", tmp_path / "state.npz")
    assert not [name for name in np.load(tmp_path / "state.npz") if "slots" in name]


def test_emulated(emulated, tmp_path):
    """Its attention has enough heads that a block takes those with the same keys."""
    decoder = Decoder([decoders.grouped, decoders.group_query], heads=24, positions=48)
    (tmp_path / "objects").mkdir()  # A library's are not a program's.
    compiler = replace(emulated, objects=tmp_path / "objects")
    built = build(compiler, tmp_path, decoder, 6, 1, "fp16", "--portable-kernels")
    shutil.copy(tmp_path / "tree/library/libprogram.so", tmp_path)
    assert ".heads = 6" in "".join(path.read_text() for path in tmp_path.glob("tree/*.cu"))
    with Generator(built.program) as generator:
        check_a_crowd(built, generator, [3, 1, 20, 2, 9], most_tokens=3)
        check_penalties(built, generator, 6)


@pytest.mark.gpu
@pytest.mark.parametrize("flags", ["fp16", "model -O0"])
def test_many_slots_on_a_gpu(gpu, compiler, tmp_path, flags):
    decoder = Decoder(EVERY_FORM[:3], heads=24, positions=400)
    built = build(compiler.for_target("auto"), tmp_path, decoder, 40, 128, *flags.split())
    with Generator(built.program) as generator:
        check_a_crowd(built, generator, [1 + i * 37 % (300 if i % 4 else 9) for i in range(70)], 60)
        check_penalties(built, generator)


def loops_for_each_token(d, x):
    def scalar(name, kind):
        return helper.make_tensor_value_info(name, kind, [])

    rows = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in "ab"]
    nodes = [helper.make_node("Identity", ["go"], ["on"]), helper.make_node("Sin", ["a"], ["b"])]
    inputs = [scalar("i", TensorProto.INT64), scalar("go", TensorProto.BOOL), rows[0]]
    body = helper.make_graph(nodes, "body", inputs, [scalar("on", TensorProto.BOOL), rows[1]])
    return d.op("Loop", d.total, "", decoders.grouped(d, x), body=body, name="culprit")


def test_what_cannot_have_slots_is_refused(compiler, tmp_path):
    onnx.save(Decoder([loops_for_each_token]).declared_model(), tmp_path / "model.onnx")
    command = [compiler.path, "compile", tmp_path / "model.onnx", "--target", "cpu", "--slots", "2"]
    command += ["-o", tmp_path / "program"]
    assert "--slots needs a language model" in run(*command, status=2).stderr
    flags = [*CACHE_FLAGS, "--max-length", "64", "--prompt-chunk", "1"]
    message = run(*command, *flags, status=2).stderr
    assert "culprit" in message
    assert "leave out --slots" in message
