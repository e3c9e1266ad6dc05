"""Control characters from models and users reach neither a terminal nor the log raw."""

import contextlib
import json
import os
import pty
import subprocess
import tty

import pytest
from tokenizers import Tokenizer, decoders, models

from support import tiny
from support.harness import BINARY, PATIENCE, Launcher

CONTROLS = "\x1b\x07\x7f\x9b\u2028\u202e\u2066"
ESCAPED = "".join(f"\\u{ord(c):04x}" for c in CONTROLS)
NAME = f"model{CONTROLS}"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Serves a model that writes control characters in every token, and reasons in a chat."""
    folder = tiny.build("llama", tmp_path_factory.mktemp("controls"))
    vocabulary = {"a": 0} | {f"é{CONTROLS}\t{i}\r\n": i for i in range(1, tiny.VOCAB)}
    tokenizer = Tokenizer(models.BPE(vocabulary, []))
    tokenizer.decoder = decoders.Fuse()
    tokenizer.save(str(folder / "tokenizer.json"))
    template = (
        "{% set m = messages[0].content %}"
        "{{ raise_exception(m) if m[0] == '!' else 'a' ~ ('<think>' if m == 'think' else '') }}"
    )
    with Launcher() as launch:
        yield launch.serve(
            folder, served_model_name=NAME, chat_template=template, reasoning_parser="qwen3"
        )


def on_terminal(server, *words):
    """Runs a client whose output and errors go to a terminal, and returns all that it shows."""
    terminal, device = pty.openpty()
    tty.setraw(device)
    command = [BINARY, *words, "--server", server.address]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=device, stderr=device):
        os.close(device)
        shown = b""
        # Reading fails once the client has closed the terminal.
        with contextlib.suppress(OSError):
            while part := os.read(terminal, 4096):
                shown += part
    os.close(terminal)
    # `chat` itself dims some text.
    text = shown.decode().replace("\x1b[2m", "").replace("\x1b[0m", "")
    assert not set(text) & set(CONTROLS)
    return text


def piped(server, *words):
    command = [BINARY, *words, "--server", server.address]
    return subprocess.check_output(command, timeout=PATIENCE).decode()


def test_a_models_text_is_escaped_on_a_terminal_and_exact_in_a_pipe(server):
    text = server.generate("a", max_tokens=3).choices[0].text
    assert CONTROLS in text
    shown = text.replace(CONTROLS, ESCAPED).replace("\r", "")
    for words in (["generate", "a"], ["chat", "-q", "hello"]):
        words += ["--max-tokens", "3", "--temperature", "0"]
        assert piped(server, *words) == text + "\n"
        assert on_terminal(server, *words).startswith(shown)
    reasoning = on_terminal(
        server, "chat", "-q", "think", "--max-tokens", "3", "--temperature", "0"
    )
    assert reasoning.startswith(shown.rstrip())
    answer = json.loads(on_terminal(server, "generate", "a", "--max-tokens", "3", "--json"))
    assert answer["choices"][0]["text"] == text


def test_names_and_errors_are_escaped_on_a_terminal(server):
    assert on_terminal(server, "status").startswith(f"model{ESCAPED}: ready\n")
    assert piped(server, "status").startswith(f"{NAME}: ready\n")
    assert json.loads(on_terminal(server, "status", "--json"))["model"] == NAME
    assert ESCAPED in on_terminal(server, "chat", "-q", f"!{CONTROLS}")
    assert ESCAPED in on_terminal(server, "status", CONTROLS)
    load = ["--num-prompts", "1", "--random-input-len", "4", "--random-output-len", "2"]
    assert f'"model{ESCAPED}"' in on_terminal(server, "bench", "--json", *load)


def test_the_log_escapes_messages_and_fields(server):
    server.start("a", max_tokens=1, request_id=f"id{CONTROLS}").exception()
    server.wait_for_log("ready: model" + ESCAPED.replace("\\", "\\\\"))
    assert not set(server.log) & set(CONTROLS)
