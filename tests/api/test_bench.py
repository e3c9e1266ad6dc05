"""`shardwell bench` counts what the server counts."""

import itertools
import json
import statistics
import threading
import time

import numpy as np
import pytest

from support.certificates import certificate
from support.harness import PATIENCE, flags, run
from support.openai_mock import choice, event, serving, usage

DONE = "data: [DONE]\n\n"
ANSWER = [choice(text="a"), choice(text="b", finish_reason="length"), usage(3, 2), DONE]
transports = pytest.mark.parametrize("transport", ["grpc", "http"])


def bench(server, *words, **options):
    """Runs `shardwell bench` over gRPC."""
    return run("bench", "--server", server.address, *words, *flags(**options))


def bench_over(transport, server, *words, **options):
    """Runs `shardwell bench` over "grpc" or "http".

    Over HTTP it must be told the tiny model's vocabulary size, which is below the default.
    """
    if transport == "grpc":
        return bench(server, *words, **options)
    return run("bench", "--base-url", server.url, "--vocab-size", 131, *words, *flags(**options))


def bench_report(transport, server, *words, **options):
    """Returns the JSON report of a run that must succeed."""
    result = bench_over(transport, server, "--json", *words, **options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.fixture
def tiny_chat_server(launch, llama, tmp_path):
    """A server for which a letter is a token, a space is none, and replies tokenize back."""
    template = tmp_path / "template.jinja"
    template.write_text("{% for m in messages %}{{ m.content }}{% endfor %}")
    return launch.serve(llama, chat_template=template)


def test_bench_counts_the_tokens_that_the_server_counts(launch, llama):
    server = launch.serve(llama)
    load = {"max_concurrency": 3, "num_prompts": 7, "random_input_len": 40, "random_output_len": 9}
    report = json.loads(bench(server, "--json", seed=5, **load).stdout)
    status = server.status()
    assert (report["requests"], report["cached_tokens"]) == (7, 0)
    assert report["input_tokens"] == status.prompt_tokens == 7 * 40
    assert report["output_tokens"] == status.generated_tokens == 7 * 9
    assert report["output_tokens_per_second"] == 63 / report["seconds"]
    assert 0 < report["ttft_ms"]["median"] <= report["ttft_ms"]["p99"] <= 1000 * report["seconds"]

    assert "280 tokens (224 cached)" in bench(server, seed=5, **load).stdout
    assert "280 tokens (0 cached)" in bench(server, **load).stdout


def test_one_token_has_no_time_per_token(tiny_server):
    report = json.loads(bench(tiny_server, "--json", random_output_len=1).stdout)
    assert report["requests"] == 4
    assert report["tpot_ms"] is None


def test_a_refused_request_ends_the_run_with_the_servers_error(tiny_server):
    result = bench(tiny_server, max_concurrency=2, random_input_len=5000)
    assert (result.returncode, result.stdout) == (1, "")
    assert "2048" in result.stderr


def test_both_transports_send_the_same_prompts(launch, llama, tmp_path):
    server = launch.serve(llama)
    load = {"max_concurrency": 3, "num_prompts": 7, "random_input_len": 40, "random_output_len": 9}
    saved = tmp_path / "result.json"
    saved.write_text("x" * 10_000)
    line = ["--backend", "vllm", "--dataset-name", "random", "--ignore-eos", "--save-result"]
    report = bench_report("http", server, *line, seed=5, result_filename=saved, **load)
    status = server.status()
    assert report == json.loads(saved.read_text())
    assert (report["completed"], report["failed"], report["model_id"]) == (7, 0, status.model)
    assert report["total_input_tokens"] == status.prompt_tokens == 280
    assert report["total_output_tokens"] == status.generated_tokens == 63
    rates = [report[f"{kind}_throughput"] for kind in ("request", "output", "total_token")]
    assert rates == [count / report["duration"] for count in (7, 63, 343)]
    assert report["cached_tokens"] == 0
    assert bench_report("grpc", server, seed=5, **load)["cached_tokens"] == 224


@transports
def test_a_shared_prefix_is_cached_by_the_warm_up_and_nothing_else_is(launch, llama, transport):
    server = launch.serve(llama)
    load = {"random_prefix_len": 64, "random_input_len": 40, "random_output_len": 2}
    report = bench_report(transport, server, num_warmups=2, num_prompts=3, prefix_seed=1, **load)
    assert (report["input_tokens"], report["cached_tokens"]) == (3 * 104, 3 * 64)
    assert server.status().prompt_tokens == 5 * 104
    assert bench_report(transport, server, prefix_seed=1, **load)["cached_tokens"] == 4 * 64
    assert bench_report(transport, server, **load)["cached_tokens"] == 3 * 64


@transports
def test_a_chats_next_turn_finds_its_history_in_the_cache(tiny_chat_server, transport):
    load = {"random_prefix_len": 8, "random_input_len": 4, "random_output_len": 64, "seed": 1}
    report = bench_report(transport, tiny_chat_server, num_turns=2, num_prompts=1, **load)
    status = tiny_chat_server.status()
    assert (report["completed"], report["output_tokens"]) == (2, 128)
    assert report["input_tokens"] == status.prompt_tokens
    # The first prompt has 12 words, of 3 to 6 letters. The rest of the hit is the reply.
    assert report["cached_tokens"] == status.radix_hit_tokens > 12 * 6


@transports
def test_arrivals_at_a_rate(tiny_server, transport):
    report = bench_report(
        transport, tiny_server, request_rate=50, num_prompts=20, random_output_len=2
    )
    assert (report["completed"], report["request_rate"]) == (20, 50)
    # The last request arrives at this time, however fast the machine is.
    assert report["duration"] >= 20 / 50


@transports
def test_bench_uses_an_api_key_and_mutual_tls(launch, llama, tmp_path, transport):
    (cert, key), own = certificate(tmp_path, "server"), certificate(tmp_path, "own")
    server = launch.serve(
        llama, api_key="k", ssl_certfile=cert, ssl_keyfile=key, ssl_ca_certs=own[0]
    )
    tls = {"ssl_ca_certs": cert, "ssl_certfile": own[0], "ssl_keyfile": own[1]}
    assert (
        bench_report(transport, server, api_key="k", random_output_len=2, **tls)["completed"] == 4
    )
    result = bench_over(transport, server, **tls)
    assert (result.returncode, "API key" in result.stderr) == (1, True)


def test_http_errors_are_reported(tiny_server):
    for options, words in [
        ({"random_input_len": 5000}, "HTTP 400: "),
        ({"model": "other"}, "HTTP 404: "),
        ({"num_warmups": 1, "model": "other"}, "warm-up: 1 of 1 requests failed"),
        ({"num_prompts": 10**6, "model": "other"}, "8 of 8 requests failed"),
    ]:
        result = bench_over("http", tiny_server, **options)
        assert (result.returncode, result.stdout) == (1, "")
        assert words in result.stderr


def test_an_unreachable_server_is_named(launch, llama):
    server = launch.serve(llama)
    server.stop()
    assert f"{server.url}/v1/models failed" in bench_over("http", server).stderr
    assert f"{server.url}/v1/completions: Could not" in bench_over("http", server, model="m").stderr


def test_chats_share_a_system_prompt_and_quote_the_servers_replies():
    numbers = itertools.count()

    def script(body):
        body["reply"] = f"reply {next(numbers)}"
        pieces = [{"role": "assistant"}, {"reasoning_content": "hm"}, {"content": body["reply"]}]
        return [*(choice(delta=piece) for piece in pieces), usage(1, 2), DONE]

    with serving(script) as mock:
        load = {"num_prompts": 2, "num_turns": 3, "random_prefix_len": 9, "random_input_len": 5}
        extra = json.dumps({"top_k": 1, "ignore_eos": None})
        words = ["--base-url", mock.url + "/v1/", *flags(api_key="k", extra_body=extra, **load)]
        assert run("bench", *words).returncode == 0
    path, headers, first = mock.requests[0]
    assert (path, headers["Authorization"]) == ("/v1/chat/completions", "Bearer k")
    assert (first["model"], first["top_k"], "ignore_eos" in first) == ("first", 1, False)
    assert [(m["role"], len(m["content"].split())) for m in first["messages"]] == [
        ("system", 9),
        ("user", 5),
    ]
    bodies = [body for *_, body in mock.requests]
    for last, body in (bodies[i : i + 2] for i in (0, 1, 3, 4)):
        reply = {"role": "assistant", "content": last["reply"]}
        assert body["messages"][:-1] == [*last["messages"], reply]
    assert len({body["messages"][0]["content"] for body in bodies}) == 1
    assert len({body["messages"][-1]["content"] for body in bodies}) == 6


def test_the_latencies_follow_from_one_another():
    def script(_):
        yield ": a comment\r\n\r\n" + choice(delta={"role": "assistant", "content": ""})
        for text in ("two tokens", "", "c"):
            time.sleep(0.01)
            yield from choice(delta={"content": text}).replace("\n", "\r\n")  # A byte at a time.
        yield choice(delta={"content": "d"}, finish_reason="length")
        yield usage(7, 5, cached=4).strip()

    with serving(script) as mock:
        one = bench_report("http", mock, num_prompts=1, endpoint="/v1/chat/completions")
        two = bench_report("http", mock, num_prompts=2, metric_percentiles="0,25,99.9,100")
    assert (one["input_tokens"], one["cached_tokens"], one["output_tokens"]) == (7, 4, 5)
    decoding = one["mean_e2el_ms"] - one["mean_ttft_ms"]
    assert one["mean_tpot_ms"] * 4 == pytest.approx(decoding)
    assert one["mean_itl_ms"] * 3 == pytest.approx(decoding)
    for metric in ("ttft", "tpot", "e2el"):
        values = [two[f"p{percent}_{metric}_ms"] for percent in (0, 100)]
        expected = {"mean": np.mean(values), "median": np.median(values), "std": np.std(values)}
        expected |= {f"p{percent}": np.percentile(values, percent) for percent in (25, 99.9)}
        assert {name: two[f"{name}_{metric}_ms"] for name in expected} == pytest.approx(expected)
    low, high = two["p0_ttft_ms"], two["p100_ttft_ms"]
    assert two["ttft_ms"] == {"mean": statistics.mean([low, high]), "median": low, "p99": high}


def test_a_closing_event_is_no_token_and_a_server_may_give_no_usage():
    with serving(lambda _: [choice(text="a")] * 3 + [choice(finish_reason="length")]) as mock:
        result = bench_over("http", mock, "--json", num_prompts=2, random_input_len=5)
    report = json.loads(result.stdout)
    assert (report["input_tokens"], report["output_tokens"]) == (10, 6)
    assert "2 answers had no usage" in result.stderr


@pytest.mark.parametrize(
    ("options", "at_once"),
    [
        ({"max_concurrency": 3}, 3),
        ({"request_rate": 1000}, 6),
        ({"request_rate": "inf"}, 6),
        ({"request_rate": 1000, "burstiness": 0.5, "max_concurrency": 2}, 2),
    ],
)
def test_only_max_concurrency_delays_an_arrival(options, at_once):
    barrier = threading.Barrier(at_once, timeout=PATIENCE)

    def script(_):
        barrier.wait()
        time.sleep(0.02)
        return ANSWER

    with serving(script) as mock:
        report = bench_report("http", mock, num_prompts=6, **options)
    assert (report["completed"], report["max_concurrent_requests"]) == (6, at_once)


def test_overload_is_counted_and_the_run_goes_on():
    busy = (429, [json.dumps({"error": {"message": "too busy"}})])
    answers = iter([busy] * 10 + [ANSWER] * 4)
    with serving(lambda _: next(answers)) as mock:
        result = bench_over("http", mock, "--json", num_prompts=14)
    report = json.loads(result.stdout)
    assert (report["completed"], report["failed"], report["output_tokens"]) == (4, 10, 8)
    assert result.returncode == 1
    assert "bench: 14 of 14 requests, 10 failed" in result.stderr
    assert "10 of 14 requests failed; the first: " in result.stderr
    assert "HTTP 429: too busy" in result.stderr


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (ANSWER[:1], "broke off"),
        ([ANSWER[0], event({"error": {"message": "out of luck"}})], "out of luck"),
        (['{"choices": [{"text": "a"}]}'], "the server must stream"),
        (["data: {\n\n"], "not valid JSON"),
        ([choice(text=1)], "`text` must be a string"),
        ([event({"usage": {"prompt_tokens": 1}})], "`completion_tokens` is missing"),
        (["data: " + "x" * 2**20], "an event has over 1048576 bytes"),
        (itertools.repeat(ANSWER[0] * 1000), "far longer"),
        ((502, ["<h1>Bad gateway</h1>"]), "HTTP 502: <h1>Bad gateway</h1>"),
    ],
)
def test_a_bad_answer_is_a_failure(answer, words):
    with serving(lambda _: answer) as mock:
        result = bench_over("http", mock, num_prompts=1)
    assert (result.returncode, result.stdout) == (1, "")
    assert words in result.stderr


