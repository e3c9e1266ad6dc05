"""What vLLM's flags for prefix caching, the context's length and sampling defaults do."""

import json

import pytest

from support import tiny
from support.harness import outcome

PROMPT = tiny.prompt(600)
LONG = {"max_tokens": 40, "ignore_eos": True}
SAME_AS_TINY_SERVER = {"tensor_parallel_size": 2, "kv_cache_dtype": "float32"}


def test_without_prefix_caching_no_prompt_is_reused(launch, llama, tiny_server, tmp_path):
    tiers = {"cache_store": tmp_path / "store", "cache_host_size": "16MiB"}
    server = launch.serve(llama, no_enable_prefix_caching=True, **tiers, **SAME_AS_TINY_SERVER)
    fields = LONG | {"n": 2, "temperature": 1, "seed": 3, "logprobs": 1, "cache_salt": "same"}
    cached = [tiny_server.generate(PROMPT, **fields) for _ in range(2)][1]
    assert cached.usage.cached_tokens > 0
    calls = [server.start(PROMPT, **fields) for _ in range(3)]
    for answer in [*(call.result() for call in calls), server.generate(PROMPT, **fields)]:
        assert (answer.usage.cached_tokens, outcome(answer)) == (0, outcome(cached))
    usage = server.http("/v1/completions", {"prompt": [PROMPT, PROMPT]})[1]["usage"]
    assert usage["prompt_tokens_details"]["cached_tokens"] == 0
    assert server.metrics()[("vllm:prefix_cache_hits_total",)] == 0
    assert server.stop() == 0 and not (tmp_path / "store").exists()


@pytest.mark.parametrize("value", ["auto", "-1"])
def test_an_automatic_context_is_what_the_pool_holds(launch, llama, value):
    server = launch.serve(llama, max_model_len=value, kv_cache_memory_bytes="128KiB")
    pool = server.status().groups[0].pool
    # The last token of a sequence needs no KV.
    longest = pool.total_pages * pool.page_tokens + 1
    assert longest < 2048 and "smaller than the context" not in server.log
    assert server.generate([1], ignore_eos=True).usage.completion_tokens == longest - 1
    assert server.http("/v1/completions", {"prompt": [1], "max_tokens": longest})[0] == 400
    assert server.http("/v1/models")[1]["data"][0]["max_model_len"] == longest
    body = {"prompt": [1] * 2000, "truncate_prompt_tokens": -1}
    for max_tokens, room in (5, 5), (None, 1), (0, 1):
        status, answer = server.http("/v1/completions", body | {"max_tokens": max_tokens})
        assert status == 200, answer
        assert answer["usage"]["prompt_tokens"] == longest - room


def test_the_servers_own_limits_on_the_output_are_lowered_to_fit_the_pool(launch, tmp_path):
    model = tiny.build("llama", tmp_path)
    tiny.edit_json(model / "generation_config.json", max_new_tokens=1000)
    template = "{{ messages[0].content }}"
    server = launch.serve(model, chat_template=template, kv_cache_memory_bytes="128KiB")
    pool = server.status().groups[0].pool
    body = {"messages": [{"role": "user", "content": "a"}], "ignore_eos": True}
    answer = server.http("/v1/chat/completions", body)[1]
    assert answer["usage"]["total_tokens"] == pool.total_pages * pool.page_tokens + 1 < 1000
    assert answer["choices"][0]["finish_reason"] == "length"
    assert server.http("/v1/chat/completions", body | {"max_tokens": 1000})[0] == 400


def lengths(server):
    """Returns the output's length for a completion and a chat, with and without `max_tokens`."""
    chat = ("/v1/chat/completions", {"messages": [{"role": "user", "content": "a"}]})
    completion = ("/v1/completions", {"prompt": "a"})
    asked = [(*chat, None), (*chat, 9), (*completion, None), (*completion, 9), (*completion, 2)]
    return [
        server.http(route, body | {"max_tokens": most, "ignore_eos": True})[1]["usage"][
            "completion_tokens"
        ]
        for route, body, most in asked
    ]


def test_the_operators_max_new_tokens_is_a_cap_and_the_checkpoints_a_default(launch, tmp_path):
    model, other = tiny.build("llama", tmp_path / "model"), tmp_path / "other"
    tiny.edit_json(model / "generation_config.json", max_new_tokens=5)
    other.mkdir()
    (other / "generation_config.json").write_text('{"max_new_tokens": 4}')
    for options, expected in [
        ({}, [5, 9, 31, 9, 2]),
        ({"override_generation_config": '{"max_new_tokens": 3}'}, [3, 3, 3, 3, 2]),
        ({"override_generation_config": '{"max_new_tokens": null}'}, [31, 9, 31, 9, 2]),
        ({"generation_config": other}, [4, 4, 4, 4, 2]),
    ]:
        template = "{{ messages[0].content }}"
        server = launch.serve(model, chat_template=template, max_model_len=32, **options)
        assert lengths(server) == expected, options


def test_default_penalties_apply_unless_the_request_has_its_own(launch, llama, tiny_server):
    penalties = {"presence_penalty": -1.5, "frequency_penalty": 0.5, "repetition_penalty": 1.2}
    neutral = {"presence_penalty": 0, "frequency_penalty": 0, "repetition_penalty": 1}
    override = json.dumps(penalties | {"num_beams": 2, "max_tokens": 1})
    server = launch.serve(llama, override_generation_config=override, **SAME_AS_TINY_SERVER)

    def text(asked, fields):
        body = {"prompt": PROMPT[:20], "temperature": 0} | LONG | fields
        return asked.http("/v1/completions", body)[1]["choices"][0]["text"]

    cases = [{}, *({key: value} for key, value in neutral.items())]
    texts = [text(server, fields) for fields in cases]
    assert texts == [text(tiny_server, penalties | fields) for fields in cases]
    assert len(set(texts)) == len(cases)
    assert "`num_beams` has no effect" in server.log
    assert "`max_tokens` has no effect; use `max_new_tokens`" in server.log
