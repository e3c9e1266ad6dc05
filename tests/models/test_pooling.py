"""Embeddings and scores match sentence-transformers and transformers, and keep the promises."""

import json
import os
import signal

import grpc
import numpy as np
import pytest
import shardwell_pb2 as pb

from support import adapters, pooling, tiny
from support.accuracy import TINY_TOLERANCE
from support.emulated import slow_case
from support.harness import PATIENCE, refusal, wait_for
from support.pooling import FAMILIES, INPUT_IDS, QUERY, TEXTS
from support.same_tokens import GPU, assert_sizes_agree

EXACT = {"runner": "pooling", "kv_cache_dtype": "float32"}
EMBEDDERS = ["last_token", "last_token_published", "mean_unnormalized", "first_token"]
# This is how vLLM is told to serve Qwen3-Reranker.
BY_LABEL_TOKENS = {
    "architectures": ["Qwen3ForSequenceClassification"],
    "classifier_from_token": list(tiny.text(pooling.LABEL_TOKENS)),
    "is_original_qwen3_reranker": True,
}


def call(server, path, **body):
    status, answer = server.http(path, body)
    assert status == 200, answer
    return answer


def embed(server, inputs=TEXTS, **fields):
    answer = call(server, "/v1/embeddings", input=inputs, **fields)
    assert [item["index"] for item in answer["data"]] == list(range(len(inputs)))
    return [item["embedding"] for item in answer["data"]]


def score(server):
    return [item["score"] for item in call(server, "/score", text_1=QUERY, text_2=TEXTS)["data"]]


def checked(found, expected, tolerance=TINY_TOLERANCE):
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)
    return found


@pytest.mark.parametrize("name", EMBEDDERS)
def test_embeddings_match_sentence_transformers_at_sizes_1_to_4(tmp_path, name):
    def work(server):
        return checked(embed(server), pooling.record(name)["embeddings"])

    # The larger sizes also cut each input into chunks.
    chunks = {"max_num_batched_tokens": 23}
    assert_sizes_agree(pooling.build(name, tmp_path), [2, 3, 4], chunks, work=work, **EXACT)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_language_model_gives_its_last_state_normalised(tmp_path, name):
    def work(server):
        return checked(embed(server, INPUT_IDS), pooling.record("families")[name])

    assert_sizes_agree(tiny.build(name, tmp_path), [3], work=work, **EXACT)


def build_reranker(name, folder):
    """Returns a reranker's folder and flags."""
    if name == "classifier":
        return pooling.build(name, folder), {}
    return tiny.build("qwen3", folder), {"hf_overrides": json.dumps(BY_LABEL_TOKENS)}


@pytest.mark.parametrize("name", ["classifier", "label_tokens"])
def test_a_rerankers_scores_match_transformers_at_sizes_1_to_4(tmp_path, name):
    def work(server):
        return checked(score(server), pooling.record(name)["scores"])

    model, options = build_reranker(name, tmp_path)
    assert_sizes_agree(model, [2, 3, 4], work=work, **EXACT | options)


@pytest.mark.parametrize(
    "name", ["last_token", "mean_unnormalized", "classifier", slow_case("label_tokens")]
)
def test_emulated_gpus_match(launch, tmp_path, name):
    gpus = GPU | {"runner": "pooling", "dtype": "float16", "tensor_parallel_size": 2}
    if name in EMBEDDERS:
        server = launch.serve(pooling.build(name, tmp_path), **gpus)
        checked(embed(server), pooling.record(name)["embeddings"], 0.02)
    else:
        model, options = build_reranker(name, tmp_path)
        checked(score(launch.serve(model, **gpus | options)), pooling.record(name)["scores"], 0.01)


def test_the_forms_of_a_request_and_of_its_answer(launch, tmp_path):
    # The files say that it is an embedding model, so it needs no flag.
    model, recorded = pooling.build("last_token", tmp_path), pooling.record("last_token")
    server = launch.serve(model, served_model_name="tiny", kv_cache_dtype="float32")
    expected = np.float32(checked(embed(server), recorded["embeddings"])).tolist()
    with server.openai() as client:
        # This client asks for base64.
        answer = client.embeddings.create(model="tiny", input=TEXTS)
        assert [item.embedding for item in answer.data] == expected
        assert answer.usage.prompt_tokens == sum(len(text) + 1 for text in TEXTS)
        assert (
            client.embeddings.create(model="tiny", input=TEXTS[2]).data[0].embedding == expected[2]
        )
    request = pb.EmbedRequest(inputs=[pb.Prompt(text=text) for text in TEXTS])
    over_grpc = server.stub.Embed(request, timeout=PATIENCE)
    assert [list(embedding.values) for embedding in over_grpc.embeddings] == expected
    checked(embed(server, dimensions=8), recorded["first_8_dimensions"])

    cosines = np.array(recorded["embeddings"]) @ recorded["embeddings"][1]
    scores = call(server, "/score", text_1=TEXTS[1], text_2=TEXTS)["data"]
    checked([item["score"] for item in scores], cosines)