def test_a_request_that_never_ends_times_out(launch, long_llama):
    server = launch.serve(long_llama)
    for transport in ("grpc", "http"):
        result = bench_over(
            transport, server, num_prompts=1, random_output_len=10**5, request_timeout=1
        )
        assert (result.returncode, "--request-timeout passed" in result.stderr) == (1, True)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--metric-percentiles 50,101", "numbers from 0 to 100"),
        ("--request-rate 0", "--request-rate must be"),
        ("--request-rate nan", "--request-rate must be"),
        ("--request-rate 1 --burstiness 0", "--burstiness must be"),
        ("--burstiness 2", "needs --request-rate"),
        ("--endpoint /v1/embeddings", "/v1/embeddings is unknown"),
        ("--endpoint /v1/completions --num-turns 2", "--num-turns needs"),
        ("--num-turns 1000 --random-input-len 100000", "over 16777216 tokens"),
        ("--model m", "give --base-url too"),
        ("--base-url ADDRESS", "must begin with http://"),
        ("--base-url URL --tls", "https://"),
        ("--base-url URL --extra-body [1]", "must be a JSON object"),
        ("--save-result", "needs --result-filename"),
        ("--result-filename FOLDER/absent/result.json", "No such file"),
    ],
)
def test_a_bad_flag_is_named_before_any_request(tiny_server, tmp_path, line, words):
    before = tiny_server.status().prompt_tokens
    line = line.replace("URL", tiny_server.url).replace("ADDRESS", tiny_server.address)
    result = bench(tiny_server, *line.replace("FOLDER", str(tmp_path)).split())
    assert (result.returncode, words in result.stderr) == (1, True), result.stderr
    assert tiny_server.status().prompt_tokens == before
