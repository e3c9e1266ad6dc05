"""`shardwell bench` counts what the server counts."""

import json

from harness import flags, run


def bench(server, *words, **options):
    return run("bench", "--server", server.address, *words, *flags(**options))


def test_its_counts_are_the_servers(launch, llama):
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


def test_a_refused_request_ends_it_with_the_servers_words(tiny_server):
    result = bench(tiny_server, max_concurrency=2, random_input_len=5000)
    assert (result.returncode, result.stdout) == (1, "")
    assert "2048" in result.stderr
