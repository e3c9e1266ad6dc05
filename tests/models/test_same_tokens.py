"""Promise 1: tokens and logprobs equal, to the bit, those of a request that ran alone and cold."""

import pytest

from support import texts, tiny
from support.harness import Launcher, outcome

NGRAM = '{"method":"ngram","num_speculative_tokens":3,"prompt_lookup_min":1,"adaptive":false}'
# The requests of a workload take these sampling settings in turn.
STYLES = [
    {},
    {"temperature": 1.0, "seed": 1},
    {"temperature": 0.7, "seed": 2, "top_p": 0.9, "min_p": 0.05, "n": 2},
    {
        "temperature": 0.3,
        "seed": 3,
        "top_k": 5,
        "repetition_penalty": 1.1,
        "frequency_penalty": 0.1,
    },
]


class Workload:
    """Requests to one model, with the outcome that each has when it runs alone and cold."""

    def __init__(self, model, ranks, prompts, max_tokens):
        self.model, self.ranks, self.prompts = model, ranks, prompts
        common = {"max_tokens": max_tokens, "ignore_eos": True, "logprobs": 3}
        self.fields = [common | STYLES[i % len(STYLES)] for i in range(len(prompts))]
        with Launcher() as launch:
            server = self.serve(launch)
            cold = [
                server.generate(prompt, cache_salt=str(i), **fields)
                for i, (prompt, fields) in enumerate(zip(prompts, self.fields, strict=True))
            ]
            rank = server.status().groups[0].ranks[0]
            self.page_bytes = rank.page_bytes + rank.window_page_bytes
        assert all(response.usage.cached_tokens == 0 for response in cold)
        self.lengths = [response.usage.prompt_tokens for response in cold]
        self.expected = [outcome(response) for response in cold]

    def serve(self, launch, **options):
        return launch.serve(self.model, tensor_parallel_size=self.ranks, **options)

    def check(self, server):
        """Sends every request at once, and checks their outcomes. Returns their cached tokens."""
        calls = [server.start(p, **f) for p, f in zip(self.prompts, self.fields, strict=True)]
        responses = [call.result() for call in calls]
        assert [outcome(response) for response in responses] == self.expected
        server.wait_until_idle()
        return [response.usage.cached_tokens for response in responses]


@pytest.fixture(
    scope="module", params=["llama-tp1", "llama-tp3", "gemma4-tp2", "glm4_moe-tp2", "chat-tp2"]
)
def workload(request, tmp_path_factory):
    if request.param == "chat-tp2":
        prompts = [texts.CODE, "One, two, one, two, one,", texts.CODE[:150], "Dear Sir,"]
        return Workload(request.getfixturevalue("chat_model"), 2, prompts, 40)
    lengths = [1, 15, 16, 17, 32, 128, 250, 256, 300, 520]
    prompts = [tiny.prompt(length, seed=i % 4) for i, length in enumerate(lengths)]
    name, ranks = request.param.split("-tp")
    return Workload(tiny.build(name, tmp_path_factory.mktemp(name)), int(ranks), prompts, 150)


def test_in_a_mixed_batch_and_then_from_the_radix_cache(launch, workload):
    server = workload.serve(launch, threads=3)
    workload.check(server)
    cached = workload.check(server)
    assert all(n - 16 <= hit < n for hit, n in zip(cached, workload.lengths, strict=True))


@pytest.mark.parametrize("chunk", [1, 7, 48])
def test_at_any_chunk_size(launch, workload, chunk):
    workload.check(workload.serve(launch, max_num_batched_tokens=chunk))


def test_from_the_store_after_a_restart(launch, workload, tmp_path):
    first = workload.serve(launch, cache_store=tmp_path)
    workload.check(first)
    assert first.stop() == 0
    second = workload.serve(launch, cache_store=tmp_path)
    cached = workload.check(second)
    assert all(
        hit >= min(n - 1, n // 128 * 128) for hit, n in zip(cached, workload.lengths, strict=True)
    )
    # A shorter prompt that arrives first may put the start of a block in the pool.
    status = second.status()
    assert status.store_hit_tokens > 0
    assert all(rank.store.restored > 0 for rank in status.groups[0].ranks)


@pytest.mark.parametrize("plain", [True, False], ids=["recomputing", "speculating, with a store"])
def test_across_preemption(launch, workload, tmp_path, plain):
    longest = max(workload.lengths) + workload.fields[0]["max_tokens"]
    server = workload.serve(
        launch,
        kv_cache_memory_bytes=(longest // 16 + 1) * workload.page_bytes,
        **{} if plain else {"speculative_config": NGRAM, "cache_store": tmp_path},
    )
    # Whether a round preempts depends on the order in which its requests arrive.
    for _ in range(10):
        workload.check(server)
        if server.status().preemptions > 0:
            break
    assert server.status().preemptions > 0


def test_while_speculating(launch, workload):
    server = workload.serve(launch, speculative_config=NGRAM)
    workload.check(server)
    status = server.status()
    assert 0 < status.accepted_tokens < status.drafted_tokens


def test_a_stream_resumes_from_its_seed_and_tokens(chat_server):
    fields = {"temperature": 1.0, "max_tokens": 24, "presence_penalty": 1.0, "ignore_eos": True}
    fields |= {"stop": ["e e e"], "logprobs": 0}
    messages = list(chat_server.stream("今天早上", **fields))
    for cut in (1, 2, 7, len(messages) - 1):
        received = [id for message in messages[:cut] for id in message.choices[0].token_ids]
        rest = chat_server.stream(
            "今天早上", seed=messages[0].seed, resume_output_ids=received, **fields
        )
        assert [outcome(m) for m in rest] == [outcome(m) for m in messages[cut:]]
