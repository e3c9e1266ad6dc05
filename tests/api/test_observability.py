"""Metrics and the log."""

import json
import os
import signal

import shardwell_pb2 as pb

from support import tiny
from support.harness import wait_for

SECRET = "my-secret-words"


def test_metrics_count_what_was_served(launch, long_llama, tmp_path):
    name = 'a "quoted"\\ name'
    drafts = '{"method": "ngram", "adaptive": false}'
    server = launch.serve(
        long_llama,
        served_model_name=name,
        max_num_seqs=1,
        cache_store=tmp_path,
        speculative_config=drafts,
    )
    for _ in range(2):
        server.generate(tiny.prompt(160), max_tokens=10, logit_bias={9: 100})
    server.wait_until_idle()  # A step in flight holds its pages after the request has ended.
    metrics, status = server.metrics(), server.status()
    for prefix in ("shardwell_", "vllm:"):
        for key, value in {
            ("prompt_tokens_total",): 320,
            ("generation_tokens_total",): 20,
            ("prefix_cache_hits_total",): 159,
            ("spec_decode_num_accepted_tokens_total",): status.accepted_tokens,
            ("request_success_total", "length"): 2,
            ("time_to_first_token_seconds_count",): 2,
            ("inter_token_latency_seconds_count",): 18 - status.accepted_tokens,
            ("request_generation_tokens_sum",): 20,
            ("kv_cache_usage_perc",): 0,
        }.items():
            assert metrics[prefix + key[0], *key[1:]] == value, key
    assert status.accepted_tokens > 0
    wait_for(lambda: server.metrics()["shardwell_store_saved_shards_total", "0", "0"] == 1)

    stream = server.stream("a", n=3, ignore_eos=True)
    next(stream)
    os.kill(server.pids()[0], signal.SIGKILL)
    wait_for(lambda: server.metrics()["shardwell_resumed_tokens_total",])
    metrics = server.metrics()
    assert (metrics["vllm:num_requests_running",], metrics["vllm:num_requests_waiting",]) == (1, 2)
    assert 0 < metrics["vllm:kv_cache_usage_perc",] < 1
    assert metrics["shardwell_recoveries_total", "0"] == 1
    stream.cancel()
    wait_for(lambda: server.metrics()["vllm:request_success_total", "abort"] == 3)
    assert (
        r'model_name="a \"quoted\"\\ name"' in server.stub.GetMetrics(pb.GetMetricsRequest()).text
    )


def test_every_counter_of_the_store_has_a_metric(launch, llama, tmp_path):
    metrics = launch.serve(llama, cache_store=tmp_path).metrics()
    own = [key for key in metrics if key[0].startswith(("shardwell_store_", "shardwell_host_tier"))]
    assert len(own) == len(pb.StoreStatus.DESCRIPTOR.fields) - 1 + len(
        pb.MissCauses.DESCRIPTOR.fields
    )


def test_the_log_is_structured_and_holds_no_text(launch, llama):
    template = "{{ raise_exception(messages[0].content) if messages | length > 1 else messages }}"
    server = launch.serve(llama, log_format="json", chat_template=template)
    message = {"role": "user", "content": SECRET}
    forged = 'x" status="FORGED'
    with server.openai() as client:
        answer = client.chat.completions.create(
            model="", messages=[message], max_tokens=3, extra_headers={"X-Request-Id": forged}
        )
    assert answer._request_id == forged
    assert server.http("/v1/chat/completions", {"messages": [message] * 2})[0] == 400
    assert server.start(SECRET, output_format={"regex": f"({SECRET}"}).exception()
    given = server.generate(SECRET, max_tokens=1).request_id

    server.wait_for_log(given + ".*\n")
    lines = [json.loads(line) for line in server.log.splitlines()]
    requests = [line for line in lines if line["message"] == "request"]
    assert sorted(line["status"] for line in requests) == [*["INVALID_ARGUMENT"] * 2, "OK", "OK"]
    answered = {line["request_id"]: line for line in requests if line["status"] == "OK"}
    assert answered.keys() == {forged, given}
    assert all(line["request_id"] for line in requests)
    assert answered[forged]["prompt_tokens"] == answer.usage.prompt_tokens
    assert SECRET not in server.log
