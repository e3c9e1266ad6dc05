"""The gate, the shapes and the refusals of the calls for adapters, weights, the cache and sleep.

tests/cluster/ checks what those calls do to the answers.
"""

import contextlib
import json
import shutil
import signal
import threading

import grpc
import pytest
import shardwell_pb2 as pb

from support import adapters, tiny
from support.harness import PATIENCE, Launcher, PartlyReadStream, Process, run, wait_for
from support.hub import Hub

ADMIN, CLIENT = ({"authorization": f"Bearer {key}"} for key in ("admin", "client"))
LOAD, UNLOAD = "/v1/load_lora_adapter", "/v1/unload_lora_adapter"
UPDATE = "/update_weights_from_disk"
CHAT = {"messages": [{"role": "user", "content": "abc"}], "max_tokens": 2}
# Each call's route, and its method in gRPC.
CALLS = {LOAD: "LoadLoraAdapter", UNLOAD: "UnloadLoraAdapter", UPDATE: "UpdateWeights"}
CALLS |= {"/reset_prefix_cache": "ResetPrefixCache", "/sleep": "Sleep", "/wake_up": "WakeUp"}


@pytest.fixture(scope="module")
def adapter(tmp_path_factory):
    return adapters.build("llama", tmp_path_factory.mktemp("adapter"))


@pytest.fixture(scope="module")
def server(llama, adapter):
    """A server with the adapter "mine". Each test leaves it awake, and with only that adapter."""
    options = {"api_key": "client", "admin_api_key": "admin", "enable_admin_api": True}
    options |= {"served_model_name": "base", "chat_template": "{{ messages[0].content }}"}
    words = adapters.serving({"mine": adapter})
    with Launcher() as launcher:
        yield launcher.serve(llama, words=words, log_format="json", **options)


def admin(server, path, body=b""):
    return server.http(path, body, ADMIN)


def names(server):
    return [card["id"] for card in server.http("/v1/models", None, CLIENT)[1]["data"]]


def grpc_code(method, request, headers):
    with pytest.raises(grpc.RpcError) as raised:
        method(request, metadata=list(headers.items()), timeout=PATIENCE)
    return raised.value.code().name


@pytest.mark.parametrize(("path", "name"), CALLS.items())
def test_each_call_needs_the_flag_and_the_admin_key(server, tiny_server, path, name):
    request = getattr(pb, name + "Request")()
    assert tiny_server.http(path, {}, ADMIN)[0] == 403
    assert grpc_code(getattr(tiny_server.admin, name), request, ADMIN) == "PERMISSION_DENIED"
    for headers in {}, CLIENT:
        assert server.http(path, {}, headers)[0] == 401
        assert grpc_code(getattr(server.admin, name), request, headers) == "UNAUTHENTICATED"
    assert server.http(path, None, ADMIN)[0] == 405
    assert server.http("/is_sleeping", None, CLIENT)[0] == 401
    assert admin(server, "/is_sleeping", None) == (200, {"is_sleeping": False})


def test_no_web_page_can_put_a_server_without_keys_to_sleep(launch, llama):
    server = launch.serve(llama, enable_admin_api=True, allowed_origins='["*"]')
    assert server.http("/sleep", b"", {"origin": "https://a.example"})[0] == 403
    assert server.status().ready


