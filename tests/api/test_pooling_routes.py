"""The shapes, limits and refusals of embeddings, scores and reranking, on both front ends.

tests/models/test_pooling.py compares the values with transformers.
"""

import base64
import json
import math

import grpc
import jinja2
import numpy as np
import pytest
import shardwell_pb2 as pb

from support import manual, pooling, tiny
from support.harness import PATIENCE, Launcher, post, wait_for

KEY = {"authorization": "Bearer key"}
CONTEXT = 300
QUERY, DOCUMENTS = "Why?", ["Because.", "No.", "Because.", "It is so, and so it is."]
TEMPLATE = manual.block("docs/embeddings.md", "Relevant:", "jinja")


def call(server, path, **body):
    status, answer = server.http(path, body, KEY)
    assert status == 200, answer
    return answer


def over_grpc(method, request):
    return method(request, metadata=list(KEY.items()), timeout=PATIENCE)


def embed(server, **body):
    return [item["embedding"] for item in call(server, "/v1/embeddings", **body)["data"]]


def score(server, **body):
    return [item["score"] for item in call(server, "/score", **body)["data"]]


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    """A server whose tokenizer ends each text with a token, as Qwen3-Embedding's does."""
    model = pooling.build("last_token", tmp_path_factory.mktemp("embedder"))
    template = "{{ messages[0].content }}{{ '>' if add_generation_prompt }}"
    options = {"max_model_len": CONTEXT, "chat_template": template, "log_format": "json"}
    with Launcher() as launcher:
        yield launcher.serve(model, served_model_name="tiny", api_key="key", **options)


@pytest.fixture(scope="module")
def rerankers(tmp_path_factory):
    """Two servers of one reranker: one with the manual's template, and one with none."""
    folder = tmp_path_factory.mktemp("reranker")
    tiny.build_byte_model(folder, template="{{ messages[0].content }}")
    (folder / "pairs.jinja").write_text(TEMPLATE)
    options = {"load_format": "dummy", "runner": "pooling", "api_key": "key"}
    options["hf_overrides"] = json.dumps({"classifier_from_token": ["n", "y"]})
    with Launcher() as launcher:
        templates = (folder / "pairs.jinja", None)
        yield [launcher.serve(folder, chat_template=path, **options) for path in templates]


def test_an_embeddings_answer(embedder):
    answer = call(embedder, "/v1/embeddings", input=["ab", "c"], request_id="mine", user="me")
    assert (answer["id"], answer["object"], answer["model"]) == ("embd-mine", "list", "tiny")
    assert [(item["index"], item["object"]) for item in answer["data"]] == [
        (0, "embedding"),
        (1, "embedding"),
    ]
    assert answer["usage"]["prompt_tokens"] == answer["usage"]["total_tokens"] == 5
    assert answer["weight_version"] == "0"
    logged = json.loads(embedder.wait_for_log('.*"mine".*\n')[0])
    assert (logged["status"], logged["prompt_tokens"]) == ("OK", 5)

    floats = [item["embedding"] for item in answer["data"]]
    packed = embed(embedder, input=["ab", "c"], encoding_format="base64")
    assert [np.frombuffer(base64.b64decode(text), "<f4").tolist() for text in packed] == floats
    request = pb.EmbedRequest(inputs=[{"text": "ab"}, {"text": "c"}], options={"request_id": "x"})
    message = over_grpc(embedder.stub.Embed, request)
    assert [list(embedding.values) for embedding in message.embeddings] == floats
    assert (message.request_id, message.usage.prompt_tokens, message.weight_version) == (
        "x",
        5,
        "0",
    )


def test_each_form_of_input_gives_the_embedding_of_its_tokens(embedder):
    ids = call(embedder, "/tokenize", prompt="hello")["tokens"]
    whole, bare = embed(embedder, input=[ids, ids[:-1]])
    assert embed(embedder, input="hello") == embed(embedder, input=ids) == [whole] != [bare]
    assert embed(embedder, input="hello", add_special_tokens=False) == [bare]
    assert embed(embedder, messages=[{"role": "user", "content": "hello"}]) == [bare]


