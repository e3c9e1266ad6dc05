"""The gate of the administrative calls, and what they accept, on both front ends.

Each server here has one worker, so a resize to two groups that passes the gate is refused for that
reason, and changes nothing.
"""

import json
from pathlib import Path

import grpc
import pytest
import shardwell_pb2 as pb
from google.protobuf.json_format import ParseDict

from support.harness import PATIENCE, Launcher, grpcurl, refusal, run

CODES = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED"}
CODES |= {409: "FAILED_PRECONDITION"}
# The status of a call that has passed the gate, and found too few workers.
PASSED = 409


def bearer(key):
    return {"authorization": f"Bearer {key}"}


def over_grpc(server, request, headers=None):
    """Calls Resize, which must fail. Returns the name of its code, and its message."""
    with pytest.raises(grpc.RpcError) as raised:
        server.admin.Resize(request, metadata=list((headers or {}).items()), timeout=PATIENCE)
    return raised.value.code().name, raised.value.details()


def resize(server, headers=None, sizes=None):
    """Returns the status and the message of a failing resize, on which the front ends agree."""
    sizes = {"data_parallel_size": 2} if sizes is None else sizes
    status, answer = server.http("/admin/resize", sizes, headers)
    message = answer["error"]["message"]
    assert over_grpc(server, pb.ResizeRequest(**sizes), headers) == (CODES[status], message)
    return status, message


def gate(server, headers=None):
    """Returns the status of a resize, after checking that GET /admin/status has the same gate."""
    status, _ = resize(server, headers)
    assert server.http("/admin/status", None, headers)[0] == (200 if status == PASSED else status)
    return status


def command(server, *words, env=None):
    """Returns what a failing `shardwell resize` says."""
    result = run("resize", "-dp", 2, "--server", server.address, *words, env=env)
    assert result.returncode == 1
    return result.stderr


@pytest.fixture(scope="module")
def keyless(llama):
    options = {"allowed_origins": '["*"]', "log_format": "json", "disable_log_requests": True}
    with Launcher() as launcher:
        yield launcher.serve(llama, enable_admin_api=True, **options)


def test_the_calls_are_off_without_their_flag_even_with_a_key(launch, llama):
    server = launch.serve(llama, admin_api_key="admin", api_key="client", disable_log_requests=True)
    for headers in (None, bearer("client"), bearer("admin")):
        assert gate(server, headers) == 403
    assert "--enable-admin-api" in resize(server)[1]
    assert "--enable-admin-api" in command(server, "--admin-api-key", "admin")
    assert run("status", "--server", server.address, "--api-key", "admin").returncode == 1
    assert server.stop() == 0 and "request_id" not in server.log


def test_without_keys_a_local_program_may_call(keyless):
    assert gate(keyless) == PASSED
    assert resize(keyless)[1] in command(keyless)
    for host in ("localhost:8000", "LOCALHOST", "[::1]:8000", "[::1]", "127.0.0.2:1"):
        assert keyless.http("/admin/status", None, {"Host": host})[0] == 200
    status = keyless.http("/admin/status")[1]
    assert ParseDict(status, pb.ServerStatus()) == keyless.status()
    assert "shardwell.v1.Admin.Resize" in grpcurl(keyless, "list", "shardwell.v1.Admin")


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://a.example"},
        {"origin": "null"},
        {"origin": "http://localhost:3000"},
        {"x-forwarded-for": "192.0.2.1"},
        {"forwarded": "for=192.0.2.1"},
    ],
)
def test_without_an_admin_key_no_web_page_or_proxy_may_call(keyless, headers):
    assert gate(keyless, headers) == 403


@pytest.mark.parametrize("host", ["a.example:8000", "localhost.a.example", "127.0.0.1.a.example"])
def test_without_an_admin_key_no_other_name_of_loopback_may_be_called(keyless, host):
    assert keyless.http("/admin/status", None, {"Host": host})[0] == 403
    assert keyless.http("/admin/resize", {"data_parallel_size": 2}, {"Host": host})[0] == 403


def test_without_an_admin_key_the_api_key_is_needed(launch, llama):
    server = launch.serve(llama, enable_admin_api=True, api_key="client")
    assert [gate(server, h) for h in (None, bearer("x"), bearer("client"))] == [401, 401, PASSED]
    assert gate(server, bearer("client") | {"origin": "https://a.example"}) == 403
    assert resize(server, bearer("client"))[1] in command(server, "--api-key", "client")


@pytest.mark.parametrize("api_key", [None, "client"])
def test_an_admin_key_is_needed_on_loopback_too(launch, llama, api_key):
    words = ["--admin-api-key", "hunter2", "hunter3"]
    server = launch.serve(llama, words=words, enable_admin_api=True, api_key=api_key)
    for headers in (None, bearer(""), bearer("hunter"), bearer("client"), {"x-api-key": "client"}):
        assert gate(server, headers) == 401
    for key in ("hunter2", "hunter3"):
        assert gate(server, bearer(key)) == PASSED
    assert gate(server, bearer("hunter2") | {"x-forwarded-for": "192.0.2.1"}) == PASSED
    assert server.http("/v1/models", None, bearer("hunter2"))[0] == (401 if api_key else 200)
    passed = resize(server, bearer("hunter2"))[1]
    assert passed in command(server, env={"SHARDWELL_ADMIN_API_KEY": "hunter2\n"})
    assert "--admin-api-key" in command(server, "--api-key", "client")
    assert "hunter" not in server.log


