"""The store on a real MinIO, also through a proxy that injects faults."""

import itertools
import os
import random
import subprocess
import threading
import time

import pytest

from support import s3, tiny
from support.harness import PATIENCE, outcome, run, wait_for
from support.scripted_http import serving
from support.stores import FIELDS, PROMPT, cache_command, generate_once, store_counters

SHORT = PROMPT[:261]


@pytest.fixture(autouse=True)
def endpoint(monkeypatch, port, tmp_path):
    s3.use_endpoint(monkeypatch, port, home=tmp_path)


@pytest.fixture
def store(tmp_path):
    """The URL of a prefix in the bucket that only this test uses."""
    return f"s3://{s3.BUCKET}/tests/{tmp_path.name}"


@pytest.fixture
def proxy(launch, port):
    """A function that starts a proxy to MinIO, and returns the environment that uses it.

    Its argument `intercept` answers each request. It gets the request, and a function that forwards
    it.
    """

    def start(intercept):
        def answer(request, body):
            return intercept(request, lambda: s3.forward(port, request, body))

        return s3.KEYS | {"AWS_ENDPOINT_URL_S3": launch.enter_context(serving(answer))}

    return start


def test_the_contract_suite_passes(store):
    settings = os.environ | s3.KEYS | {"CONTRACT_STORE": store}
    command = [os.environ["SHARDWELL_STORE_TEST"], "--gtest_filter=ContractTest.*"]
    subprocess.run(command, env=settings, check=True)
    assert cache_command("ls", store, env=s3.KEYS)["other_files"] > 1100


