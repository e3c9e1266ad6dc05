"""The metrics that vLLM's Grafana dashboards query: they exist, and have vLLM's meanings."""

import contextlib
import json
import urllib.error
import urllib.parse

import pytest

from lib.client import DIRECT
from lib.server import free_port
from support import tiny
from support.control_plane import daemon
from support.harness import PATIENCE, wait_for

# What the panels of grafana.json, performance_statistics.json and query_statistics.json read, in
# vLLM's examples. They use the labels `model_name`, `le` and `finished_reason`.
GAUGES = ["num_requests_running", "num_requests_waiting", "kv_cache_usage_perc"]
COUNTERS = ["prompt_tokens_total", "generation_tokens_total", "request_success_total"]
HISTOGRAMS = [
    "e2e_request_latency_seconds",
    "inter_token_latency_seconds",
    "iteration_tokens_total",
    "request_decode_time_seconds",
    "request_generation_tokens",
    "request_max_num_generation_tokens",
    "request_prefill_time_seconds",
    "request_prompt_tokens",
    "request_queue_time_seconds",
    "request_time_per_output_token_seconds",
    "time_to_first_token_seconds",
]


def queries():
    """Yields a query for each way in which a panel uses a metric."""
    model = '{model_name="tiny"}'
    yield from (f"vllm:{name}{model}" for name in GAUGES)
    yield from (f"rate(vllm:{name}{model}[1m])" for name in COUNTERS)
    yield 'increase(vllm:request_success_total{finished_reason="length"}[1m])'
    for name in HISTOGRAMS:
        yield f"rate(vllm:{name}_sum{model}[1m]) / rate(vllm:{name}_count{model}[1m])"
        yield f"histogram_quantile(0.9, sum by(le) (rate(vllm:{name}_bucket{model}[1m])))"


def test_prometheus_answers_every_query(launch, llama, tmp_path):
    server, port = launch.serve(llama, served_model_name="tiny"), free_port()
    job = {"job_name": "a", "static_configs": [{"targets": [server.url.removeprefix("http://")]}]}
    config = {"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))

    def finds(query):
        check()
        url = f"http://127.0.0.1:{port}/api/v1/query?" + urllib.parse.urlencode({"query": query})
        with contextlib.suppress(urllib.error.URLError), DIRECT.open(url, None, PATIENCE) as answer:
            return json.load(answer)["data"]["result"]

    with daemon(tmp_path, "prometheus", **{"web.listen-address": f"127.0.0.1:{port}"}) as check:
        wait_for(lambda: finds("vllm:generation_tokens_total"))
        server.generate("abc", max_tokens=3, ignore_eos=True)
        wait_for(lambda: finds("rate(vllm:request_max_num_generation_tokens_sum[1m]) > 0"))
        assert [query for query in queries() if not finds(query)] == []


def test_the_times_and_tokens_add_up_as_vllms_do(launch, llama):
    server = launch.serve(llama)
    server.generate(tiny.prompt(48), max_tokens=5, ignore_eos=True)
    server.generate(tiny.prompt(48), max_tokens=7, ignore_eos=True, n=3)
    server.wait_until_idle()
    metrics, status = server.metrics(), server.status()

    def total(name):
        assert metrics[f"vllm:{name}_seconds_count",] == 4
        return metrics[f"vllm:{name}_seconds_sum",]

    queue, prefill, decode, inference = (
        total(f"request_{part}_time") for part in ("queue", "prefill", "decode", "inference")
    )
    assert min(queue, prefill, decode) > 0 and queue + prefill < total("time_to_first_token")
    assert inference == pytest.approx(prefill + decode)
    assert total("e2e_request_latency") == pytest.approx(total("time_to_first_token") + decode)
    assert metrics["vllm:request_max_num_generation_tokens_count",] == 2
    assert metrics["vllm:request_max_num_generation_tokens_sum",] == 5 + 7
    assert metrics["vllm:iteration_tokens_total_count",] == status.groups[0].steps
    # Of the second prompt, only the last token is computed.
    assert metrics["vllm:iteration_tokens_total_sum",] == 48 + 1 + 5 + 3 * 7
    assert metrics["vllm:external_prefix_cache_queries_total",] == 48 + 1


def test_requests_wait_for_a_slot_and_for_a_group(launch, long_llama):
    server = launch.coordinator(long_llama, max_num_seqs=1, recovery_timeout=PATIENCE)
    worker = launch.worker(server)
    server.wait_until_ready()
    first = server.stream("a", ignore_eos=True)
    next(first)
    second = server.start("b", max_tokens=1)
    wait_for(lambda: server.metrics()["vllm:num_requests_waiting",] == 1)
    worker.process.kill()
    wait_for(lambda: server.status().unplaced == 2)
    metrics = server.metrics()
    assert (metrics["vllm:num_requests_waiting",], metrics["vllm:num_requests_running",]) == (2, 0)
    # The queue time of a request that has yet to end is known already.
    assert metrics["vllm:request_queue_time_seconds_count",] == 1
    first.cancel()
    launch.worker(server)
    second.result()
    assert server.metrics()["vllm:request_queue_time_seconds_count",] == 2
