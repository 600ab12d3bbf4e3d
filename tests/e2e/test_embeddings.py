"""--pooling, OpenAI's routes and model folders, against ONNX Runtime and `tokenizers`."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

from models.harness.commands import run, save_model
from models.harness.deployment import openai_client, serving
from models.text.embeddings import reference_embeddings
from models.text.strings import PROSE
from models.tokenizer import tokenizer_from
from tests.support.decoders import DEPTH, EVERY_FORM, Decoder
from tests.support.tokenizer_kinds import tokenizer_kinds

openai = pytest.importorskip("openai")

TOKENIZER = tokenizer_kinds()["bert"]
ORACLE = tokenizer_from(TOKENIZER)
LONGEST, WIDTH = 48, 10
TEXTS = [" ".join(PROSE.split()[count : 2 * count]) for count in (3, 9, 0, 1, 8, 2, 2, 4, 3, 1)]
ENCODER = """
encoder (int64[batch, length] input_ids, int64[batch, length] attention_mask,
         int64[batch, length] token_type_ids) => (float[batch, length, 10] last_hidden_state)
<float one = {1}, float hidden = {-10000}, int64[1] middle = {1}> {
    word = Gather(words, input_ids)
    kind = Gather(kinds, token_type_ids)
    embedding = Add(word, kind)
    keys = Transpose <perm = [0, 2, 1]> (embedding)
    scores = MatMul(embedding, keys)
    kept = Cast <to = 1> (attention_mask)
    padding = Sub(one, kept)
    penalty = Mul(padding, hidden)
    bias = Unsqueeze(penalty, middle)
    masked = Add(scores, bias)
    weights = Softmax(masked)
    last_hidden_state = MatMul(weights, embedding)
}"""


def write_folder(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, onnx.ModelProto):
            onnx.save(content, folder / name)
        else:
            (folder / name).write_text(json.dumps(content))
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """As sentence-transformers saves an ONNX export."""
    folder = tmp_path_factory.mktemp("encoder")
    model = onnx.load(save_model(tmp_path_factory.mktemp("graph") / "graph.onnx", ENCODER))
    rng = np.random.default_rng(0)
    for name, rows in (("words", ORACLE.get_vocab_size()), ("kinds", 2)):
        table = rng.normal(0, 0.4, (rows, WIDTH)).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(table, name))
    modes = {"pooling_mode_cls_token": False, "pooling_mode_mean_tokens": True}
    files = {"onnx/model.onnx": model, "tokenizer.json": TOKENIZER, "1_Pooling/config.json": modes}
    return write_folder(folder, files | {"config.json": {"max_position_embeddings": LONGEST}})


@pytest.fixture(scope="module")
def program(ingot, folder):
    ingot.compile(folder, folder / "program", "--server", "--dim", "batch=1..4", "--rungs", "2")
    return folder / "program"


def assert_embeds(found, folder, texts=TEXTS, pooling="mean"):
    expected = reference_embeddings(folder / "onnx/model.onnx", ORACLE, texts, pooling)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def prompts(texts):
    return [f"--prompt={text}" for text in texts]


def test_each_prompt_gives_an_embedding(program, folder, tmp_path):
    lines = run(program, *prompts(TEXTS)).stdout.splitlines()
    assert_embeds([[float(value) for value in line.split(",")] for line in lines], folder)
    run(program, *prompts(TEXTS), "--output", tmp_path / "out.npz")
    assert_embeds(np.load(tmp_path / "out.npz")["embedding"], folder)
    error = run(program, *prompts(["a", "a " * 60]), status=2).stderr
    assert f"text 2 has 62 tokens, but this program takes at most {LONGEST}" in error
    assert "--generate" in run(program, "--prompt=a", "--generate=2", status=2).stderr


@pytest.mark.parametrize(
    ("pooling", "sizes"),
    [("cls", ["batch=3", "length=48"]), ("last", ["batch=1", "length=8..48:8"])],
)
def test_other_poolings_and_sizes(ingot, folder, tmp_path, pooling, sizes):
    flags = ["--pooling", pooling, "--rungs=1" if pooling == "last" else "--exact-shapes"]
    ingot.compile(folder, tmp_path / "program", *flags, *(f"--dim={size}" for size in sizes))
    printed = json.loads(run(tmp_path / "program", *prompts(TEXTS), "--json").stdout)
    assert_embeds(printed["embeddings"], folder, pooling=pooling)


def test_openais_client(program, folder):
    with serving(program, "--model-name", "tiny") as server:
        client = openai_client(server)

        def embed(given, **more):
            reply = client.embeddings.create(**{"model": "tiny", "input": given, **more})
            return [row.embedding for row in reply.data], reply.usage.prompt_tokens

        assert server.get("/health").status == 200
        assert [model.id for model in client.models.list()] == ["tiny"]
        assert client.models.retrieve("tiny").id == "tiny"
        ids = [list(ORACLE.encode(text).ids) for text in TEXTS]
        for rows, tokens in (embed(TEXTS), embed(ids, encoding_format="float", dimensions=WIDTH)):
            assert_embeds(rows, folder)
            assert tokens == sum(map(len, ids))
        with ThreadPoolExecutor(8) as pool:
            assert_embeds([rows[0] for rows, _ in pool.map(embed, TEXTS * 3)], folder, TEXTS * 3)

        for given, more, message in (
            ("a " * 60, {}, f"62 tokens.* at most {LONGEST}"),
            ([], {}, "no tokens"),
            ([1, 99999], {}, "tokens from 0 to"),
            (["a"] * 2049, {}, "2049 texts"),
            ([[[1]]], {}, "tokens from 0 to"),
            (json.loads("[" * 70 + "]" * 70), {}, "nests too deeply"),
            ("a", {"user": 3}, "'user' must be a string"),
            ("a", {"dimensions": 3}, "can only be 10"),
            ("a", {"extra_body": {"truncate": True}}, "'truncate' is not supported"),
        ):
            with pytest.raises(openai.BadRequestError) as refusal:
                embed(given, **more)
            assert re.search(message, refusal.value.body["message"])
        with pytest.raises(openai.NotFoundError, match="only the model 'tiny'"):
            embed("a", model="other")
        with pytest.raises(openai.NotFoundError) as refusal:
            client.chat.completions.create(model="tiny", messages=[])
        assert refusal.value.type == "invalid_request_error"


def test_large_requests_at_once(program, folder):
    """Each takes several turns, and shares them."""
    expected = reference_embeddings(folder / "onnx/model.onnx", ORACLE, TEXTS, "mean")

    def check(seed):
        picks = np.random.default_rng(seed).integers(len(TEXTS), size=2048)
        texts = [TEXTS[pick] + " " * 20 for pick in picks]
        if seed == 0:
            texts[1500] = "a " * 60
            reply = server.post("/v1/embeddings", {"input": texts})
            assert reply.json()["error"]["message"].startswith("text 1501 has 62 tokens")
            return
        rows = server.post("/v1/embeddings", {"input": texts}).json()["data"]
        assert [row["index"] for row in rows] == list(range(len(texts)))
        np.testing.assert_allclose([row["embedding"] for row in rows], expected[picks], atol=1e-5)

    with serving(program) as server, ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(4)))


def test_a_fault_fails_only_its_own_request(ingot, folder, tmp_path):
    model = onnx.load(folder / "onnx/model.onnx")
    words = next(tensor for tensor in model.graph.initializer if tensor.name == "words")
    words.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(words)[:-1], "words"))
    write_folder(tmp_path, {"model.onnx": model, "tokenizer.json": TOKENIZER})
    flags = ("--server", "--pooling=mean", "--dim=batch=1..4", "--dim=length=1..8", "--rungs=1")
    ingot.compile(tmp_path, tmp_path / "program", *flags)
    good, bad = [[5, 6]] * 500, [[ORACLE.get_vocab_size() - 1]]
    with serving(tmp_path / "program") as server, ThreadPoolExecutor(6) as pool:
        replies = pool.map(lambda x: server.post("/v1/embeddings", {"input": x}), [good, bad] * 30)
        assert [reply.status for reply in replies] == [200, 400] * 30


def test_reranking(ingot, folder, tmp_path):
    model = onnx.load(folder / "onnx/model.onnx")
    head = {"origin": np.array(0), "head": np.linspace(-3, 2, WIDTH, dtype=np.float32)[:, None]}
    model.graph.initializer.extend(numpy_helper.from_array(v, name) for name, v in head.items())
    model.graph.node.append(
        onnx.helper.make_node("Gather", ["last_hidden_state", "origin"], ["cls"], axis=1)
    )
    model.graph.node.append(onnx.helper.make_node("MatMul", ["cls", "head"], ["logits"]))
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("logits", 1, ["batch", 1]))
    files = {"model.onnx": model, "tokenizer.json": TOKENIZER}
    write_folder(tmp_path, files | {"config.json": {"max_position_embeddings": LONGEST}})
    ingot.compile(tmp_path, tmp_path / "program", "--server", "--dim=batch=1..4", "--rungs=1")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")

    def logit(query, text):
        """By BERT's rule: [CLS] query [SEP], and then text [SEP] with type 1."""
        first, second = (list(ORACLE.encode(side).ids) for side in (query, text))
        ids = np.array([first + second[1:]])
        types = (np.arange(ids.size)[None] >= len(first)).astype(np.int64)
        feeds = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": types}
        return session.run(None, feeds)[0].item()

    with serving(tmp_path / "program") as server:
        request = {"query": "the fox", "texts": TEXTS[2:]}
        expected = np.array([logit("the fox", text) for text in TEXTS[2:]])
        rows = server.post("/rerank", request | {"return_text": True}).json()
        order = [row["index"] for row in rows]
        assert order == list(np.argsort(-expected, kind="stable"))
        assert [row["text"] for row in rows] == [TEXTS[2:][index] for index in order]
        np.testing.assert_allclose(
            [row["score"] for row in rows], 1 / (1 + np.exp(-expected[order])), atol=1e-5
        )

        long = {"query": "a", "texts": ["e " * 40 + "o " * 40], "raw_scores": True}
        refusal = server.post("/rerank", long)
        assert (refusal.status, refusal.json()["error_type"]) == (400, "Validation")
        assert (
            f"have 84 tokens, but this program takes at most {LONGEST}" in refusal.json()["error"]
        )
        for more, query, text in (
            ({}, "a", "e " * 40 + "o " * 4),
            ({"truncation_direction": "Left"}, "a", "e " * 4 + "o " * 40),
            ({"query": "a " * 30}, "a " * 22, "e " * 23),
        ):
            score = server.post("/rerank", long | more | {"truncate": True}).json()[0]["score"]
            assert score == pytest.approx(logit(query, text), abs=1e-5)
        assert server.post("/rerank", request | {"texts": []}).status == 400