def test_truncation_keeps_the_start_and_the_closing_token(embedder):
    text = "abcdef" * CONTEXT
    assert embed(embedder, input=text, truncate_prompt_tokens=3) == embed(embedder, input="ab")
    left = embed(embedder, input=text, truncate_prompt_tokens=3, truncation_side="left")
    assert left == embed(embedder, input="ef")
    most = embed(embedder, input=text, truncate_prompt_tokens=-1)
    assert most == embed(embedder, input=text[: CONTEXT - 1])


def test_dimensions_are_cut_before_they_are_normalised(embedder):
    (state,) = np.array(embed(embedder, input="a", use_activation=False))
    assert not math.isclose(np.linalg.norm(state), 1, rel_tol=0.01)
    (short,) = embed(embedder, input="a", dimensions=5)
    np.testing.assert_allclose(short, state[:5] / np.linalg.norm(state[:5]), rtol=1e-6)


def test_the_most_inputs_come_back_in_order(embedder):
    letters = ["abc"[i * i % 7 % 3] for i in range(2048)]
    alone = {letter: embed(embedder, input=letter)[0] for letter in "abc"}
    assert embed(embedder, input=letters) == [alone[letter] for letter in letters]


@pytest.mark.parametrize(
    "keys",
    [("queries", "documents"), ("queries", "items"), ("text_1", "text_2"), ("data_1", "data_2")],
)
def test_scores_take_each_of_vllms_names_and_each_pairing(embedder, keys):
    def pairs(queries, documents):
        return score(embedder, **dict(zip(keys, (queries, documents), strict=True)))

    a, b, c = np.array(embed(embedder, input=["a", "b", "c"]))
    np.testing.assert_allclose(pairs("a", "b"), [a @ b], atol=1e-6)
    np.testing.assert_allclose(pairs(["a"], ["b", "c"]), [a @ b, a @ c], atol=1e-6)
    np.testing.assert_allclose(pairs(["a", "b"], ["b", "c"]), [a @ b, b @ c], atol=1e-6)


@pytest.mark.parametrize("path", ["/rerank", "/v1/rerank", "/v2/rerank"])
def test_a_ranking_is_the_scores_in_falling_order(rerankers, path):
    server = rerankers[0]
    scores = score(server, queries=QUERY, documents=DOCUMENTS)
    order = sorted(range(len(DOCUMENTS)), key=lambda i: -scores[i])
    assert len(set(scores)) == 3
    assert call(server, path, query=QUERY, documents=DOCUMENTS)["results"] == [
        {"index": i, "relevance_score": scores[i], "document": {"text": DOCUMENTS[i]}}
        for i in order
    ]
    wrapped = [{"text": text} for text in DOCUMENTS]
    best = call(server, path, query=QUERY, documents=wrapped, top_n=2, return_documents=False)
    assert best["results"] == [{"index": i, "relevance_score": scores[i]} for i in order[:2]]


@pytest.mark.parametrize("variables", [{}, {"instruction": "Judge <é> {{ it }}."}])
def test_the_template_writes_the_prompt_as_jinja_does(rerankers, variables):
    with_template, without = rerankers
    found = score(with_template, queries=QUERY, documents=DOCUMENTS, **variables)
    template = jinja2.Template(TEMPLATE, trim_blocks=True, lstrip_blocks=True)
    prompts = [
        template.render(
            messages=[{"role": "query", "content": QUERY}, {"role": "document", "content": text}],
            **variables,
        )
        for text in DOCUMENTS
    ]
    assert found == score(without, queries="", documents=prompts)
    request = pb.ScoreRequest(queries=[QUERY], documents=DOCUMENTS, **variables)
    assert list(over_grpc(with_template.stub.Score, request).scores) == found
    assert ["no template for pairs" in server.log for server in rerankers] == [False, True]


def test_long_texts_are_cut_inside_the_template(rerankers):
    cut = {"max_tokens_per_query": 2, "max_tokens_per_doc": 4}
    # The fourth token of the last document is half of a character.
    found = score(rerankers[0], queries=QUERY, documents=["Because.", "No", "abcé"], **cut)
    assert found == score(rerankers[0], queries="Wh", documents=["Beca", "No", "abc"])


def test_without_the_activation_a_score_is_the_log_odds(rerankers):
    body = {"queries": QUERY, "documents": DOCUMENTS}
    odds = np.array(score(rerankers[0], use_activation=False, **body))
    np.testing.assert_allclose(score(rerankers[0], **body), 1 / (1 + np.exp(-odds)), rtol=1e-6)