@pytest.mark.parametrize(
    ("path", "body", "status", "says"),
    [
        (LOAD, {"lora_path": "x"}, 400, "`lora_name`"),
        (LOAD, {"lora_name": "x", "lora_path": ""}, 400, "`lora_path`"),
        (LOAD, {"lora_name": "x", "lora_path": "/a\0b"}, 400, "`lora_path`"),
        (LOAD, {"lora_name": "x", "lora_path": "/" * 2049}, 400, "2048 bytes"),
        (LOAD, {"lora_name": "x", "lora_path": "/no/such/folder"}, 404, "/no/such/folder"),
        (LOAD, {"lora_name": "x", "lora_path": "/", "inplace": True}, 400, "`inplace`"),
        (LOAD, {"lora_name": "", "lora_path": "/"}, 400, "1 to 256 bytes"),
        (LOAD, {"lora_name": "x" * 257, "lora_path": "/"}, 400, "1 to 256 bytes"),
        (LOAD, {"lora_name": "a\nb", "lora_path": "/"}, 400, "control character"),
        (LOAD, {"lora_name": "base", "lora_path": "/"}, 400, "a name of the model"),
        (LOAD, {"lora_name": "mine", "lora_path": "/"}, 400, "`load_inplace`"),
        (UNLOAD, {"lora_name": "base"}, 404, "no adapter"),
        (UPDATE, {}, 400, "`model_path`"),
        (UPDATE, {"model_path": "/no/such/folder"}, 400, "/no/such/folder"),
        (UPDATE, {"model_path": "/", "weight_version": "a\n"}, 400, "`weight_version`"),
        (UPDATE, {"model_path": "/", "abort_all_requests": True}, 400, "`abort_all_requests`"),
        (UPDATE, {"model_path": "/", "load_format": "pt"}, 400, "`load_format`"),
        ("/reset_prefix_cache", {"tier": "pool"}, 400, "`tier`"),
        ("/sleep", {"seconds": 1}, 400, "`seconds`"),
    ],
)
def test_a_bad_call_says_why_and_changes_nothing(server, path, body, status, says):
    found, answer = admin(server, path, body)
    assert found == status and says in answer["error"]["message"], answer
    if path == UPDATE:
        assert (answer["success"], answer["message"]) == (False, answer["error"]["message"])
    assert names(server) == ["base", "mine"] and server.http("/ready")[0] == 200


def test_a_failed_replacement_keeps_the_adapter(server, llama):
    body = {"lora_name": "mine", "lora_path": str(llama), "load_inplace": True}
    status, answer = admin(server, LOAD, body)
    assert status in (400, 404) and "adapter_config.json" in answer["error"]["message"]
    assert server.http("/v1/chat/completions", CHAT | {"model": "mine"}, CLIENT)[0] == 200


def test_a_name_stays_text_wherever_it_is_written(server, adapter):
    name, start = 'team/é "x" <b>\\', len(server.log)
    status, said = admin(server, LOAD, {"lora_name": name, "lora_path": str(adapter)})
    assert status == 200 and said.startswith("Success")
    with server.openai("client") as client:
        card = client.models.retrieve(name)
    assert (card.id, card.parent, card.root) == (name, "base", str(adapter))
    assert server.metrics()["shardwell_lora_adapters",] == 2
    assert name in run("status", "--server", server.address, "--api-key", "client").stdout
    assert admin(server, UNLOAD, {"lora_name": name, "lora_int_id": None})[0] == 200
    server.wait_for_log("unload_lora_adapter.*\n", start)
    logged = [json.loads(line) for line in server.log[start:].splitlines()]
    assert [e["lora_name"] for e in logged if e["message"] == "admin"] == [name, name]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/completions", {"prompt": "abc", "max_tokens": 2}),
        ("/v1/chat/completions", CHAT),
        ("/v1/responses", {"input": "abc", "max_output_tokens": 2}),
        ("/v1/messages", CHAT),
    ],
)
def test_each_api_answers_under_the_adapters_name(server, path, body):
    for model in "mine", "base":
        assert server.http(path, body | {"model": model}, CLIENT)[1]["model"] == model
    assert server.http(path, body | {"model": "other"}, CLIENT)[0] == 404


def test_the_commands_choose_an_adapter(server):
    words = ["--server", server.address, "--api-key", "client", "--max-tokens", 8]
    body = {"prompt": "abc", "max_tokens": 8, "temperature": 0}
    base, mine = (
        server.http("/v1/completions", body | {"model": model}, CLIENT)[1]["choices"][0]["text"]
        for model in ("base", "mine")
    )
    assert run("generate", "abc", "--model", "mine", *words).stdout.strip() == mine != base
    chat = run("chat", "-q", "abc", "--temperature", 0, "--model", "mine", *words)
    assert chat.stdout.strip() == mine