def test_servers_and_commands_use_a_bucket(launch, llama, store):
    cold = generate_once(launch, llama, store, env=s3.KEYS)
    warm = generate_once(launch, llama, store, env=s3.KEYS)
    assert (warm.usage.cached_tokens, outcome(warm)) == (1024, outcome(cold))
    other = generate_once(launch, llama, store, env=s3.KEYS, tensor_parallel_size=3)
    assert (other.usage.cached_tokens, other.usage.inexact_tokens) == (1024, 0)
    assert outcome(other) == outcome(cold)
    foreign = generate_once(
        launch, llama, store, env=s3.KEYS, device="reference", cache_reuse="any"
    )
    assert foreign.usage.inexact_tokens == 1024
    found = cache_command("verify", store, env=s3.KEYS)
    assert found["good"] == 16
    cache_command("gc", store, "--cache-store-size", found["good_bytes"] * 7 // 16, env=s3.KEYS)
    assert generate_once(launch, llama, store, env=s3.KEYS).usage.cached_tokens == 384


def cut_short(forward):
    """Returns MinIO's answer without its last bytes, or hangs up if it has no body."""
    status, headers, body = forward()
    return (status, headers, body[:-9]) if body else None


def flipped(forward):
    """Returns MinIO's answer with one bit of its body flipped."""
    status, headers, body = forward()
    return status, headers, bytes(b ^ (i == len(body) // 2) for i, b in enumerate(body))


@pytest.mark.parametrize(
    "fault",
    [lambda _: s3.error(500, "InternalError"), cut_short, flipped],
    ids=["500", "cut", "flip"],
)
def test_the_nth_request_fails_for_every_n(launch, llama, store, proxy, fault):
    """A prompt is saved, pushed out of the pool and restored, with no retries."""
    state = {"count": itertools.count(), "failing": -1}

    def intercept(request, forward):
        return fault(forward) if next(state["count"]) == state["failing"] else forward()

    plain = launch.serve(llama, tensor_parallel_size=2)
    expected = outcome(plain.generate(SHORT, **FIELDS))
    pool = 17 * max(rank.page_bytes for rank in plain.status().groups[0].ranks)
    env = proxy(intercept) | {"AWS_MAX_ATTEMPTS": "1"}
    server = launch.serve(
        llama, cache_store=store, env=env, tensor_parallel_size=2, kv_cache_memory_bytes=pool
    )
    hits = []
    for n in itertools.count():
        state.update(count=itertools.count(), failing=n)
        done = [
            store_counters(server, rank).saved + store_counters(server, rank).dropped
            for rank in (0, 1)
        ]
        assert outcome(server.generate(SHORT, cache_salt=str(n), **FIELDS)) == expected
        for rank in (0, 1):
            wait_for(
                lambda rank=rank, least=done[rank] + 2: (
                    (seen := store_counters(server, rank)).saved + seen.dropped >= least
                )
            )
        calls = [server.start(tiny.prompt(120, 3 * n + i), max_tokens=1) for i in range(3)]
        assert all(call.result() for call in calls)
        warm = server.generate(SHORT, cache_salt=str(n), **FIELDS)
        assert outcome(warm) == expected
        hits.append(warm.usage.cached_tokens)
        if next(state["count"]) <= n:
            break
    assert len(hits) > 12
    assert min(hits) < hits[-1] == 256
    assert cache_command("verify", store, env=s3.KEYS)["bad"] == []


def test_throttling_and_broken_connections_are_retried(launch, llama, store, proxy):
    """One server saves a prompt and another restores it, each with the default three attempts."""

    def generate_through_faults():
        """Returns the cached tokens, and the HTTP methods that met the faults."""
        faults = {}

        # A path fails twice in all, and not twice for each request. Requests for one path can
        # overlap, as a restore's read and a save's check do, and the proxy cannot tell them apart.
        def intercept(request, forward):
            both = iter([lambda: s3.error(503, "SlowDown"), lambda: None])
            return next(faults.setdefault((request.command, request.path), both), forward)()

        response = generate_once(
            launch, llama, store, SHORT, env=proxy(intercept), tensor_parallel_size=1
        )
        return response.usage.cached_tokens, {method for method, _ in faults}

    assert generate_through_faults() == (0, {"GET", "PUT"})
    assert generate_through_faults() == (256, {"GET"})


def test_ranks_agree_when_one_ranks_store_is_slow_at_random(launch, llama, store, proxy):
    def intercept(request, forward):
        time.sleep(random.random() / 20 if "-rank1-" in request.path else 0)
        return forward()

    prompts = [tiny.prompt(1029, seed) for seed in range(6)]
    outcomes = []
    for options in ({"env": s3.KEYS}, {"env": proxy(intercept), "cache_restore_wait_ms": 100}):
        server = launch.serve(llama, cache_store=store, tensor_parallel_size=2, **options)
        calls = [server.start(prompt, **FIELDS) for prompt in prompts]
        outcomes.append([outcome(call.result()) for call in calls])
        assert server.stop() == 0
    assert outcomes[0] == outcomes[1]


@pytest.mark.parametrize("refused", [(403, "AccessDenied"), (507, "XMinioStorageFull")])
def test_a_read_only_or_full_bucket_still_hits(launch, llama, store, proxy, refused):
    cold = generate_once(launch, llama, store, SHORT, env=s3.KEYS, tensor_parallel_size=1)
    env = proxy(
        lambda request, forward: forward() if request.command == "GET" else s3.error(*refused)
    )
    server = launch.serve(llama, cache_store=store, env=env)
    assert outcome(server.generate(SHORT, **FIELDS)) == outcome(cold)
    server.generate(PROMPT, **FIELDS)
    wait_for(lambda: store_counters(server).dropped == 6)
    assert store_counters(server).restored == 2
    assert server.log.count(refused[1]) == 1


def test_a_hanging_store_stops_no_request(launch, llama, store, proxy):
    wakes = threading.Event()
    env = proxy(lambda request, forward: wakes.wait(PATIENCE) and forward())
    plain = launch.serve(llama)
    server = launch.serve(llama, cache_store=store, env=env, cache_restore_wait_ms=20)
    try:
        for seed in range(12):
            prompt = tiny.prompt(389, seed)
            assert outcome(server.generate(prompt, **FIELDS)) == outcome(
                plain.generate(prompt, **FIELDS)
            )
        server.wait_until_idle()
        assert (store_counters(server).misses.late, store_counters(server).saved) == (12, 0)
    finally:
        wakes.set()
    wait_for(lambda: store_counters(server).saved + store_counters(server).dropped == 36)


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((200, [], b"<html>Sign in</html>"), "did not answer with a listing"),
        ((200, [], b""), "did not answer with a listing"),
        ((200, [], b"<ListBucketResult><Name>a"), "Xml Parse Error"),
        ((200, [], b" " * (17 << 20)), "the answer has over 16777216 bytes"),
        ((200, [], b"<a><Name>b</Name><IsTruncated>true</IsTruncated></a>"), "does not advance"),
        (s3.error(503, "NotOneOfAwsNames"), ": HTTP 503 NotOneOfAwsNames no\n"),
    ],
    ids=["html", "empty", "cut", "huge", "endless", "busy"],
)
def test_a_wrong_answer_to_a_listing_is_named(store, proxy, answer, message):
    requests = []
    env = proxy(lambda request, _: requests.append(request) or answer) | {"AWS_MAX_ATTEMPTS": "2"}
    result = run("cache", "ls", store, env=env)
    assert (result.returncode, message in result.stderr) == (1, True), result.stderr
    assert len(requests) == (2 if answer[0] == 503 else 1)


def test_an_object_that_overruns_its_range_is_cut_off(launch, llama, store, proxy):
    generate_once(launch, llama, store, SHORT, env=s3.KEYS, tensor_parallel_size=1)
    overrun = (200, [], bytes(8 << 20))
    env = proxy(lambda request, forward: overrun if "Range" in request.headers else forward())
    result = run("cache", "gc", store, "--cache-store-size", 1, env=env)
    assert result.returncode == 1
    assert "the answer has over" in result.stdout + result.stderr


@pytest.mark.parametrize("asked", [False, True])
def test_uploads_have_aws_checksums_only_if_asked(launch, llama, store, proxy, asked):
    """Some compatible servers refuse them, and the chunked encoding that carries them."""
    uploads = []

    def intercept(request, forward):
        if request.command == "PUT":
            uploads.append(str(request.headers).lower())
            return s3.error(400, "NotImplemented")
        return forward()

    env = proxy(intercept) | {"AWS_REQUEST_CHECKSUM_CALCULATION": "when_supported" if asked else ""}
    launch.serve(llama, cache_store=store, env=env).generate(SHORT, max_tokens=1)
    headers = wait_for(lambda: uploads)[0]
    assert ("checksum" in headers or "aws-chunked" in headers) == asked, headers
    assert asked or "100-continue" not in headers