def test_reranking_orders_the_documents(launch, tmp_path):
    server = launch.serve(pooling.build("classifier", tmp_path), **EXACT)
    expected = pooling.record("classifier")["scores"]
    best = np.argsort(expected)[::-1][:3]
    results = call(server, "/v1/rerank", query=QUERY, documents=TEXTS, top_n=3)["results"]
    assert [(r["index"], r["document"]["text"]) for r in results] == [(i, TEXTS[i]) for i in best]
    checked([result["relevance_score"] for result in results], np.take(expected, best))
    request = pb.ScoreRequest(queries=[QUERY], documents=TEXTS)
    checked(server.stub.Score(request, timeout=PATIENCE).scores, expected)


def test_an_adapter_of_an_embedding_model_matches_peft(launch, tmp_path):
    folder = tiny.rebuild(pooling.record("adapter"), tmp_path / "adapter", adapters.weight)
    model = pooling.build("last_token", tmp_path / "model")
    server = launch.serve(model, words=adapters.serving({"mine": folder}), **EXACT)
    checked(embed(server), pooling.record("last_token")["embeddings"])
    checked(embed(server, model="mine"), pooling.record("adapter")["embeddings"])


@pytest.mark.parametrize(
    ("name", "hit"), [("last_token", 256), ("qwen3_5", 256), ("mean_unnormalized", 0)]
)
def test_a_hit_in_the_pool_or_the_store_changes_no_bit(launch, tmp_path, name, hit):
    """A mean needs every token's state, so it can use no hit."""
    model = (pooling if name in EMBEDDERS else tiny).build(name, tmp_path / "model")
    answers = []
    for requests in 2, 1:
        server = launch.serve(model, cache_store=tmp_path / "store", **EXACT)
        answers += [call(server, "/v1/embeddings", input=tiny.prompt(260)) for _ in range(requests)]
        assert server.stop() == 0
    assert [a["usage"]["prompt_tokens_details"]["cached_tokens"] for a in answers] == [0, hit, hit]
    assert answers[0]["data"] == answers[1]["data"] == answers[2]["data"]


@pytest.mark.parametrize("name", ["last_token", "mean_unnormalized"])
def test_embeddings_survive_a_killed_rank(launch, tmp_path, name):
    options = {"tensor_parallel_size": 2, "spares": 1, "max_num_batched_tokens": 16}
    server = launch.serve(pooling.build(name, tmp_path), **EXACT | options)
    server.wait_until_ready(spares=1)
    inputs = [pb.Prompt(text=tiny.text(tiny.prompt(300, seed))) for seed in range(20)]
    expected = server.stub.Embed(pb.EmbedRequest(inputs=inputs), timeout=PATIENCE)
    steps, victim = server.status().steps, server.pids()[1]
    request = pb.EmbedRequest(inputs=inputs, options={"cache_salt": "cold"})
    pending = server.stub.Embed.future(request, timeout=PATIENCE)
    while server.status().steps < steps + 3:
        pass
    os.kill(victim, signal.SIGKILL)
    assert pending.result().embeddings == expected.embeddings
    wait_for(lambda: server.status().recoveries == 1)


def test_bad_requests_name_the_cause(launch, tmp_path, tiny_server):
    server = launch.serve(pooling.build("last_token", tmp_path), max_model_len=100, **EXACT)
    for path, body, cause in [
        ("/v1/embeddings", {}, "input"),
        ("/v1/embeddings", {"input": []}, "input"),
        ("/v1/embeddings", {"input": [[tiny.VOCAB]]}, "input"),
        ("/v1/embeddings", {"input": ["a", "a" * 100]}, "100"),
        ("/v1/embeddings", {"input": "a", "dimensions": 57}, "dimensions"),
        ("/v1/embeddings", {"input": "a", "encoding_format": "hex"}, "encoding_format"),
        ("/score", {"text_1": ["a", "b"], "text_2": ["a", "b", "c"]}, "text_1"),
        ("/v1/rerank", {"query": "a"}, "documents"),
        ("/v1/completions", {"prompt": "a"}, "--runner"),
    ]:
        status, answer = server.http(path, body)
        assert status == 400 and cause in answer["error"]["message"], (body, answer)
    # An input may fill the context, since nothing is generated.
    assert len(embed(server, ["a" * 99])) == 1
    status, answer = tiny_server.http("/v1/embeddings", {"input": "a"})
    assert status == 400 and "--runner pooling" in answer["error"]["message"]
    with pytest.raises(grpc.RpcError, match="--runner"):
        server.generate("a")


def test_encoders_and_other_modules_are_refused_by_name(tmp_path):
    model = pooling.build("last_token_published", tmp_path)
    modules = json.loads((model / "modules.json").read_text())
    modules[2]["type"] = "sentence_transformers.models.Dense"
    (model / "modules.json").write_text(json.dumps(modules))
    assert "Dense" in refusal(model, runner="pooling")
    (model / "modules.json").unlink()
    for family, architecture in [("bert", "BertModel"), ("xlm-roberta", "XLMRobertaModel")]:
        tiny.edit_json(model / "config.json", model_type=family, architectures=[architecture])
        message = refusal(model, runner="pooling").replace(str(tmp_path), "")
        assert "encoder" in message and (family in message or architecture in message)
