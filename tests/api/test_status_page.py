"""The status page, in a real browser."""

import contextlib
import json
import signal
import urllib.request

import numpy as np
import pytest
import shardwell_pb2 as pb
from safetensors.numpy import save_file

from lib.client import DIRECT
from support import tiny
from support.browser import Browser, Tab
from support.harness import PATIENCE, ROOT
from support.scripted_http import serving
from support.streams import LONG_STREAMS

MARKUP = '<img src="/x" onerror="window.ran = 1"><script>window.ran = 1</script><b>&amp;</b>'
THOUGHT = "<i>Hm.</i>"
# Each of these strings is one token.
ANSWER = ["<think>", THOUGHT, "</think>", "Look: ", MARKUP]
AGAIN = "again, "
# The model's next token depends only on its last one. So a message that ends with "?" gets ANSWER,
# and one that ends with "!" gets an answer with no end.
NEXT = dict(zip(["?", *ANSWER], [*ANSWER, "<eos>"], strict=True)) | {"!": AGAIN, AGAIN: AGAIN}
# If the last message is "reveal", an error's message shows the texts of all of them.
TEMPLATE = """{#- </think> -#}
{%- set all = messages | map(attribute="content") | join("|") -%}
{{- raise_exception(all) if messages[-1].content == "reveal" else all -}}"""
KEY = "open-sesame"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A Llama whose weights follow NEXT, since the page sends no `logit_bias` to script it with."""
    folder = tmp_path_factory.mktemp("scripted")
    tokenizer = tiny.build_byte_model(folder, [*ANSWER, AGAIN], template=TEMPLATE)
    shape = {"layers": 2, "hidden": 72, "mlp": 53, "queries": 72, "keys": 24}
    weights = tiny.llama_weights(tokenizer.get_vocab_size(), **shape)
    weights = {name: np.zeros_like(tensor) for name, tensor in weights.items()}
    weights["model.norm.weight"] += 1
    for i, (token, successor) in enumerate(NEXT.items()):
        weights["model.embed_tokens.weight"][tokenizer.token_to_id(token), i] = 1
        weights["lm_head.weight"][tokenizer.token_to_id(successor), i] = 100
    save_file(weights, folder / "model.safetensors")
    tiny.edit_json(folder / "config.json", max_position_embeddings=500_000)
    return folder


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with contextlib.closing(Browser(tmp_path_factory.mktemp("chromium"))) as browser:
        yield browser


@pytest.fixture
def visit(browser, launch):
    """Opens a page. When the test ends, it must have had no fault, and called only its own server.

    It is closed before the servers are, since they would wait for its streams.
    """
    opened = []

    def visit(url):
        opened.append((Tab(browser, url), url))
        return opened[-1][0]

    yield visit
    for page, url in opened:
        with contextlib.closing(page):
            assert page.faults() == []
            urls = {request["url"] for request in page.requests()}
            assert url + "status" in urls and [u for u in urls if not u.startswith(url)] == []


def refusals(server):
    samples = server.metrics().items()
    return {k[1]: n for k, n in samples if k[0] == "shardwell_requests_refused_total" and n}


def wait_for_polls(page, count):
    def polls():
        return sum(request["url"].endswith("/status") for request in page.requests())

    enough = polls() + count
    page.wait_for(lambda: polls() >= enough)


def say(page, message):
    page.click("#message")
    page.enter(message)


def ask(page, message):
    """Sends a message, waits for the end of its answer, and returns the note under that."""
    before = len(page.texts(".note"))
    say(page, message)
    return page.wait_for(lambda: page.texts(".note")[before:])[0]


def begin_endless_answer(page):
    say(page, "Go on!")
    page.wait_for_text(".answer:last-child .content", AGAIN * 2)


def test_a_rank_is_killed_and_recovers_during_a_chat(launch, model, visit):
    server = launch.coordinator(model, tensor_parallel_size=2, **LONG_STREAMS)
    page = visit(server.url + "/")
    page.wait_for_text("#state", "starting")
    first = [launch.worker(server) for _ in range(2)]
    page.wait_for_text("#state", "ready")
    ranks = page.texts("#group-0 .worker")
    assert [f"pid {pid} on" in r for pid, r in zip(server.pids(), ranks, strict=True)] == [True] * 2
    assert f"{server.status().groups[0].pool.total_pages:,} pages" in page.text("#group-0 .pool")

    begin_endless_answer(page)
    page.wait_for(lambda: page.texts("#plot-requests b") == ["1", "0"])
    first[0].stop(signal.SIGKILL)
    page.wait_for_text("#group-0 summary", "recovering")
    assert page.text("#state") == "recovering" and "1 of 2 ranks" in page.text("#group-0")
    assert page.texts("#recoveries li") == []
    words_before = page.text(".content").count(AGAIN)

    replacement = launch.worker(server)
    page.wait_for_text("#recoveries", "Group 0 recovered in")
    assert f"pid {first[0].process.pid} " in page.text("#recoveries")
    assert f"pid {replacement.process.pid} " in page.text("#group-0 .worker")
    assert page.text("#state") == "ready"
    page.wait_for(lambda: page.text(".content").count(AGAIN) > words_before)
    page.click("#stop")
    page.wait_for_text(".note", "Stopped.")
    server.wait_until_idle()

    spare = launch.worker(server)
    page.wait_for_text("#spares", f"pid {spare.process.pid} ")
    for plot in ("output", "prompts", "first-token", "between-tokens", "queue"):
        line = f"document.querySelector('#plot-{plot} .line').getBBox()"
        # The line has left the axis, which is at the bottom of a drawing 100 high.
        assert page.evaluate(f"{line}.x > 0 && {line}.y < 100"), plot
    # The polls were neither logged nor refused.
    assert server.log.count(" request request_id=") == 1 and refusals(server) == {}


def test_markup_stays_text(launch, model, visit):
    server = launch.serve(model, served_model_name=MARKUP, **LONG_STREAMS)
    page = visit(server.url + "/")
    page.wait_for_text("#model", MARKUP)
    question = f"What is {MARKUP}?"
    assert ask(page, question).startswith(f"{len(ANSWER) + 1} tokens")
    assert page.texts(".question") == [question]
    assert page.texts(".reasoning p") == [THOUGHT]
    assert page.texts(".content") == [f"Look: {MARKUP}"]

    # The error quotes the conversation, which has the answer but not its reasoning.
    assert f"{question}|Look: {MARKUP}|reveal" in ask(page, "reveal")
    assert page.evaluate("document.querySelector('#message').value") == "reveal"
    assert page.evaluate("document.querySelectorAll('#turns :is(img, script, b, i)').length") == 0
    assert page.evaluate("document.images.length") == 1 and page.evaluate("window.ran") is None
    page.click("#clear")
    page.press("Enter")
    page.wait_for_text(".note", "reveal")
    assert MARKUP not in page.text("#turns")

    # The second prompt began with the first.
    assert ask(page, "Why? " * 20 + "?") and ask(page, "?")
    status = server.status()
    share = f"{100 * status.radix_hit_tokens / status.prompt_tokens:.1f}%"
    assert status.radix_hit_tokens > 0
    page.wait_for_text("#tier-pool", share)

    page.resize(340, 700)
    assert page.evaluate("document.documentElement.scrollWidth") <= 340


def test_the_key(launch, model, visit):
    server = launch.serve(model, api_key=KEY, served_model_name="secret-name", **LONG_STREAMS)
    page = visit(server.url + "/")
    page.wait_for_text("#key-form", "needs an API key")
    assert page.text("#key-error") == ""
    page.enter("clé")
    page.wait_for_text("#key-error", "printable ASCII")
    page.enter("guess")
    page.wait_for(lambda: page.text("#key-error") == "That key is wrong.")
    assert "secret-name" not in page.evaluate("document.documentElement.outerHTML")

    page.enter(KEY)
    page.wait_for_text("#model", "secret-name")
    assert page.texts("#key-form") == [] and ask(page, "Yes?").startswith("6 tokens")
    wait_for_polls(page, 1)
    assert refusals(server) == {"unauthenticated": 2}
    kept = "[location, localStorage, sessionStorage, document.cookie, document.forms[0][0].value]"
    assert KEY not in page.evaluate(f"JSON.stringify({kept})") + server.log
    assert [request for request in page.requests() if KEY in request["url"]] == []


def test_a_server_that_fails_stops_and_starts_again(launch, model, llama, visit):
    server = launch.coordinator(model, recovery_timeout=1, **LONG_STREAMS)
    worker = launch.worker(server)
    page = visit(server.url + "/")
    page.wait_for_text("#state", "ready")
    begin_endless_answer(page)
    page.press("Escape")
    page.wait_for_text(".note", "Stopped.")

    begin_endless_answer(page)
    worker.stop(signal.SIGKILL)
    page.wait_for_text(".answer:last-child .error", "--recovery-timeout")
    assert page.text(".answer:last-child .content").startswith(AGAIN)

    worker = launch.worker(server)
    server.wait_until_ready()
    page.click("#clear")
    begin_endless_answer(page)
    server.process.terminate()
    page.wait_for_text("#state", "stopping")
    server.stop(signal.SIGKILL)
    worker.stop(signal.SIGKILL)
    page.wait_for_text(".answer:last-child .error", "the connection to the server failed")
    page.wait_for_text("#state", "unreachable")

    # The new server has another model, which cannot chat.
    launch.serve(llama, port=server.url.rsplit(":", 1)[1])
    page.wait_for_text("#state", "ready")
    assert "no chat template" in page.text("#chat") and page.texts("#message") == []
    assert page.texts("#recoveries li") == []
    page.wait_for(lambda: page.text("#plot-output b") == "0")


@contextlib.contextmanager
def proxy(server, edit_status):
    """Yields a URL, with a prefix, under which the server's GET routes are, but for /metrics."""

    def forward(request, _):
        path = request.path.removeprefix("/team/llm")
        if path in (request.path, "/metrics"):
            return 404, [], b""
        with DIRECT.open(server.url + path, timeout=PATIENCE) as answer:
            body = answer.read()
        if path == "/status":
            body = json.dumps(edit_status(json.loads(body))).encode()
        kept = {"Content-Type", "Content-Security-Policy"} & set(answer.headers)
        return 200, [(name, answer.headers[name]) for name in kept], body

    with serving(forward) as url:
        yield url + "/team/llm/"


