"""--chat and OpenAI's routes for generation, against jinja2, `tokenizers` and ONNX Runtime."""

import contextlib
import json
import os
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from models.harness.commands import run
from models.harness.deployment import openai_client, serving
from tests.support import chat_load
from tests.support.chat import CONTEXT, TEMPLATE, ChatModel, user

openai = pytest.importorskip("openai")

MODEL = ChatModel()
HELLO = [user("the quick fox")]
PROMPT = MODEL.prompt(HELLO)


@pytest.fixture(scope="module")
def greedy():
    return MODEL.greedy(PROMPT, 12)


@pytest.fixture(scope="module")
def program(ingot, tmp_path_factory):
    folder = MODEL.save(tmp_path_factory.mktemp("chat") / "tiny")
    ingot.compile(folder, folder / "program", "--server", "--slots", "2")
    return folder / "program"


@pytest.fixture(scope="module")
def server(program):
    with serving(program) as started:
        yield started


@pytest.fixture(scope="module")
def chat(server):
    usual = {"model": "tiny", "messages": HELLO, "temperature": 0, "max_tokens": 12}
    create = openai_client(server).chat.completions.create
    return lambda extra=None, **given: create(**usual | given, extra_body=extra)


def said(reply):
    return reply.choices[0].message.content


def test_more_conversations_than_slots(chat):
    def two_turns(question):
        messages = [{"role": "system", "content": " Be brief. "}, user(question)]
        for _ in range(2):
            reply, prompt = chat(messages=messages, max_tokens=4), MODEL.prompt(messages)
            assert said(reply) == MODEL.text(MODEL.greedy(prompt, 4))
            assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (len(prompt), 4)
            assert reply.choices[0].finish_reason == "length"
            messages += [{"role": "assistant", "content": said(reply)}, user("So?")]

    with ThreadPoolExecutor(5) as pool:
        list(pool.map(two_turns, ["a", "the fox", "東京", "b c", ""]))


def test_messages_as_clients_send_them(chat):
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": '{"a": 75}'}}
    parts = [{"type": "text", "text": "one"}, {"type": "text", "text": "two"}]
    returned = chat().choices[0].message.model_dump()
    sent = [user(parts), returned, {"role": "assistant", "content": None, "tool_calls": [call]}]
    called = {"content": "", "tool_calls": [{"function": {"arguments": {"a": 75}}}]}
    meant = [
        user("one\ntwo"),
        *({"role": "assistant"} | m for m in ({"content": returned["content"]}, called)),
    ]
    reply = chat({"chat_template_kwargs": {"mood": "!"}}, messages=sent, max_tokens=3)
    prompt = MODEL.prompt(meant, mood="!")
    assert (reply.usage.prompt_tokens, said(reply)) == (
        len(prompt),
        MODEL.text(MODEL.greedy(prompt, 3)),
    )


def test_a_developer_is_the_system_to_a_template_that_knows_none(chat):
    system, developer = ([{"role": role, "content": "Hm."}] for role in ("system", "developer"))
    assert said(chat(messages=developer)) == MODEL.text(MODEL.greedy(MODEL.prompt(system), 12))


def test_a_turn_that_nearly_fills_the_cache(server):
    """Its chunk has no room after what is cached, so it starts earlier."""
    prompt = [(7 * place) % 200 + 3 for place in range(CONTEXT - 2)]
    for length, cached in ((CONTEXT - 14, 0), (CONTEXT - 2, CONTEXT - 14)):
        request = {"prompt": prompt[:length], "max_tokens": 2, "temperature": 0, "logprobs": 0}
        reply = server.post("/v1/completions", request).json()
        made = MODEL.greedy(prompt[:length], 2)
        expected = MODEL.logprobs(prompt[:length] + made)[-3:-1].max(axis=1)
        found = reply["choices"][0]["logprobs"]["token_logprobs"]
        np.testing.assert_allclose(found, expected, atol=1e-3)
        assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] >= cached


def test_an_object_of_many_keys(chat, server):
    bias = dict.fromkeys(range(2500), -100) | {300: 100}
    assert said(chat(logit_bias=bias, max_tokens=2)) == MODEL.text([300, 300])
    labels = "".join(f'"{number:07}": "",' for number in range(100_000))
    body = f'{{"n": 3, "metadata": {{{labels} "a": ""}}, "prompt": "a", "n": 2}}'
    assert len(server.post("/v1/completions", body.encode()).json()["choices"]) == 2