@pytest.mark.parametrize(
    ("options", "env", "says"),
    [
        ({"host": "0.0.0.0"}, {}, "--enable-admin-api needs a key of its own"),
        ({"host": "::", "api_key": "hunter2"}, {}, "--enable-admin-api needs a key of its own"),
        ({"api_key": "hunter2", "admin_api_key": "hunter2"}, {}, "also an API key"),
        ({"admin_api_key": "hunter2"}, {"VLLM_API_KEY": "hunter2\n"}, "also an API key"),
        ({"api_key": "hunter2"}, {"SHARDWELL_ADMIN_API_KEY": "hunter2"}, "also an API key"),
        ({}, {"SHARDWELL_ADMIN_API_KEY": ""}, "SHARDWELL_ADMIN_API_KEY: a key must be"),
        ({"admin_api_key": " "}, {}, "--admin-api-key: a key must be"),
    ],
)
def test_a_server_whose_calls_would_be_unguarded_does_not_start(llama, options, env, says):
    said = refusal(llama, env, enable_admin_api=True, **options)
    assert says in said and "hunter2" not in said


def test_a_server_with_an_admin_key_may_listen_beyond_loopback(launch, llama):
    keys = {"api_key": "client", "admin_api_key": "admin"}
    server = launch.serve(llama, host="0.0.0.0", enable_admin_api=True, **keys)
    server.url = server.url.replace("0.0.0.0", "127.0.0.1")
    for key, status in (("client", 401), ("admin", PASSED)):
        headers = bearer(key) | {"Host": "a.example"}
        assert server.http("/admin/resize", {"data_parallel_size": 2}, headers)[0] == status


def test_a_worker_of_serve_is_given_no_key(launch, llama):
    env = {"SHARDWELL_ADMIN_API_KEY": "hunter2", "SHARDWELL_API_KEY": "hunter3", "KEPT": "yes"}
    server = launch.serve(llama, env=env, enable_admin_api=True)
    status = server.http("/admin/status", None, bearer("hunter2"))[1]
    worker = Path(f"/proc/{status['groups'][0]['ranks'][0]['pid']}")
    seen = (worker / "cmdline").read_bytes() + (worker / "environ").read_bytes()
    assert b"KEPT=yes" in seen and b"hunter" not in seen


@pytest.mark.parametrize(
    ("sizes", "says"),
    [
        ({}, "needs `tensor_parallel_size`, `data_parallel_size` or both"),
        ({"tensor_parallel_size": 0}, "`tensor_parallel_size` must be 1 to 1024, not 0"),
        ({"data_parallel_size": -1}, "`data_parallel_size` must be 1 to 1024, not -1"),
        ({"tensor_parallel_size": 1, "data_parallel_size": 2**31 - 1}, "`data_parallel_size`"),
    ],
)
def test_a_size_out_of_range_is_named(keyless, sizes, says):
    status, message = resize(keyless, sizes=sizes)
    assert status == 400 and says in message


@pytest.mark.parametrize(
    ("body", "status", "field"),
    [
        ({"tensor_parallel_size": 1, "data_paralel_size": 2}, 400, "data_paralel_size"),
        ({"tensor_parallel_size": "2"}, 400, "tensor_parallel_size"),
        ({"tensor_parallel_size": 1.5}, 400, "tensor_parallel_size"),
        ({"data_parallel_size": True}, 400, "data_parallel_size"),
        ({"data_parallel_size": 2**32 + 1}, 400, "data_parallel_size"),
        ({"data_parallel_size": None}, 400, None),
        ([2], 400, None),
        (b"", 400, None),
        (b"data_parallel_size=2", 400, None),
        (b'{"data_parallel_size": 2}' + b" " * 4096, 413, None),
        (b'\xef\xbb\xbf{"data_parallel_size": 2,\r\n"tensor_parallel_size": null}', PASSED, None),
    ],
    ids=lambda value: str(value)[:40],
)
def test_the_body_is_read_strictly(keyless, body, status, field):
    found, answer = keyless.http("/admin/resize", body)
    assert (found, answer["error"]["param"]) == (status, field)


def test_a_newer_clients_field_is_not_skipped(keyless):
    # Field 15 has the value 2.
    request = pb.ResizeRequest.FromString(b"\x10\x02\x78\x02")
    assert over_grpc(keyless, request)[0] == "INVALID_ARGUMENT"
    assert keyless.http("/admin/resize")[0] == 405


def test_each_call_is_logged_even_if_requests_are_not(keyless):
    start, before = len(keyless.log), keyless.metrics()
    resize(keyless, sizes={"data_parallel_size": 7})
    resize(keyless, {"origin": "null"})
    keyless.http("/admin/status", None, {"X-Request-Id": "the-last"})
    keyless.wait_for_log("the-last.*\n", start)
    lines = [json.loads(line) for line in keyless.log[start:].splitlines()]
    routes = ("/admin/resize", "/shardwell.v1.Admin/Resize")
    assert [
        (e["message"], e["route"], e["status"], e.get("data_parallel_size")) for e in lines
    ] == [
        *(("admin", route, "FAILED_PRECONDITION", 7) for route in routes),
        *(("admin", route, "PERMISSION_DENIED", None) for route in routes),
        ("admin", "/admin/status", "OK", None),
    ]
    refused = ("shardwell_requests_refused_total", "unauthenticated")
    assert keyless.metrics()[refused] == before[refused] + 2


@pytest.mark.parametrize(
    ("words", "code", "says"),
    [
        ([], 1, "give --tensor-parallel-size, --data-parallel-size or both"),
        (["-tp", 0], 2, "--tensor-parallel-size"),
        (["--data-parallel-size", "two"], 2, "--data-parallel-size"),
        (["-dp", 2, "--admin-key", "hunter2"], 2, "not expected: --admin-key"),
    ],
)
def test_the_command_names_a_wrong_flag(keyless, words, code, says):
    result = run("resize", "--server", keyless.address, *words)
    assert result.returncode == code and says in result.stderr and "hunter2" not in result.stderr