def test_sglangs_request_and_vllms_spans(server, llama):
    body = {"model_path": str(llama), "load_format": None, "abort_all_requests": False}
    body |= {"weight_version": "step 7", "flush_cache": True, "token_step": 7}
    status, answer = admin(server, UPDATE, body)
    assert (status, answer["success"], answer["weight_version"]) == (200, True, "step 7")
    assert server.metrics()["shardwell_weights_info", "step 7"] == 1
    fields = {"ignore_eos": True, "return_weight_versions": True}
    spans = [{"version": "step 7", "start": 0, "end": 3}]
    with server.openai("client") as client:
        call = {"model": "base", "prompt": "abc", "max_tokens": 3, "extra_body": fields}
        whole = client.completions.create(**call)
        chunks = list(client.completions.create(stream=True, **call))
    assert whole.choices[0].weight_versions == chunks[-1].choices[0].weight_versions == spans
    assert whole.metadata == {"weight_version": "step 7"}
    assert {chunk.weight_version for chunk in chunks} == {"step 7"}


def test_another_models_config_is_refused_with_the_fields_that_differ(server, llama, tmp_path):
    other = shutil.copytree(llama, tmp_path / "other")
    tiny.edit_json(other / "config.json", rms_norm_eps=0.5, transformers_version="9")
    status, answer = admin(server, UPDATE, {"model_path": str(other)})
    assert status == 400 and "differs in rms_norm_eps;" in answer["message"]


def test_vllms_calls_to_sleep_and_wake(server):
    for _ in range(2):
        assert admin(server, "/sleep?level=2") == (200, {"is_sleeping": True})
    assert [server.http(probe)[0] for probe in ("/health", "/ready")] == [200, 503]
    assert server.metrics()["shardwell_sleeping",] == 1
    status, answer = server.http("/v1/chat/completions", CHAT, CLIENT)
    assert status == 503 and "/wake_up" in answer["error"]["message"]
    assert "asleep" in run("status", "--server", server.address, "--api-key", "client").stdout
    for tags in "weights", "kv_cache":
        assert admin(server, f"/wake_up?tags={tags}") == (200, {"is_sleeping": False})
    assert admin(server, "/reset_prefix_cache?reset_external=true") == (200, {"success": True})
    assert server.http("/v1/chat/completions", CHAT, CLIENT)[0] == 200


def test_a_waiting_update_blocks_neither_the_probes_nor_a_stop(
    launch, slow_llama, adapter, tmp_path
):
    wide = shutil.copytree(adapter, tmp_path / "wide")
    adapters.widen_mlp(wide, 2**14)
    words = adapters.serving({"mine": wide, "idle": wide})
    server = launch.serve(slow_llama, words=words, enable_admin_api=True, shutdown_timeout=0)
    stream = PartlyReadStream(server.stream([1], model="mine", ignore_eos=True))
    request = pb.UpdateWeightsRequest(model_path=str(slow_llama))
    update = server.admin.UpdateWeights.future(request, timeout=PATIENCE)
    wait_for(lambda: server.status().updating_weights)
    assert server.http(UPDATE, {"model_path": str(slow_llama)})[0] == 409
    assert ("vllm:lora_requests_info", "8", "mine", "") in server.metrics()
    assert not update.done() and server.stop() == 0
    with pytest.raises(grpc.RpcError):
        stream.finish()
    assert update.exception() is not None


def test_generate_resumes_no_stream_on_other_weights(launch, slow_llama):
    first, second = (launch.serve(slow_llama, enable_admin_api=True) for _ in range(2))
    assert second.http(UPDATE, {"model_path": str(slow_llama)})[0] == 200
    words = [
        "--server",
        f"{first.address},{second.address}",
        "--ignore-eos",
        "--max-tokens",
        90_000,
    ]
    client = launch.enter_context(Process("generate", "abc", *words))
    wait_for(lambda: client.log)
    first.stop(signal.SIGKILL)
    assert client.process.wait(PATIENCE) == 1 and "has other weights" in client.log


def test_a_stop_does_not_wait_for_an_adapters_download(launch, llama, adapter, tmp_path):
    with contextlib.closing(Hub(tmp_path)) as hub, contextlib.ExitStack() as cleanup:
        hub.folder, hub.gate = adapter, threading.Event()
        cleanup.callback(hub.gate.set)
        server = launch.serve(llama, env=hub.env, enable_admin_api=True, enable_lora=True)
        request = pb.LoadLoraAdapterRequest(name="slow", path="owner/adapter")
        load = server.admin.LoadLoraAdapter.future(request, timeout=PATIENCE)
        wait_for(hub.downloads)
        assert server.stop() == 0
        assert "shutting down" in load.exception().details()
