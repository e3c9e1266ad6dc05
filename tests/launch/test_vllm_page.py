"""docs/vllm.md, and the examples of launch lines in docs/flags.md, are true of the program."""

import re
import shlex
import urllib.error

import pytest
import shardwell_pb2 as pb

from lib.client import DIRECT
from support import manual
from support.harness import PATIENCE, ROOT, run

PAGE = (ROOT / "docs/vllm.md").read_text()


def section(title):
    return re.split(r"^#+ ", PAGE.split(f"# {title}\n")[1], flags=re.M)[0]


def rows(title):
    """Returns the two cells of each row of the first table in a section."""
    table = re.search(r"^\|---\|---\|\n((?:\|.*\n)+)", section(title), re.M)[1]
    return [line[2:-2].split(" | ") for line in table.splitlines()]


def flags_in(text):
    return re.findall(r"`(--[a-z0-9-]+)`", text)


def reasons(title):
    """Returns each flag of a section's table, with its reason as the program words it."""
    return {flag: plain(why) for why, flags in rows(title) for flag in flags_in(flags)}


def plain(sentence):
    return sentence.replace("`", "").lower().removesuffix(".")


def test_the_page_has_every_flag_of_the_table():
    source = (ROOT / "cli/launch/vllm_flags.cc").read_text()
    tables = source[source.index("kIgnored[]") : source.index("kAliases[]")]
    own = set(re.findall(r"^ +(--[a-z-]+)", run("serve", "--help").stdout, re.M))
    listed = reasons("Accepted without effect") | reasons("Refused")
    assert set(re.findall(r"--[a-z0-9-]+", tables)) - own == set(listed)


def test_each_flag_without_effect_is_logged_with_its_reason(launch, llama):
    listed = reasons("Accepted without effect")
    server = launch.coordinator(llama, words=[f"{flag}=1" for flag in listed])
    said = re.findall(r"(--\S+) has no effect: (.*)", server.log)
    assert {flag: plain(why) for flag, why in said} == listed


def test_each_refused_flag_is_refused_with_its_reason_and_alternative():
    listed = reasons("Refused")
    result = run("serve", "model", *(f"{flag}=true" for flag in listed))
    said = re.findall(r"(--\S+) is not supported[^:]*: (.*)", result.stderr)
    assert {flag: plain(why) for flag, why in said} == listed and result.returncode == 2


def test_the_values_in_brackets_are_accepted(launch, llama):
    found = re.findall(r"`(--[a-z-]+)` \(but ([^)]*)\)", section("Refused"))
    values = {flag: re.findall(r"`([^`]+)`", listed) for flag, listed in found}
    for i in range(max(map(len, values.values()))):
        given = {flag: each[i] for flag, each in values.items() if i < len(each)}
        server = launch.coordinator(llama, words=[f"{flag}={v}" for flag, v in given.items()])
        assert re.findall(r"(--\S+) has no effect", server.log) == list(given)


def test_the_other_names_are_known():
    names = [flag for names, _ in rows("Supported") for flag in flags_in(names)]
    said = run("serve", "model", *(f"{flag}=1" for flag in names), "--zzz").stderr
    assert len(names) > 5 and re.findall(r"(--\S+) is not a known flag", said) == ["--zzz"]


def status_of(server, route):
    method, path = route.split()
    try:
        with DIRECT.open(
            server.url + path, b"{}" if method == "POST" else None, PATIENCE
        ) as answer:
            return answer.status
    except urllib.error.HTTPError as error:
        with error:
            return error.code


def test_the_routes(tiny_server):
    parts = section("Routes").split("refused with 404")
    supported, refused = (re.findall(r"`((?:GET|POST) /\S+)`", part) for part in parts)
    missing = [route for route in supported + refused if status_of(tiny_server, route) == 404]
    assert supported and refused and missing == refused


def test_health_answers_before_ready_does(launch, llama):
    server = launch.coordinator(llama)
    assert [status_of(server, f"GET /{probe}") for probe in ("health", "ready")] == [200, 503]


def fields_in_row(title):
    """Returns the fields of a request's body in one row of the table that the page links to."""
    (row,) = re.findall(rf"^\| {title} \|(.*)", (ROOT / "docs/api.md").read_text(), re.M)
    return re.findall(r"`(\w+)`", row.split("and in `structured_outputs`")[0])


def test_the_request_fields(launch, llama):
    server = launch.serve(llama, chat_template="{{ messages[0].content }}")
    body = {"messages": [{"role": "user", "content": "abc"}], "max_tokens": 4, "temperature": 0}
    for field in fields_in_row("Rejected"):
        status, answer = server.http("/v1/chat/completions", body | {field: True})
        assert (status, answer["error"]["param"]) == (400, field)
    inert = dict.fromkeys(fields_in_row("Accepted without effect"), True)
    plain_answer, answer = (
        server.http("/v1/chat/completions", body | more)[1] for more in ({}, inert)
    )
    assert inert and answer["choices"] == plain_answer["choices"]


def test_the_metrics(tiny_server):
    tiny_server.generate([1, 2], max_tokens=2)
    with DIRECT.open(tiny_server.url + "/metrics", timeout=PATIENCE) as answer:
        exported = set(re.findall(r"^# TYPE (\S+)", answer.read().decode(), re.M))
    theirs, ours = (
        set(re.findall(r"`((?:vllm:|shardwell_|http_|process_)\w+)`", " ".join(column)))
        for column in zip(*rows("Metrics"), strict=True)
    )
    assert ours and ours <= exported
    assert theirs and not exported & {name + end for name in theirs for end in ("", "_total")}


@pytest.mark.parametrize(
    ("page", "containing", "length"),
    [
        ("docs/vllm.md", "-O3", 2048),
        ("docs/flags.md", "--config serve.yaml", 1024),
        ("docs/flags.md", "--speculative-config.method", 10**5),
    ],
)
def test_the_examples_start(launch, any_hub, tmp_path, monkeypatch, page, containing, length):
    (tmp_path / "serve.yaml").write_text(manual.block("docs/flags.md", "model:", "yaml"))
    monkeypatch.chdir(tmp_path)
    words = shlex.split(manual.block(page, containing).replace(" MODEL ", " owner/model "))[2:]
    # The harness puts its own flags after the first word.
    server = launch.serve("--threads=1", words=words, env=any_hub.env)
    model = server.stub.GetModelInfo(pb.GetModelInfoRequest())
    assert model.max_model_len == length