def test_a_hundred_groups_under_a_proxys_prefix(launch, hybrid, visit):
    """The proxy makes up what would take a fleet to bring about."""
    server = launch.serve(hybrid)

    def as_a_fleet(status):
        (group,) = status["groups"]
        group["ranks"][0]["host"] = MARKUP
        changes = {0: {"prefills": True}, 1: {"state": "removed"}, 42: {"state": "recovering"}}
        hits = {"radix": 100, "host": 200, "peer": 300, "store": 50}
        return status | {
            "groups": [group | changes.get(number, {}) for number in range(101)],
            "prompt_tokens": 1000,
            "prefill_groups": 1,
            "handed_off_tokens": 4096,
            "max_data_parallel_size": 128,
            "recent_recoveries": [{"group": 7, "seconds": 2, "seconds_ago": 130, "cause": MARKUP}],
            **{f"{tier}_hit_tokens": tokens for tier, tokens in hits.items()},
        }

    with proxy(server, as_a_fleet) as url:
        page = visit(url)
        page.wait_for_text("#groups-summary", "99 of 100 ready · not ready: 42 · 1 for prefill")
        assert "may grow to 128" in page.text("#groups-summary")
        assert page.texts(".group b") == [f"Group {n}" for n in range(101) if n != 1]
        assert "prefill" in page.text("#group-0") and "prefill" not in page.text("#group-2")
        assert page.texts("#tiers b") == ["10.0%", "20.0%", "30.0%", "5.0%"]
        assert "4,096 tokens handed off" in page.text("#tiers")
        assert page.text("#recoveries").split("\n")[:2] == ["Group 7 recovered in 2 s", "2 min ago"]
        assert MARKUP in page.text("#recoveries")

        # A group opens from the keyboard, and stays open and focused as the page is updated.
        assert page.texts(".worker") == []
        page.press("Tab")
        page.press("Tab")
        page.press("Enter")
        wait_for_polls(page, 2)
        assert MARKUP in page.text("#group-2 .worker") and "State pool" in page.text("#group-2")
        assert page.evaluate("document.activeElement.parentNode.id") == "group-2"