@pytest.mark.parametrize(
    ("path", "declared", "needed"),
    [
        ("/v1/chat/completions", openai.types.chat.completion_create_params, {"messages": HELLO}),
        ("/v1/completions", openai.types.completion_create_params, {"prompt": "a"}),
    ],
)
def test_no_parameter_of_openais_client_goes_unread(server, path, declared, needed):
    names = declared.CompletionCreateParamsBase.__annotations__
    assert len(names) > 15
    for name in names:
        reply = server.post(path, needed | {name: [[[]]]})
        assert reply.status == 400, name
        assert reply.json()["error"]["param"].startswith(name)
    harmless = {"user": "a", "service_tier": "auto", "metadata": {"a": "b"}, "max_tokens": 1}
    assert server.post(path, needed | harmless).status == 200


def test_a_stream_never_splits_a_character(chat):
    sampled = {"temperature": 2, "seed": 5, "max_tokens": 90, "logprobs": True, "n": 2}
    whole = chat(**sampled)
    *chunks, last = chat(**sampled, stream=True, stream_options={"include_usage": True})
    assert (last.choices, last.usage.completion_tokens) == ([], 180)
    for choice in whole.choices:
        own = [c.choices[0] for c in chunks if c.choices[0].index == choice.index]
        raw = b"".join(bytes(token.bytes) for token in choice.logprobs.content)
        text = "".join(part.delta.content for part in own)
        assert text == choice.message.content == raw.decode(errors="replace")
        assert "杩" in text
        assert [part.delta.role for part in own[:2]] == ["assistant", None]
        assert [part.finish_reason for part in own[-2:]] == [None, "length"]


def test_stop_strings_and_end_tokens(chat, greedy):
    text = MODEL.text(greedy)
    for stop in (text[5:9], text[:1], text[-1:] + "never"):
        expected = text.split(stop)[0], "stop" if stop in text else "length"
        choice = chat(stop=["\0", stop]).choices[0]
        assert (choice.message.content, choice.finish_reason) == expected
        parts = [chunk.choices[0] for chunk in chat(stop=stop, stream=True)]
        assert ("".join(p.delta.content for p in parts), parts[-1].finish_reason) == expected
    reply, count = chat({"stop_token_ids": [greedy[3]]}), greedy.index(greedy[3])
    assert (said(reply), reply.usage.completion_tokens) == (MODEL.text(greedy[:count]), count + 1)
    # The template's eos_token ends an answer, since the folder names no other.
    assert chat(logit_bias={2: 100}).usage.completion_tokens == 1
    assert chat({"min_tokens": 3}, logit_bias={2: 100}).usage.completion_tokens == 4
    assert chat({"ignore_eos": True}, logit_bias={2: 100}, stop=None).usage.completion_tokens == 12
    assert chat(max_tokens=None).usage.total_tokens == CONTEXT


def test_logprobs_penalties_and_seeds(chat, greedy):
    expected = MODEL.logprobs(PROMPT + greedy)[len(PROMPT) - 1 : -1]
    rows = chat(logprobs=True, top_logprobs=3).choices[0].logprobs.content
    found = [[row.logprob, *(other.logprob for other in row.top_logprobs)] for row in rows]
    np.testing.assert_allclose(found, -np.sort(-expected)[:, [0, 0, 1, 2]], atol=1e-3)

    made, favoured = [], PROMPT[-1]
    for _ in range(8):
        counts = np.bincount(np.array(made, int), minlength=len(expected[0]))
        scores = MODEL.logprobs(PROMPT + made)[-1] - 1.5 * counts - 2 * (counts > 0)
        scores[favoured] += 9
        made.append(int(scores.argmax()))
    assert 1 < made.count(favoured) < 8
    penalties = {"frequency_penalty": 1.5, "presence_penalty": 2, "logit_bias": {favoured: 9}}
    assert said(chat(max_tokens=8, **penalties)) == MODEL.text(made)

    drawn = [said(chat(temperature=None, seed=seed)) for seed in (-1, -1, 2, None, None)]
    assert drawn[0] == drawn[1]
    assert len(set(drawn)) == 4
    assert said(chat({"top_k": 1}, temperature=1)) == MODEL.text(greedy)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_completions(server):
    create, texts = openai_client(server).completions.create, ["the quick", "a fox é"]
    prompts = [list(MODEL.tokenizer.encode(text).ids) for text in texts]
    answers = [MODEL.text(MODEL.greedy(prompt, 16)) for prompt in prompts]
    reply = create(model="tiny", prompt=texts, temperature=0, n=2, echo=True)
    assert [c.text for c in reply.choices] == [texts[i] + answers[i] for i in (0, 0, 1, 1)]
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (
        sum(map(len, prompts)),
        64,
    )
    chunks = list(create(model="tiny", prompt=prompts[1], temperature=0, stream=True, logprobs=2))
    assert "".join(chunk.choices[0].text for chunk in chunks) == answers[1]
    first = chunks[0].choices[0].logprobs
    best = np.sort(MODEL.logprobs(prompts[1])[-1])[:-3:-1]
    np.testing.assert_allclose(list(first.top_logprobs[0].values()), best, atol=1e-3)
    assert first.top_logprobs[0][first.tokens[0]] == first.token_logprobs[0]


