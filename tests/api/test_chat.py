"""Chat completions through the `openai` package, grpcurl and `shardwell chat`."""

import json
import os
import pty
import signal
import subprocess

import openai
import pytest
import shardwell_pb2 as pb

from support.harness import BINARY, CHAT_NAME, PATIENCE, grpcurl, run

QUESTION = "What is the capital of France?"
ASK = {"model": CHAT_NAME, "messages": [{"role": "user", "content": QUESTION}]}
TOOL = {"type": "function", "function": {"name": "f"}}


def test_every_client_gets_the_same_answer(client, chat_server):
    answer = client.chat.completions.create(**ASK, temperature=0, max_completion_tokens=40)
    choice = answer.choices[0]
    assert "Paris" in choice.message.content
    assert (choice.message.role, choice.finish_reason) == ("assistant", "stop")
    assert answer.id == "chatcmpl-" + answer._request_id
    body = {"chat": {"messages": ASK["messages"]}, "temperature": 0}
    by_grpcurl = json.loads(grpcurl(chat_server, "shardwell.v1.Inference/Generate", body=body))
    assert by_grpcurl["choices"][0]["text"] == choice.message.content
    assert by_grpcurl["usage"]["cached_tokens"] > 0
    by_cli = run("chat", "--server", chat_server.address, "--temperature", 0, "-q", QUESTION)
    assert by_cli.stdout == choice.message.content + "\n"
    assert client.models.retrieve(CHAT_NAME).id == CHAT_NAME


def test_a_stream_joins_into_the_whole_answer(client):
    fields = ASK | {"seed": 2, "n": 2, "max_tokens": 12, "logprobs": True, "top_logprobs": 2}
    whole = client.chat.completions.create(**fields)
    options = {"include_usage": True, "continuous_usage_stats": True}
    *chunks, last = client.chat.completions.create(**fields, stream=True, stream_options=options)
    assert [c.usage.completion_tokens for c in chunks] == list(range(1, len(chunks) + 1))
    assert (last.choices, last.usage.total_tokens) == ([], whole.usage.total_tokens)
    for choice in whole.choices:
        parts = [c.choices[0] for c in chunks if c.choices[0].index == choice.index]
        assert [part.delta.role for part in parts] == ["assistant"] + [None] * (len(parts) - 1)
        assert "".join(part.delta.content or "" for part in parts) == choice.message.content
        positions = choice.logprobs.content
        assert [position for part in parts for position in part.logprobs.content] == positions
        assert (
            b"".join(bytes(p.bytes) for p in positions).decode().startswith(choice.message.content)
        )
        assert {len(position.top_logprobs) for position in positions} == {2}
        assert parts[-1].finish_reason == choice.finish_reason


@pytest.mark.parametrize(
    ("fields", "param", "words"),
    [
        ({"messages": []}, "messages", "empty"),
        ({"messages": [{"content": "a"}]}, "messages[0]", "`role` is missing"),
        (
            {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
            "messages[0]",
            "text",
        ),
        ({"messages": [{"role": "user"}] * 65537}, "messages", "limit is 65536"),
        ({"top_logprobs": 2}, "top_logprobs", "needs `logprobs`"),
        ({"functions": [{"name": "f"}]}, "functions", "not supported"),
        ({"modalities": ["audio"]}, "modalities", "not supported"),
        ({"chat_template": "a"}, "chat_template", "--chat-template"),
        ({"chat_template_kwargs": {"messages": 1}}, "chat_template_kwargs", "cannot be set"),
        ({"tools": TOOL}, "tools", "must be a list"),
        ({"tools": [{"type": "custom"}]}, "tools", "each must be"),
        ({"tools": [TOOL]}, "tool_choice", "--tool-call-parser"),
        ({"tool_choice": "required"}, "tool_choice", "no `tools`"),
        ({"tools": [TOOL], "tool_choice": {"function": {"name": "g"}}}, "tool_choice", "lacks"),
        ({"response_format": {"type": "yaml"}}, "response_format", "json_schema"),
        ({"response_format": {"type": "json_object"}, "ignore_eos": True}, "ignore_eos", "cannot"),
        ({"structured_outputs": {"lark": "a"}}, "structured_outputs", "`lark`"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_chat_is_refused_by_name(client, fields, param, words):
    with pytest.raises(openai.BadRequestError, match=words) as raised:
        client.chat.completions.create(**ASK, extra_body=fields)
    assert raised.value.param == param


def test_defaults_come_from_the_generation_config(launch, chat_model):
    server = launch.serve(chat_model, override_generation_config='{"max_new_tokens":3,"top_k":1}')
    request = pb.GenerateRequest(chat={"messages": ASK["messages"]}, n=8)
    assert {choice.text for choice in server.stub.Generate(request).choices} == {"The capital of"}


def test_the_chat_command_keeps_the_conversation(client, chat_server):
    lines = (
        "/system Be brief.\nforgotten\n/clear\nMy name\\\nis Zoë.\nWho am I?\n/retry\n/quit\nno\n"
    )
    words = ["--server", chat_server.address, "--temperature", 0, "--max-tokens", 8]
    result = run("chat", *words, stdin=lines)
    messages, answers = [{"role": "system", "content": "Be brief."}], []
    for question in ("My name\nis Zoë.", "Who am I?"):
        messages.append({"role": "user", "content": question})
        fields = {"model": CHAT_NAME, "messages": messages, "temperature": 0, "max_tokens": 8}
        answers.append(client.chat.completions.create(**fields).choices[0].message.content)
        messages.append({"role": "assistant", "content": answers[-1]})
    assert result.stdout.endswith(f"\n{answers[0]}\n{answers[1]}\n{answers[1]}\n")


def test_on_a_terminal_an_interrupt_ends_only_the_answer(launch, long_llama):
    template = "{{ messages[-1].content }}"
    # No token ends the answer.
    server = launch.serve(
        long_llama, chat_template=template, override_generation_config='{"suppress_tokens":[1,2]}'
    )
    terminal, device = pty.openpty()
    command = [BINARY, "chat", "--server", server.address]
    with subprocess.Popen(command, stdin=device, stdout=device, stderr=device) as chat:
        os.close(device)

        def read_until(done):
            seen = b""
            while not done(seen):
                seen += os.read(terminal, 4096)

        read_until(lambda seen: seen.endswith(b"> "))
        os.write(terminal, b"hello\n")
        read_until(lambda seen: len(seen) > 200)
        chat.send_signal(signal.SIGINT)
        read_until(lambda seen: seen.endswith(b"\n> "))
        server.wait_until_idle()
        os.write(terminal, b"/quit\n")
        assert chat.wait(PATIENCE) == 0
    os.close(terminal)
    assert "status=CANCELLED" in server.log
