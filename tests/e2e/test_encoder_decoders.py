"""Encoder-decoders for text and for speech, against ONNX Runtime and their rules in numpy."""

import contextlib
import io
import json
import re
import wave
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from models.harness.commands import run
from models.harness.deployment import openai_client, read_reply, serving
from models.tokenizer import tokenizer_from
from tests.support.encoder_decoders import (
    END,
    LONGEST,
    RATE,
    TOKEN,
    TOKENIZER,
    Sizes,
    babble,
    spelled,
    write_folder,
)
from tests.support.encoder_references import Reference

TEXT, SPEECH = Sizes(), Sizes(seconds=1)
LANGUAGES = {"en": "english", "de": "german", "fr": "french"}
text_group, speech_group = pytest.mark.xdist_group("t5"), pytest.mark.xdist_group("whisper")


def ids_of(length):
    return np.random.default_rng(length).integers(END, size=length).tolist()


def tokens_flag(ids):
    return "--tokens=" + ",".join(map(str, ids))


def recorded(seconds, seed, rate=RATE, peak=2**15):
    """The samples, and a WAV file of them."""
    levels, file = np.round(babble(seconds, seed, rate) * peak).astype("<i2"), io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, rate, 0, "NONE", ""))
        writer.writeframes(levels.tobytes())
    return levels / 2**15, file.getvalue()


def built(ingot, folder, sizes, is_merged):
    write_folder(folder, sizes, is_merged)
    ingot.compile(folder, folder / "run", "--server", "--slots=3")
    return folder / "run", Reference(folder, sizes)


@pytest.fixture(scope="module")
def translator(ingot, tmp_path_factory):
    return built(ingot, tmp_path_factory.mktemp("text"), TEXT, is_merged=True)


@pytest.fixture(scope="module")
def listener(ingot, tmp_path_factory):
    return built(ingot, tmp_path_factory.mktemp("speech"), SPEECH, is_merged=False)


def post(server, path, body, kind="application/json"):
    with contextlib.closing(server.connect()) as connection:
        connection.request("POST", path, body, {"Content-Type": kind})
        return read_reply(connection)


def post_audio(server, file, route="transcriptions", **fields):
    parts = {"file": file} | {
        name: value.encode(errors="surrogateescape") for name, value in fields.items()
    }
    head = '--edge\r\nContent-Disposition: form-data; name="{}"\r\n\r\n'
    body = b"".join(
        head.format(n).encode() + v + b"\r\n" for n, v in parts.items() if v is not None
    )
    kind = "multipart/form-data; boundary=edge"
    return post(server, f"/v1/audio/{route}", body + b"--edge--\r\n", kind)


@contextlib.contextmanager
def client_of(program):
    pytest.importorskip("openai")
    with serving(program, "--model-name", "m") as server:
        yield openai_client(server)


def assert_transcript(found, expected):
    assert found["text"] == expected["text"]
    assert found["language"] == LANGUAGES[expected["language"]]
    for window in expected["windows"]:
        segments = [segment for segment in found["segments"] if segment["seek"] == window["seek"]]
        assert [token for segment in segments for token in segment["tokens"]] == window["tokens"]
        if segments[0]["avg_logprob"] is not None:
            assert segments[0]["avg_logprob"] == pytest.approx(window["avg_logprob"], abs=2e-4)


@text_group
@pytest.mark.parametrize("length", [1, 7, 32, 33, LONGEST])
def test_a_text_of_any_length_gives_the_references_tokens(ingot, translator, length, tmp_path):
    program, reference = translator
    ids = ids_of(length)
    found = json.loads(ingot.run(program, tokens_flag(ids), "--generate=30", "--json"))
    assert found["tokens"] == reference.translation(ids, 30)
    assert found["text"] == spelled(found["tokens"])

    ingot.run(program, tokens_flag(ids), "--output", tmp_path)
    expected = reference.logits(reference.text_source(ids), [END, TOKEN["en"]])
    expected[[5, END]] = -np.inf
    np.testing.assert_allclose(np.load(tmp_path / "output_0.npy").ravel(), expected, atol=1e-4)