def test_prompts_of_one_request_are_sampled_apart(server):
    def texts(prompt, **more):
        reply = server.post("/v1/completions", {"prompt": prompt, "temperature": 5} | more)
        return [choice["text"] for choice in reply.json()["choices"]]

    assert len(set(texts(["a", "a"], n=2))) == 4
    assert texts(["b", "a"], seed=1)[1:] == texts("a", seed=1)


def test_offsets_count_text_that_is_held_back(server):
    word = MODEL.tokenizer.encode(" the", add_special_tokens=False).ids[0]
    piece = MODEL.text([word])
    request = {"prompt": "a", "max_tokens": 3, "logprobs": 0, "logit_bias": {word: 100}}
    choice = server.post("/v1/completions", request | {"stop": piece * 4}).json()["choices"][0]
    assert choice["text"] == piece * 3
    assert choice["logprobs"]["text_offset"] == [0, len(piece), 2 * len(piece)]


def test_refusals(chat, server):
    too_long = len(MODEL.prompt([user("a " * 200)]))
    image = [{"type": "image_url", "image_url": {"url": "data:,"}}]
    part, obfuscated = {"type": "text", "text": "a"}, {"include_obfuscation": True}
    for given, parameter, message in (
        (
            {"messages": [user("a " * 200)]},
            "messages",
            f"{CONTEXT} tokens.* prompt has {too_long} ",
        ),
        ({"max_tokens": 159}, "messages", f"has {len(PROMPT)} and the answer needs 159"),
        ({"messages": []}, "messages", "at least one"),
        ({"messages": [{"role": "user"}]}, "messages[0].content", "must be a text"),
        ({"messages": [user(image)]}, "messages[0].content[0].type", "only be 'text'"),
        ({"messages": [{"role": "x", "content": ""}]}, "messages[0].role", "does not know"),
        ({"messages": [{"role": "tool", "content": ""}]}, None, "conversation: no role tool"),
        ({"messages": [user("") | {"audio": {"id": "a"}}]}, "messages[0].audio", "not supported"),
        ({"messages": [user([part | {"x": 1}])]}, "messages[0].content[0].x", "not supported"),
        ({"service_tier": "flex"}, "service_tier", "only be 'auto' or 'default'"),
        ({"modalities": ["text", "audio"]}, "modalities", "only be ..text"),
        ({"stream_options": obfuscated}, "stream_options.include_obfuscation", "only be false"),
        ({"tools": [{"type": "function"}]}, "tools", "not supported"),
        ({"response_format": {"type": "json_object"}}, "response_format.type", "only be 'text'"),
        ({"reasoning_effort": "low"}, "reasoning_effort", "not supported"),
        ({"stream_options": {"x": 1}}, "stream_options.x", "not supported"),
        ({"top_p": 1.5}, "top_p", "from 0 to 1"),
        ({"n": 129}, "n", "from 1 to 128"),
        ({"stop": [1]}, "stop", "must be a text"),
        ({"logit_bias": {2500: 1}}, "logit_bias", "from 0 to 2499"),
        ({"top_logprobs": 2}, "top_logprobs", "needs 'logprobs'"),
    ):
        with pytest.raises(openai.BadRequestError) as refusal:
            chat(**given)
        assert refusal.value.param == parameter
        assert re.search(message, refusal.value.body["message"])
    for body in (b'{"prompt": "\xff"}', b'{"prompt": "\\ud800"}', b"[" * 10**6, b""):
        reply = server.post("/v1/completions", body)
        assert (reply.status, reply.json()["error"]["type"]) == (400, "invalid_request_error")
    assert "takes text" in server.infer({}).json()["error"]
    assert server.post("/rerank", {}).status == 404


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_key_a_full_queue_and_a_client_that_leaves(program, monkeypatch):
    monkeypatch.setenv("INGOT_API_KEY", "")
    assert "INGOT_API_KEY is empty" in run(program, "--serve", "0", status=2).stderr
    monkeypatch.setenv("INGOT_API_KEY", "secret")
    with serving(program, "--max-queue", "1", "--model-name", "org/tiny") as server:
        with pytest.raises(openai.AuthenticationError, match="API key is wrong"):
            openai_client(server, "secreT").models.list()
        assert [server.infer({}).status, server.get("/health").status] == [401, 200]
        client = openai_client(server, "secret")
        assert client.models.retrieve("org/tiny").max_model_len == CONTEXT
        body = json.dumps({"prompt": "a", "n": 128, "max_tokens": 150, "ignore_eos": True})
        headers = {"Authorization": "Bearer secret", "Content-Length": str(len(body))}
        with contextlib.closing(server.connect()) as leaving:
            leaving.request("POST", "/v1/completions", body[:-1], headers)
            while server.metric("ingot_queued_requests") == 0:
                time.sleep(0.01)
            with pytest.raises(openai.InternalServerError, match="queue is full") as refusal:
                client.completions.create(model="org/tiny", prompt="a")
            assert refusal.value.status_code == 503
            leaving.send(b"}")
        chat_load.wait_until_idle(server)
        assert server.metric("ingot_requests_total", ',code="499"') == 1
        assert server.metric("ingot_generated_tokens_total") < 128 * 150 / 2


