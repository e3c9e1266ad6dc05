"""API keys, TLS and web origins, on both front ends; and launch lines written for vLLM."""

import ssl

import grpc
import openai
import pytest
import shardwell_pb2 as pb

from support.certificates import certificate
from support.harness import FREE_PORTS, connect, grpcurl, refusal, request, run

ASK = {"model": "", "prompt": "a", "max_tokens": 2, "extra_body": {"ignore_eos": True}}


def test_a_key_guards_all_but_the_probes(launch, llama):
    server = launch.serve(llama, words=["--api-key", "first", "second"])
    for key in ("first", "second"):
        with server.openai(key) as client:
            assert client.completions.create(**ASK).usage.completion_tokens == 2
        assert server.stub.Generate(
            request("a", max_tokens=1), metadata=[("authorization", f"Bearer {key}")]
        )
    with server.openai("firs") as client, pytest.raises(openai.AuthenticationError):
        client.completions.create(**ASK)
    for path in ("/v1/completions", "/v1/chat/completions", "/tokenize", "/detokenize"):
        assert server.http(path, {})[0] == 401
    assert server.http("/v1/models")[0] == server.http("/v1/models/a")[0] == 401
    for method in pb.DESCRIPTOR.services_by_name["Inference"].methods:
        with pytest.raises(grpc.RpcError) as raised:
            list(getattr(server.stub, method.name)(getattr(pb, method.input_type.name)()))
        assert raised.value.code() == grpc.StatusCode.UNAUTHENTICATED
    assert [server.http(path)[0] for path in ("/health", "/ready", "/version")] == [200] * 3
    assert server.metrics()["shardwell_ready",] == 1
    assert "SERVING" in grpcurl(server, "grpc.health.v1.Health/Check")
    assert "API key" in run("status", "--server", server.address).stderr
    assert (
        run("status", "--server", server.address, env={"SHARDWELL_API_KEY": "first"}).returncode
        == 0
    )
    assert "first" not in server.log.replace("first_token", "")


def test_a_key_from_vllms_variable(launch, llama):
    server = launch.serve(llama, env={"VLLM_API_KEY": "key\n"})
    assert server.http("/v1/models")[0] == 401
    assert run("generate", "a", "--server", server.address, "--api-key", "key").returncode == 0
    assert "VLLM_API_KEY: a key must be" in refusal(llama, env={"VLLM_API_KEY": ""})


@pytest.mark.parametrize("mutual", [False, True])
def test_tls(launch, llama, tmp_path, mutual):
    (cert, key), own, other = (certificate(tmp_path, name) for name in ("server", "own", "other"))
    options = {"ssl_certfile": cert, "ssl_keyfile": key} | (
        {"ssl_ca_certs": own[0]} if mutual else {}
    )
    server = launch.serve(llama, **options)
    assert server.url.startswith("https://")

    def accepts(authority, identity):
        """Returns whether a client that trusts `authority` and shows `identity` is served."""
        context = ssl.create_default_context(cafile=authority)
        words = ["--server", server.address, "--ssl-ca-certs", authority]
        if identity:
            context.load_cert_chain(*identity)
            words += ["--ssl-certfile", identity[0], "--ssl-keyfile", identity[1]]
        with server.openai(verify=context) as client:
            try:
                big = client.completions.create(**ASK, user="x" * 300_000)
                over_http = big.usage.completion_tokens == len(
                    list(client.completions.create(**ASK, stream=True))
                )
            except openai.APIConnectionError:
                over_http = False
        assert over_http == (run("generate", "a", *words).returncode == 0)
        return over_http

    assert accepts(cert, own)
    assert not accepts(other[0], own)
    assert accepts(cert, None) == accepts(cert, other) == (not mutual)
    assert server.start("a").code() == grpc.StatusCode.UNAVAILABLE
    assert "is not the key of --ssl-certfile" in refusal(
        llama, ssl_certfile=cert, ssl_keyfile=own[1]
    )


def test_only_the_allowed_web_pages_may_call(launch, llama):
    server = launch.serve(llama, allowed_origins='["https://a.example"]', api_key="key")
    for origin in (b"https://a.example", b"https://b.example"):
        with connect(server) as connection:
            connection.sendall(b"OPTIONS /v1/completions HTTP/1.0\r\nOrigin: %s\r\n\r\n" % origin)
            answer = connection.makefile("rb").read()
        assert (b"Access-Control-Allow-Origin: " + origin in answer) == (b"//a" in origin)


def test_a_vllm_line_starts(launch, llama):
    inert = ["--enable-prefix-caching", "--enable-auto-tool-choice", "--trust-remote-code"]
    line = "-tp 2 --max_model_len 1K --served-model-name one two --tool-call-parser=hermes"
    line += " --reasoning-parser qwen3 --gpu-memory-utilization 0.8 -pp 1 --disable-log-requests"
    server = launch.serve(llama, words=inert + line.split())
    assert all(f"{flag} has no effect" in server.log for flag in inert)
    info = server.stub.GetModelInfo(pb.GetModelInfoRequest())
    assert (info.name, info.tensor_parallel_size, info.max_model_len) == ("one", 2, 1024)
    assert (info.tool_call_parser, info.reasoning_parser) == ("hermes", "deepseek_r1")
    assert server.http("/v1/completions", {"model": "two", "prompt": "a"})[1]["model"] == "one"
    assert "request_id" not in server.log


@pytest.mark.parametrize(
    "line",
    [
        "--enable-lora",
        "--kv-transfer-config {}",
        "--pipeline-parallel-size 2",
        "--no-enable-prefix-caching",
        "--tool-call-parser kimi_k2",
        "--reasoning-parser granite",
    ],
)
def test_other_flags_are_refused_by_name(llama, line):
    result = run("serve", "--model", llama, *FREE_PORTS, *line.split())
    assert result.returncode != 0
    assert line.split()[0] in result.stderr
    assert "not supported" in result.stderr