def test_check_compares_texts_at_the_ends_of_each_rung(ingot, tmp_path):
    write_folder(tmp_path, TEXT, is_merged=True)
    printed = run(ingot.path, "check", tmp_path, "--target", ingot.target, "--rungs=1").stdout
    assert re.findall(r"a text of (\d+)", printed) == ["1", str(LONGEST)]


@text_group
def test_more_texts_than_slots_get_their_own_answers(translator):
    program, reference = translator
    texts = [ids_of(length) for length in (3, 40, 3, 9, 33, 1, 20, 12, 5, 28)]
    bodies = [json.dumps({"prompt": ids, "temperature": 0, "max_tokens": 30}) for ids in texts]
    with serving(program) as server, ThreadPoolExecutor(len(texts)) as pool:
        replies = list(pool.map(lambda body: post(server, "/v1/completions", body), bodies))
        too_long = post(server, "/v1/completions", json.dumps({"prompt": ids_of(LONGEST + 1)}))
    for ids, reply in zip(texts, replies, strict=True):
        assert reply.json()["choices"][0]["text"] == spelled(reference.translation(ids, 30))
        assert reply.json()["usage"]["prompt_tokens"] == len(ids)
    assert too_long.status == 400
    assert re.search(rf"{LONGEST + 1}\b.*\b{LONGEST}\b", too_long.json()["error"]["message"])


@text_group
def test_a_chat_message_is_the_text_to_encode(translator):
    program, reference = translator
    ids = list(tokenizer_from(TOKENIZER).encode("a short text").ids)
    with client_of(program) as client:
        messages = [{"role": "user", "content": "a short text"}]
        answer = client.chat.completions.create(
            model="m", messages=messages, temperature=0, max_tokens=30
        )
    assert answer.choices[0].message.content == spelled(reference.translation(ids, 30))


@speech_group
@pytest.mark.parametrize(
    ("seconds", "flags", "asked"),
    [
        (0.7, [], {}),
        (1, ["--language=German", "--task=translate"], {"language": "de", "task": "translate"}),
        (0.9, ["--prompt=a b"], {"earlier": (27, 28)}),
        (0.8, ["--subtitles=srt"], {"is_timed": True}),
        (3.333, ["--subtitles=vtt"], {}),
        (17.5, [], {}),  # Longer than what is kept as samples.
    ],
)
def test_a_recording_gives_the_references_transcript(
    ingot, listener, seconds, flags, asked, tmp_path
):
    program, reference = listener
    samples, file = recorded(seconds, seed=len(flags))
    (tmp_path / "a.wav").write_bytes(file)
    found = json.loads(ingot.run(program, "--audio", tmp_path / "a.wav", *flags, "--json"))
    expected = reference.transcript(samples, **asked)
    assert_transcript(found, expected)
    assert found["tokens"] == expected["tokens"]


@speech_group
def test_another_rate_gives_the_same_text(ingot, listener, tmp_path):
    program, reference = listener
    (tmp_path / "a.wav").write_bytes(recorded(0.9, 3, rate=44100)[1])
    expected = reference.transcript(recorded(0.9, 3)[0])["text"]
    assert ingot.run(program, "--audio", tmp_path / "a.wav") == expected + "\n"


@speech_group
def test_more_recordings_than_slots_get_their_own_transcripts(listener):
    program, reference = listener
    recordings = [recorded(length, seed) for seed, length in enumerate([0.5, 2.5, 1, 1.7] * 2)]
    with serving(program) as server, ThreadPoolExecutor(len(recordings)) as pool:
        replies = pool.map(
            lambda one: post_audio(server, one[1], response_format="verbose_json"), recordings
        )
        for (samples, _), reply in zip(recordings, replies, strict=True):
            assert_transcript(reply.json(), reference.transcript(samples, is_timed=True))


