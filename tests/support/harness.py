"""The tests' layer over tools/lib/server.py: gRPC and OpenAI clients, and checks for crashes."""

import collections
import contextlib
import functools
import itertools
import json
import os
import re
import signal
import socket
import subprocess
import urllib.error
import urllib.request
from pathlib import Path

import grpc
import openai
import shardwell_pb2 as pb
import shardwell_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families

import lib.server
from lib.client import DIRECT
from lib.server import FREE_PORTS, ROOT, flags

BINARY = os.environ["SHARDWELL_BINARY"]
# What `chat_server` calls its model.
CHAT_NAME = "tests/chat"
# The seconds that any wait may take. Only a hang takes this long.
PATIENCE = 240


def wait_for(condition):
    """Polls `condition`, and returns its first true value."""
    return lib.server.wait_for(condition, PATIENCE, period=0.01)


@functools.cache
def toolchain_prefix(name):
    """Returns the folder of an environment in tools/setup/env/, after installing it if need be."""
    words = ["bash", "-c", 'source tools/setup/toolchain.sh && ensure_env "$0"', name]
    return Path(subprocess.check_output(words, cwd=ROOT, text=True).strip())


def is_alive(pid):
    """Returns whether a process exists, and is not a zombie."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rsplit(") ", 1)[1][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def peak_memory(pid):
    """Returns the most bytes that a process has had resident."""
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def run(*words, env=None, stdin=""):
    """Runs the binary to its end, and returns the CompletedProcess. `env` adds variables."""
    return subprocess.run(
        [BINARY, *map(str, words)],
        input=stdin,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        env=os.environ | (env or {}),
        check=False,
    )


def refusal(model, env=None, words=(), **options):
    """Runs `serve`, which must fail to start, and returns the last line of its errors."""
    words = [*words, *flags(**{"cache_store": "none"} | options)]
    result = run("serve", model, *FREE_PORTS, *words, env=env)
    assert result.returncode == 1, result.stderr
    return result.stderr.splitlines()[-1]


class Process(lib.server.Process):
    """A run of the binary that fails its test if it crashes. `env` adds to the environment."""

    stop_timeout = PATIENCE

    def __init__(self, *words, env=None, binary=BINARY):
        super().__init__([binary, *words], os.environ | (env or {}), PATIENCE)

    def close(self):
        try:
            stop_and_check(self)
        finally:
            super().close()


def stop_and_check(child):
    """Stops a process. Fails if it crashed, or if a sanitizer had anything to say."""
    running = child.process.poll() is None
    child.process.send_signal(signal.SIGCONT)
    code = child.stop()
    log = child.log
    assert not re.search("Sanitizer|runtime error|Check failed", log), log
    assert code == 0 or not running, log


class Server(lib.server.Server):
    """`serve` or `coordinator`, with gRPC and HTTP clients. `options` are its flags.

    It has no store unless one is given, and waits for any restore, so that hits are certain.
    """

    stop_timeout = PATIENCE

    def __init__(self, model, command="serve", env=None, words=(), binary=BINARY, **options):
        defaults = {"cache_store": "none", "cache_restore_wait_ms": PATIENCE * 1000}
        words = [model, *words, *flags(**defaults | options)]
        super().__init__(binary, command, *words, env=os.environ | (env or {}), timeout=PATIENCE)
        self.channel = grpc.insecure_channel(
            self.address, [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
        )
        self.stub = shardwell_pb2_grpc.InferenceStub(self.channel)
        self.admin = shardwell_pb2_grpc.AdminStub(self.channel)

    def close(self):
        self.channel.close()
        try:
            stop_and_check(self)
        finally:
            super().close()

    def generate(self, prompt, **fields):
        """Calls Generate and returns its response. See `request` for the arguments."""
        return self.stub.Generate(request(prompt, **fields), timeout=PATIENCE)

    def start(self, prompt, **fields):
        """Calls Generate without waiting, and returns the call's future."""
        return self.stub.Generate.future(request(prompt, **fields), timeout=PATIENCE)

    def stream(self, prompt, **fields):
        """Calls GenerateStream, and returns the iterator of its messages."""
        return self.stub.GenerateStream(request(prompt, **fields), timeout=PATIENCE)

    def score(self, ids, top=0, **fields):
        """Returns the logprobs of a prompt's tokens after the first, each with `top` rivals."""
        return self.generate(ids, max_tokens=0, prompt_logprobs=top, **fields).prompt_logprobs

    def status(self):
        return self.stub.GetStatus(pb.GetStatusRequest(), timeout=PATIENCE)

    def pids(self, group=0):
        """Returns the process ids of a group's workers, by rank."""
        return [rank.pid for rank in self.status().groups[group].ranks]

    def spares(self):
        """Returns the process ids of the spares that are ready."""
        return [spare.pid for spare in self.status().spares if spare.state == "spare"]

    def wait_until_ready(self, groups=1, spares=0):
        """Waits until exactly this many groups and spares are ready. Returns the status."""

        def ready():
            status = self.status()
            states = [part.state for part in (*status.groups, *status.spares)]
            return (states.count("ready"), states.count("spare")) == (groups, spares) and status

        return wait_for(ready)

    def wait_until_idle(self):
        """Waits until group 0 has no request, and no page of its pools is held."""

        def idle():
            group = self.status().groups[0]
            held = sum(p.held_pages for p in (group.pool, group.window_pool, group.state_pool))
            return group.running == group.waiting == held == 0

        wait_for(idle)

    def metrics(self):
        """Returns each sample of /metrics, keyed by its name and its labels but `model_name`."""
        with DIRECT.open(self.url + "/metrics", timeout=PATIENCE) as response:
            families = text_string_to_metric_families(response.read().decode())
        return {
            (s.name, *(v for k, v in s.labels.items() if k != "model_name")): s.value
            for family in families
            for s in family.samples
        }

    def openai(self, api_key="none", **http):
        """Returns a client from the `openai` package. `http` are options for httpx."""
        client = openai.DefaultHttpxClient(trust_env=False, **http)
        url = self.url + "/v1"
        return openai.OpenAI(base_url=url, api_key=api_key, max_retries=0, http_client=client)

    def http(self, path, body=None, headers=None):
        """Sends a GET, or a POST if there is a body. Returns the status, and the JSON or text."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        call = urllib.request.Request(self.url + path, data, headers or {})
        try:
            with DIRECT.open(call, timeout=PATIENCE) as response:
                is_text = response.headers.get_content_type() == "text/plain"
                return response.status, response.read().decode() if is_text else json.load(response)
        except urllib.error.HTTPError as error:
            with error:
                return error.code, json.load(error)


def request(prompt, **fields):
    """Returns a GenerateRequest for a text or token ids. It is greedy unless `fields` say not."""
    key = "prompt" if isinstance(prompt, str) else "prompt_token_ids"
    return pb.GenerateRequest(**{key: prompt, "temperature": 0} | fields)


def outcome(response):
    """Returns a response's choices as bytes: all that must be equal between two runs."""
    return [choice.SerializeToString() for choice in response.choices]