@pytest.mark.parametrize(
    ("path", "body", "field", "says"),
    [
        ("/v1/embeddings", {"input": ["a"] * 2049}, "input", "the limit is 2048"),
        ("/v1/embeddings", {"input": ["a", ""], "add_special_tokens": False}, "input", "index 1"),
        ("/v1/embeddings", {"input": []}, "input", "empty list"),
        ("/v1/embeddings", {"input": [[1], []]}, "input", "empty list"),
        ("/v1/embeddings", {"input": ["a", 1]}, "input", "string"),
        ("/v1/embeddings", {"input": [-1]}, "input", "not in the vocabulary"),
        ("/v1/embeddings", {"input": [2**32 + 5]}, "input", "not in the vocabulary"),
        ("/v1/embeddings", {"input": "a" * 10**6}, "input", "maximum context length is 300"),
        ("/v1/embeddings", {"input": "a", "dimensions": 0}, "dimensions", "1 to"),
        ("/v1/embeddings", {"input": "a", "embed_dtype": "float16"}, "embed_dtype", "float32"),
        ("/v1/embeddings", {"input": "a", "endianness": "big"}, "endianness", "little"),
        ("/v1/embeddings", {"input": "a", "cache_salt": "s" * 1025}, "cache_salt", "1024"),
        ("/score", {"text_1": "a"}, "documents", "is missing"),
        ("/score", {"text_1": "a", "text_2": []}, "text_2", "is empty"),
        ("/score", {"queries": [], "items": "a"}, "queries", "has 0 texts"),
        ("/score", {"queries": "a", "items": ["a"] * 2049}, "items", "the limit is 2048"),
        ("/score", {"queries": "a", "items": "a", "instruction": "x"}, "instruction", "template"),
        ("/v1/rerank", {"query": ["a", "b"], "documents": ["a", "b"]}, "query", "one text"),
        ("/v1/rerank", {"query": "a", "documents": [{"image": "x"}]}, "documents", "string"),
        ("/v1/rerank", {"query": "a", "documents": "a", "top_n": -1}, "top_n", "negative"),
        ("/v1/chat/completions", {"messages": []}, None, "--runner generate"),
    ],
)
def test_a_bad_request_names_its_field(embedder, path, body, field, says):
    status, answer = embedder.http(path, body, KEY)
    assert (status, answer["error"]["param"]) == (400, field) and says in answer["error"]["message"]


def test_what_a_reranker_refuses(rerankers):
    body = {"query": "a" * 10_000, "documents": ["a"] * 2048}
    status, answer = rerankers[0].http("/v1/rerank", body, KEY)
    assert (status, answer["error"]["param"]) == (400, "query")
    status, answer = rerankers[0].http("/v1/embeddings", {"input": "a"}, KEY)
    assert status == 400 and "--convert embed" in answer["error"]["message"]


def test_the_key_and_the_models_name_are_checked(embedder):
    for path in ("/v1/embeddings", "/score", "/v1/score", "/rerank", "/v1/rerank", "/v2/rerank"):
        assert embedder.http(path, {})[0] == 401
        assert embedder.http(path, {"model": "other"}, KEY)[0] == 404
    for method, kind in (
        (embedder.stub.Embed, pb.EmbedRequest),
        (embedder.stub.Score, pb.ScoreRequest),
    ):
        request = kind(options={"model": "other"})
        for metadata, code in ([], "UNAUTHENTICATED"), (list(KEY.items()), "NOT_FOUND"):
            with pytest.raises(grpc.RpcError) as raised:
                method(request, metadata=metadata, timeout=PATIENCE)
            assert raised.value.code().name == code


def test_a_client_that_leaves_stops_its_inputs_and_frees_their_memory(launch, slow_llama):
    server = launch.serve(slow_llama, runner="pooling", max_num_batched_tokens=16)
    inputs = [tiny.prompt(500, seed) for seed in range(2048)]
    with post(server, {"input": inputs}, "/v1/embeddings"):
        wait_for(lambda: server.status().groups[0].running)
        assert server.metrics()["shardwell_request_memory_bytes",] > 2048 * 72 * 4
    server.wait_until_idle()
    assert server.status().prompt_tokens < 2048 * 500
    wait_for(lambda: server.metrics()["shardwell_request_memory_bytes",] == 0)