def test_a_decoders_folder_needs_no_flags(ingot, tmp_path):
    decoder, prompt = Decoder(EVERY_FORM[:1]), "the quick fox"
    tokens = list(ORACLE.encode(prompt).ids)
    for _ in range(3):
        tokens.append(int(decoder.logits(tokens)[-1].argmax()))
    made, model = tokens[-3:], decoder.declared_model()
    optimum = {
        "decoder_model_merged.onnx": model,
        "decoder_model.onnx": {},
        "config.json": {"n_positions": 160, "eos_token_id": made[0], "limit": float("inf")},
        "generation_config.json": {"eos_token_id": [0, made[-1]]},
        "tokenizer_config.json": {"model_max_length": int(1e30)},
    }
    names = {
        "inputs": {"past_names": "past_key_values.%d"},
        "outputs": {"present_names": "present.%d"},
    }
    settings = {"context_length": 160, "eos_token_id": made[-1]}
    open_heads = onnx.ModelProto.FromString(model.SerializeToString())
    for past in open_heads.graph.input[2:]:
        past.type.tensor_type.shape.dim[3].dim_param = "kv_cache_dim"
    names |= {"filename": "graph.onnx", "head_size": DEPTH}
    genai = {
        "graph.onnx": open_heads,
        "model.onnx": {},
        "genai_config.json": {"model": settings | {"decoder": names}, "search": {"num_beams": 4}},
    }
    for name, files in (("optimum", optimum), ("genai", genai)):
        folder = write_folder(tmp_path / name, files | {"tokenizer.json": TOKENIZER})
        ingot.compile(folder, folder / "program")
        command = [folder / "program", "--prompt", prompt, "--generate", "9", "--json"]
        result = json.loads(run(*command).stdout)
        assert result["tokens"] == made[: made.index(made[-1]) + 1]
        assert result["stop"] == "end_token"
    note = run(ingot.path, "inspect", folder, "--max-length", "64").stderr
    assert "graph.onnx" in note
    assert "not applied: num_beams" in note
    assert "--max-length" not in note


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"config.json": {}}, "no .onnx file"),
        ({"a.onnx": {}, "b.onnx": {}}, "several graphs"),
        ({"genai_config.json": {"model": {"decoder": {"filename": 1}}}}, "must be a string"),
        ({"1_Pooling/config.json": {"pooling_mode_max_tokens": True}}, "mode 'max_tokens'"),
        ({"1_Pooling/config.json": {}, "modules.json": [{"type": "m.Dense"}]}, "module m.Dense"),
    ],
)
def test_folders_that_are_refused(compiler, folder, tmp_path, files, message):
    if "1_Pooling/config.json" in files:
        (tmp_path / "onnx").symlink_to(folder / "onnx")
    assert message in run(compiler.path, "inspect", write_folder(tmp_path, files), status=2).stderr