class PartlyReadStream:
    """A stream whose first `messages` have been read."""

    def __init__(self, stream, messages=1):
        self._stream = stream
        self.messages = list(itertools.islice(stream, messages))

    def finish(self):
        """Reads the rest, and returns join_stream of all the messages."""
        self.messages += self._stream
        return join_stream(self.messages)


def join_stream(messages):
    """Returns each choice's tokens, text and logprobs, however they were cut into messages."""
    choices = collections.defaultdict(lambda: ([], [], []))
    for choice in (choice for message in messages for choice in message.choices):
        tokens, text, logprobs = choices[choice.index]
        tokens += choice.token_ids
        text += choice.text
        logprobs += [entry.SerializeToString() for entry in choice.logprobs]
    return dict(choices)


def connect(server):
    """Returns a socket that is connected to the server's HTTP port."""
    host, port = server.url.removeprefix("http://").split(":")
    return socket.create_connection((host, int(port)), PATIENCE)


def post(server, body, path="/v1/completions", version="1.1"):
    """Sends a POST, and returns the socket without reading the answer."""
    connection, data = connect(server), json.dumps(body).encode()
    head = f"POST {path} HTTP/{version}\r\nContent-Length: {len(data)}\r\n\r\n"
    connection.sendall(head.encode() + data)
    return connection


def grpcurl(server, *words, body=None):
    """Runs grpcurl against the server, and returns what it prints."""
    data = ["-d", json.dumps(body)] if body else []
    command = ["grpcurl", "-plaintext", *data, server.address, *words]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def mtp_config(drafts, **more):
    """Returns a --speculative-config for exactly this many MTP drafts in every step."""
    return json.dumps({"method": "mtp", "num_speculative_tokens": drafts, "adaptive": False} | more)


class Launcher(contextlib.ExitStack):
    """Starts processes, and stops and checks them all when it is closed. `options` are flags."""

    def serve(self, model, **options):
        """Starts `serve`, and returns it once it is ready."""
        server = self.coordinator(model, command="serve", **options)
        server.wait_for_log("ready: ")
        return server

    def coordinator(self, model, command="coordinator", **options):
        """Starts `coordinator` or another command, and returns it once it listens."""
        return self.enter_context(Server(model, command, **options))

    def worker(self, server, env=None, binary=BINARY, **options):
        """Starts a worker that attaches to `server`, and does not wait for it."""
        words = flags(**{"coordinator": server.cluster_address, "threads": 1} | options)
        process = Process("worker", *words, env=env, binary=binary)
        return self.enter_context(process)