def test_load_and_metrics(server):
    names = ("ingot_time_to_first_token_seconds_count", "ingot_cancelled_sequences_total")
    before = [server.metric(name) for name in names]
    chat_load.load(server, 6, 120, chat_load.expected_answers(MODEL))
    firsts, cancelled = (server.metric(name) - was for name, was in zip(names, before, strict=True))
    assert 108 <= firsts <= 108 + 6 * 3
    assert cancelled > 0
    assert server.metric("ingot_tokens_per_second") > 0


def test_chat_on_the_command_line(program, greedy):
    system = {"role": "system", "content": "Hm."}
    printed = run(program, "--chat", "--system=Hm.", "--tokenize=the quick fox").stdout
    assert json.loads(f"[{printed}]") == MODEL.prompt([system, *HELLO])
    printed = run(program, "--chat", "--prompt=the quick fox", f"--end-token={greedy[5]}").stdout
    assert printed == MODEL.text(greedy[: greedy.index(greedy[5])]) + "\n"

    first = MODEL.text(greedy[:3])
    turns = [*HELLO, {"role": "assistant", "content": first}, user("So?")]
    second = MODEL.text(MODEL.greedy(MODEL.prompt(turns), 3))
    typed = b"the quick fox\r\n\nSo?\n/clear\nthe quick fox"
    held = subprocess.run(
        [program, "--chat", "--generate=3"], input=typed, capture_output=True, check=True
    )
    assert held.stdout.decode() == f"{first}\n{second}\n{first}\n"
    assert (
        "not valid UTF-8" in run(program, "--chat", os.fsdecode(b"--prompt=\xff"), status=2).stderr
    )
    assert "--system needs --chat" in run(program, "--system=a", status=2).stderr
    assert "to a conversation" in run(program, "--chat", "--clients=2", status=2).stderr
    run(program, "--chat", "--prompt=a", "--clients=2", "--profile")


def test_saved_state_penalises_no_token(program, tmp_path):
    # A penalty below 1 favours what came before, and zeros stand for the saved tokens.
    logits = MODEL.decoder.logits(tokens := list(range(3, CONTEXT)))
    at = next(i for i in range(1, len(tokens)) if logits[i, 0] > 0.1 > 0 > logits[i, tokens[i]])
    saved = tmp_path / "state.npz"
    run(program, "--tokens", ",".join(map(str, tokens[:at])), "--save-state", saved)
    flags = ("--generate=1", "--repetition-penalty=0.001", "--load-state", saved)
    continued = run(program, f"--tokens={tokens[at]}", *flags)
    assert int(continued.stdout) == logits[at].argmax() != 0
    assert "does not know the tokens in the saved state" in continued.stderr


def test_a_folders_template_and_sampling(ingot, program, tmp_path):
    settings = {"temperature": 1.5, "top_k": 9, "top_p": 0.8, "repetition_penalty": 1.3}
    folder = MODEL.save(tmp_path, do_sample=True, **settings)
    (folder / "chat_template.jinja").write_text(
        "\ufeffb" + TEMPLATE.replace("\n", "\r\n"), newline=""
    )
    ingot.compile(folder, folder / "program")
    assert run(folder / "program", "--chat", "--tokenize=the quick fox").stdout.strip() == ",".join(
        map(str, [*MODEL.tokenizer.encode("b", add_special_tokens=False).ids, *PROMPT])
    )
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    plain = ["--temperature=0", "--repetition-penalty=1"]
    own, flagged, outranked, usual = (
        run(which, "--tokens=5,6", "--generate=20", *more).stdout
        for which, more in (
            (folder / "program", []),
            (program, flags),
            (folder / "program", plain),
            (program, []),
        )
    )
    assert own == flagged != outranked == usual

    (folder / "chat_template.jinja").write_text("\n{{ a | wordwrap }}")
    command = [
        ingot.path,
        "compile",
        folder,
        "--target=cpu",
        "--emit",
        tmp_path / "tree",
        "--no-build",
    ]
    assert "chat_template.jinja: line 2: the filter 'wordwrap'" in run(*command, status=2).stderr
    named = [{"name": "tool_use", "template": "{{"}, {"name": "default", "template": "ok"}]
    (folder / "named.json").write_text(json.dumps({"chat_template": named}))
    for choice in ("none", folder / "named.json"):
        run(*command, "--chat-template", choice)