def test_rates_and_percentiles(tiny_server, visit):
    page = visit(tiny_server.url + "/")
    page.wait_for_text("#state", "ready")

    def reading(time, tokens, counts):
        status = {"generated_tokens": tokens, "prompt_tokens": 0, "groups": [], "unplaced": 0}
        name = 'vllm:request_queue_time_seconds_bucket{model_name="le=\\"9\\"}",le='
        buckets = zip(["1", "3", "+Inf"], counts, strict=True)
        return [time, status, "".join(f'{name}"{le}"}} {count}\n' for le, count in buckets)]

    readings = [
        reading(0, 100, [50, 50, 50]),
        reading(2, 160, [52, 60, 60]),
        reading(10, 160, [52, 60, 60]),
        # The server has been restarted.
        reading(11, 5, [0, 0, 0]),
        reading(12, 12, [0, 0, 1]),
    ]
    points = page.evaluate(
        "import('./page/history.js').then(({History}) => { const history = new History();"
        f"for (const reading of {json.dumps(readings)}) history.add(...reading);"
        "return history.points; })"
    )
    known = [point for point in points if "outputRate" in point]
    assert [(p["time"], p["outputRate"], p["queueMedian"], p["queueP95"]) for p in known] == [
        # Of ten waits, two took up to 1 s, and eight 1 to 3 s.
        (2, 30, 1 + 2 * 3 / 8, 1 + 2 * 7.5 / 8),
        (10, 0, None, None),
        (12, 7, 3, 3),
    ]


