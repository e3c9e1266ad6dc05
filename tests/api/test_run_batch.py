"""`shardwell run-batch`: its results, its bad lines, and runs that are interrupted."""

import json
import signal
import threading

import pytest

from lib.server import free_port
from support import adapters, pooling, tiny
from support.harness import PATIENCE, ROOT, Process, run, wait_for
from support.scripted_http import serving

INTERRUPTED = 3


def request(name, url="/v1/completions", **body):
    body = {"prompt": f"Line{name}", "max_tokens": 5, "temperature": 0} | body
    return {"custom_id": str(name), "method": "POST", "url": url, "body": body}


class Batch:
    """An input file and the path of its output."""

    def __init__(self, folder):
        self.input, self.output = folder / "in.jsonl", folder / "out.jsonl"
        self.words = ["run-batch", "-i", self.input, "-o", self.output]

    def write(self, lines):
        texts = (line if isinstance(line, str) else json.dumps(line) for line in lines)
        self.input.write_text("".join(text + "\n" for text in texts))

    def run(self, *words, code=0):
        """Runs the command, which must exit with `code`, and returns what it logged."""
        result = run(*self.words, *words)
        assert result.returncode == code, result.stderr
        return result.stderr

    def results(self):
        return [json.loads(line) for line in self.output.read_text().splitlines()]

    def choices(self):
        return [(r["custom_id"], r["response"]["body"]["choices"]) for r in self.results()]


@pytest.fixture
def batch(tmp_path):
    return Batch(tmp_path)


class Mock:
    """A server that echoes each prompt, unless `script` of the prompt returns another answer."""

    def __init__(self, launch, script=lambda prompt: False):
        self.prompts, self.ready, self._script = [], True, script
        self.url = launch.enter_context(serving(self._answer))

    def _answer(self, call, body):
        if call.command == "GET":
            return 200 if self.ready else 503, [], b"{}"
        prompt = json.loads(body)["prompt"]
        self.prompts.append(prompt)
        scripted = self._script(prompt)
        echo = 200, [], json.dumps({"choices": prompt}, indent=1).encode()
        return echo if scripted is False else scripted


def echoes(count):
    return [(str(n), f"Line{n}") for n in range(count)]


def test_its_own_server_gives_a_running_servers_answers_in_order(launch, llama, batch, tmp_path):
    template = tmp_path / "chat.jinja"
    template.write_text("{% for m in messages %}{{ m.content }}{% endfor %}")
    words = ["--chat-template", template, "--max-num-seqs", "4", "--cache-store", "none"]
    words += adapters.serving({"mine": adapters.build("llama", tmp_path / "mine")})
    # The first requests take longest, so they end out of order.
    lines = [request(n, max_tokens=60 - 2 * n, ignore_eos=True, logprobs=1) for n in range(25)]
    lines.append(request("adapted", model="mine"))
    chat = {"messages": [{"role": "user", "content": "¡Hola!"}], "max_tokens": 9, "seed": 2**63 - 1}
    lines.append({"custom_id": 'a "chat"\n', "url": "/v1/chat/completions", "body": chat})
    batch.write(lines)
    log = batch.run("--model", llama, "-tp", "2", *words)
    assert "batch: 27 of 27 requests, 0 failed" in log

    server = launch.serve(llama, words=words)
    answers = [server.http(line["url"], line["body"])[1]["choices"] for line in lines]
    assert batch.choices() == [(n["custom_id"], a) for n, a in zip(lines, answers, strict=True)]
    for result in batch.results():
        assert result["error"] is None and result["response"]["status_code"] == 200
    assert sorted(path.name for path in tmp_path.glob("*.jsonl*")) == ["in.jsonl", "out.jsonl"]


def test_embeddings_and_scores(batch, tmp_path):
    texts, bodies = pooling.TEXTS, {}
    bodies["/v1/embeddings"] = {"input": texts}
    bodies["/score"] = {"text_1": texts[1], "text_2": texts[1]}
    bodies["/v1/rerank"] = {"query": texts[2], "documents": texts}
    batch.write({"custom_id": url, "url": url, "body": body} for url, body in bodies.items())
    model = pooling.build("last_token", tmp_path / "model")
    batch.run(model, "--runner", "pooling", "--kv-cache-dtype", "float32")
    embedded, scored, ranked = (result["response"]["body"] for result in batch.results())
    expected = pooling.record("last_token")["embeddings"][3]
    assert embedded["data"][3]["embedding"] == pytest.approx(expected, abs=1e-4)
    assert scored["data"][0]["score"] == pytest.approx(1) and ranked["results"][0]["index"] == 2