@speech_group
def test_openais_client_gets_each_format(listener):
    program, reference = listener
    samples, file = recorded(2.2, 1)
    text = reference.transcript(samples)["text"]
    with client_of(program) as client:

        def ask(route=client.audio.transcriptions, **more):
            return route.create(model="m", file=("a.wav", file), **more)

        assert ask().text == text
        assert ask(response_format="text") == text + "\n"
        translated = ask(client.audio.translations).text
        assert translated == reference.transcript(samples, task="translate")["text"]
        *deltas, done = ask(stream=True)
        assert "".join(event.delta for event in deltas) == done.text == text
        verbose = ask(response_format="verbose_json", timestamp_granularities=["segment"])
        srt, vtt = ask(response_format="srt"), ask(response_format="vtt")
    assert verbose.duration == pytest.approx(2.2)
    said = [segment for segment in verbose.segments if segment.text.strip()]
    cues = [f"00:00:{s.start:06.3f} --> 00:00:{s.end:06.3f}\n{s.text.strip()}\n\n" for s in said]
    assert vtt == "WEBVTT\n\n" + "".join(cues)
    assert srt == "".join(f"{i}\n{cue.replace('.', ',')}" for i, cue in enumerate(cues, 1))


@speech_group
def test_bad_audio_and_options_are_refused_by_name(listener, tmp_path):
    program, _ = listener
    file = recorded(0.1, 0)[1]
    with serving(program) as server:
        for cause, reply in {
            "'file' is missing": post_audio(server, None, language="en"),
            "is Ogg": post_audio(server, b"OggS" + file),
            "no language 'xx'; it has de, en, fr": post_audio(server, file, language="xx"),
            "diarized_json": post_audio(server, file, response_format="diarized_json"),
            "times of words": post_audio(server, file, **{"timestamp_granularities[]": "word"}),
            "include": post_audio(server, file, **{"include[]": "logprobs"}),
            "UTF-8": post_audio(server, file, prompt="\udcff"),
        }.items():
            assert reply.status == 400
            assert cause in reply.json()["error"]["message"]
    assert "takes --audio" in run(program, "--prompt=a", "--generate=3", status=2).stderr
    assert "absent.wav" in run(program, "--audio", tmp_path / "absent.wav", status=2).stderr


def test_half_precision_leaves_the_front_end_in_float32(ingot, tmp_path):
    write_folder(tmp_path, SPEECH, is_merged=True)
    flags = ("--encoder", tmp_path / "encoder_model.onnx", "--precision=fp16")
    ingot.compile(tmp_path / "decoder_model_merged.onnx", tmp_path / "run", *flags)
    # Float16 cannot hold the powers of so quiet a recording.
    samples, file = recorded(0.9, 0, peak=30)
    (tmp_path / "a.wav").write_bytes(file)
    asked = ("--audio", tmp_path / "a.wav", "--subtitles=srt", "--generate=1", "--json")
    found = json.loads(ingot.run(tmp_path / "run", *asked))["segments"][0]
    expected = Reference(tmp_path, SPEECH).transcript(samples, is_timed=True, most=1)["windows"][0]
    assert found["tokens"] == expected["tokens"]
    assert found["avg_logprob"] == pytest.approx(expected["avg_logprob"], abs=2**-7)


@pytest.mark.parametrize(
    ("sizes", "removed", "flags", "cause"),
    [
        (TEXT, "decoder_with_past_model.onnx", [], "ends in -with-past"),
        (TEXT, "decoder_model.onnx", [], "keep decoder_model.onnx beside"),
        (TEXT, "encoder_model.onnx", [], "add --encoder FILE"),
        (TEXT, "generation_config.json", [], "add --start-token"),
        (TEXT, "", ["--quantize=int4"], "--quantize cannot go with an encoder"),
        (TEXT, "", ["--source-length=41"], "index 40 is out of range"),
        (TEXT, "", ["--start-token=999"], "the start token 999"),
        (SPEECH, "tokenizer.json", [], "add --tokenizer"),
        (SPEECH, "preprocessor_config.json", [], "WhisperFeatureExtractor"),
    ],
)
def test_an_incomplete_folder_is_refused_with_advice(
    compiler, sizes, removed, flags, cause, tmp_path
):
    folder = write_folder(tmp_path / "model", sizes, is_merged=False)
    if removed:
        (folder / removed).unlink()
    command = (compiler.path, "compile", folder, "--target=cpu", "-o", tmp_path / "run", *flags)
    assert cause in run(*command, status=2).stderr