def test_the_routes(launch, llama):
    """It needs no browser."""
    server = launch.coordinator(llama, api_key=KEY)
    folder = ROOT / "coordinator/api/http/page"
    files = [f for f in folder.iterdir() if f.suffix in (".css", ".html", ".js", ".svg")]
    assert len(files) > 5
    for file in files:
        path = "/" if file.name == "index.html" else f"/page/{file.name}"
        with DIRECT.open(server.url + path, timeout=PATIENCE) as answer:
            assert answer.read() == file.read_bytes()
            policy = answer.headers["Content-Security-Policy"]
            assert "default-src 'none'" in policy and "unsafe" not in policy
    with DIRECT.open(urllib.request.Request(server.url + "/", method="HEAD")) as answer:
        assert answer.headers.get_content_type() == "text/html"
    for path in ("/page/", "/page/BUILD", "/page/index.html", "/page/../page/main.js"):
        assert server.http(path)[0] == 404
    assert server.http("/", {})[0] == 404

    assert server.http("/status")[0] == 401
    code, status = server.http("/status", None, {"Authorization": f"Bearer {KEY}"})
    assert code == 200 and status.pop("model_info")["vocab_size"] == tiny.VOCAB
    assert list(status) == sorted(field.name for field in pb.ServerStatus.DESCRIPTOR.fields)