def test_a_bad_line_fails_alone_with_its_number(tiny_server, batch):
    causes = [
        (request(0), None),
        ('{"custom_id": "1", "body": ', "JSON"),
        ("[]", "object"),
        ({"url": "/v1/completions", "body": {}}, "`custom_id`"),
        (request(0), "the same as on line 2"),
        (request(5, "/sleep"), "`url`"),
        (request(6) | {"method": "GET"}, "`method`"),
        (request(7) | {"body": "text"}, "`body`"),
        (request(8, stream=True), "`stream`"),
        (request(9, top_p=3), "`top_p`"),
        (request(10, model="other"), "other"),
        (request(11, prompt="a" * 2**24), "at most 16"),
        ("[" * 100000, "JSON"),
        (request(13), None),
    ]
    batch.write(["", *(line for line, _ in causes)])
    log = batch.run("--url", tiny_server.url + "/v1/", code=1)
    assert "12 of 14 requests failed" in log
    results = batch.results()
    assert len({result["id"] for result in results}) == len(results)
    for number, (result, (_, cause)) in enumerate(zip(results, causes, strict=True), start=2):
        if cause is None:
            assert result["error"] is None and result["response"]["body"]["choices"]
        else:
            message = result["error"]["message"]
            assert result["error"]["line"] == number and message.startswith(f"line {number}: ")
            assert cause in message and message in log
    assert [r["response"] and r["response"]["status_code"] for r in results[8:11]] == [
        None,
        400,
        404,
    ]


def test_a_file_as_people_save_it_gives_the_same_bytes(launch, batch):
    mock, lines = Mock(launch), [json.dumps(request(n)) for n in range(4)]
    batch.write(lines)
    batch.run("--url", mock.url)
    clean = batch.output.read_bytes()
    for text in [
        "\ufeff" + "\r\n".join(lines) + "\r\n",
        "\ufeff\r\n\n" + "\n \t\r\n".join(lines) + "\n\n",
        "\n\ufeff".join(lines),
    ]:
        batch.output.unlink()
        batch.input.write_bytes(text.encode())
        batch.run("--url", mock.url)
        assert batch.output.read_bytes() == clean
    batch.input.write_text("\n".join(lines), encoding="utf-16")
    assert "UTF-16" in batch.run("--url", mock.url, code=1)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=lambda how: how.name)
def test_an_interrupted_run_goes_on_where_it_stopped(launch, batch, how):
    released = threading.Event()
    mock = Mock(launch, lambda prompt: prompt in ("Line1", "Line7") and not released.wait(PATIENCE))
    launch.callback(released.set)
    batch.write(request(n) for n in range(20))
    process = launch.enter_context(Process(*batch.words, "--url", mock.url, "--max-concurrency", 2))
    wait_for(lambda: "Line7" in mock.prompts)
    assert "another run" in batch.run("--url", mock.url, code=1)
    assert process.stop(how) == (INTERRUPTED if how == signal.SIGINT else -how)
    assert len(batch.results()) == 6
    # It is as if the run had died while it wrote line 6's result.
    batch.output.write_bytes(batch.output.read_bytes()[:-20])
    released.set()
    mock.prompts.clear()
    assert "keeping 5 results" in batch.run("--url", mock.url)
    assert sorted(mock.prompts) == sorted(f"Line{n}" for n in (1, *range(6, 20)))
    assert batch.choices() == echoes(20)


def test_an_interrupt_stops_its_own_server_at_once(launch, long_llama, batch):
    batch.write([request(0), request(1, max_tokens=400_000, ignore_eos=True)])
    words = [long_llama, "--cache-store", "none", "--kv-cache-memory-bytes", "200MB"]
    process = launch.enter_context(Process(*batch.words, *words))
    process.wait_until(lambda: batch.output.exists() and batch.output.read_text())
    assert process.stop(signal.SIGTERM) == INTERRUPTED
    assert "1 of 2 requests" in process.log
    assert [result["custom_id"] for result in batch.results()] == ["0"]


def test_a_second_run_sends_only_what_failed_or_has_changed(launch, batch):
    mock = Mock(launch, lambda prompt: prompt == "bad" and (400, [], b"{}"))
    batch.write([request(0), request(1, prompt="bad"), "{", request(3, prompt="old")])
    batch.run("--url", mock.url, code=1)
    mock.prompts.clear()
    batch.write(request(n) for n in range(5))
    batch.run("--url", mock.url)
    assert sorted(mock.prompts) == ["Line1", "Line2", "Line3", "Line4"]
    assert batch.choices() == echoes(5)
    # With nothing left to do, it needs no server.
    batch.run("--model", "/no/such/model")
    assert batch.choices() == echoes(5)


def test_an_output_that_holds_anything_else_is_left_alone(launch, batch):
    mock = Mock(launch)
    batch.write([request("earlier")])
    batch.run("--url", mock.url)
    batch.write([request(0)])
    for content in batch.output.read_bytes(), b"my notes", batch.input.read_bytes().strip():
        batch.output.write_bytes(content)
        assert "line 1 is" in batch.run("--url", mock.url, code=1)
        assert batch.output.read_bytes() == content


def test_the_output_may_be_a_pipe(launch, batch):
    batch.write([request(0)])
    result = run("run-batch", "-i", batch.input, "-o", "/dev/stdout", "--url", Mock(launch).url)
    assert (result.returncode, json.loads(result.stdout)["custom_id"]) == (0, "0")


def test_a_full_or_briefly_absent_server_fails_no_request(launch, batch):
    troubles = {"Line0": [(429, [], b"{}")] * 2, "Line1": [None], "Line2": [(503, [], b"{}")]}
    mock = Mock(launch, lambda prompt: troubles[prompt].pop() if troubles.get(prompt) else False)
    batch.write(request(n) for n in range(6))
    batch.run("--url", mock.url)
    assert batch.choices() == echoes(6) and len(mock.prompts) == 10


def test_an_answer_that_can_never_fit_the_servers_memory_fails_alone(launch, batch):
    message = "the answer has outgrown the server's "
    assert message in (ROOT / "base/memory_budget.cc").read_text()
    outgrown = 429, [], json.dumps({"error": {"message": message}}).encode()
    mock = Mock(launch, lambda prompt: prompt == "Line1" and outgrown)
    batch.write(request(n) for n in range(3))
    assert "1 of 3 requests failed" in batch.run("--url", mock.url, code=1)
    assert message in batch.results()[1]["error"]["message"] and mock.prompts.count("Line1") == 5


def test_a_server_that_stays_away_ends_the_run_and_fails_no_request(launch, batch):
    def go_away(prompt):
        mock.ready = prompt == "Line0"
        return not mock.ready and (503, [], b"{}")

    mock = Mock(launch, go_away)
    batch.write(request(n) for n in range(3))
    words = ["--url", mock.url, "--max-concurrency", 1, "--recovery-timeout", 0]
    assert "2 of 3 requests are left" in batch.run(*words, code=INTERRUPTED)
    assert batch.choices() == echoes(1)


def test_a_mistake_is_named_before_any_work(launch, llama, batch):
    server = launch.serve(llama, api_key="right")
    assert "in.jsonl" in batch.run("--model", llama, code=1)
    batch.write([""])
    assert "no requests" in batch.run("--model", llama, code=1)
    batch.write([request(0, prompt=tiny.prompt(3))])
    assert "MODEL is required" in batch.run(code=2)
    assert "only one of the two" in batch.run("--url", server.url, "-tp", "2", code=2)
    assert "http://" in batch.run("--url", "127.0.0.1", code=1)
    assert "connect" in batch.run("--url", f"http://127.0.0.1:{free_port()}", code=1)
    assert "key" in batch.run("--url", server.url, "--api-key", "wrong", code=1)
    assert batch.results() == []
    batch.run("--url", server.url, "--api-key", "right")
