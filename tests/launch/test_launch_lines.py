"""Command lines and --config files, written as for `vllm serve`."""

import json
import re
import shlex
from pathlib import Path

import pytest
import shardwell_pb2 as pb
import yaml

from support import tiny
from support.harness import FREE_PORTS, run
from support.hub import NAME

# Under this template, a chat's prompt shows the variable `v` of --default-chat-template-kwargs.
SHOW_V = ["--load-format", "dummy", "--chat-template", "{{ v | tojson }}"]


@pytest.fixture(scope="module")
def byte_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bytes")
    tiny.build_byte_model(folder)
    return folder


def prompt_of(server, content="x"):
    """Returns the text that the server's template makes of one message."""
    tokens = server.http("/tokenize", {"messages": [{"role": "user", "content": content}]})[1]
    return server.http("/detokenize", {"tokens": tokens["tokens"]})[1]["prompt"]


def info(server, key=None):
    metadata = [("authorization", f"Bearer {key}")] if key else []
    return server.stub.GetModelInfo(pb.GetModelInfoRequest(), metadata=metadata)


def accepts(server, key):
    return (
        server.stub.GetModelInfo.future(
            pb.GetModelInfoRequest(), metadata=[("authorization", f"Bearer {key}")]
        ).exception()
        is None
    )


def faults(*words, code=2):
    """Runs `serve`, which must refuse the words, and returns its messages."""
    result = run("serve", *FREE_PORTS, *words)
    assert result.returncode == code, result.stderr
    return [line.removeprefix("shardwell: ") for line in result.stderr.splitlines()]


def write(folder, text):
    path = folder / "serve.yaml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def test_vllms_spellings(launch, llama):
    line = """-tp 2 --max_model_len 1K --served-model-name one two --tool-call-parser=hermes
        --reasoning-parser qwen3 --gpu-memory-util 0.8 -pp 1 --no-enable-log-requests -O3
        -cc.pass_config.fuse true --trust-remote-code --no-enable-prompt-embeds --no-enforce-eager
        --disable-chunked-prefill --cudagraph-capture-sizes 1 2 4 --load-format mistral
        --tokenizer-mode mistral --config_format mistral --max-num-batched-tokens 1.5k
        --structured-outputs-config.backend guidance --spec-method ngram --spec-tokens 2"""
    server = launch.serve(llama, words=line.split())
    inert = "pipeline-parallel-size optimization-level compilation-config trust-remote-code"
    inert += " no-enable-prompt-embeds disable-chunked-prefill cudagraph-capture-sizes"
    inert += " tokenizer-mode config-format structured-outputs-config"
    assert re.findall(r"--(\S+) has no effect: ", server.log) == inert.split()
    model = info(server)
    assert (model.name, model.tensor_parallel_size, model.max_model_len) == ("one", 2, 1024)
    assert (model.tool_call_parser, model.reasoning_parser) == ("hermes", "deepseek_r1")
    # An output that repeats one token gives n-gram drafts.
    ask = {"model": "two", "prompt": "a", "logit_bias": {"9": 100}}
    assert server.http("/v1/completions", ask)[1]["model"] == "one"
    assert server.metrics()[("vllm:spec_decode_num_draft_tokens_total",)] > 0
    assert "request_id" not in server.log


def test_a_value_is_never_rewritten(launch, llama):
    keys = ["-Ab_cd", "--a_b.c=d", "[[aabb]]", "32k", "-O3x"]
    words = [word for key in keys for word in ("--api_key", key)]
    server = launch.coordinator(llama, words=[*words, "--served-model-name", "-tp_2"])
    assert all(accepts(server, key) for key in keys)
    assert not any(accepts(server, key) for key in ("-Ab-cd", "[ab]", "32000"))
    assert info(server, keys[0]).name == "-tp_2"


def test_the_model_may_come_after_a_list(launch, llama):
    server = launch.coordinator("--served-model-name=a", words=["--api-key", "k", llama])
    assert info(server, "k").name == "a"


def test_dotted_keys_build_json(launch, byte_model):
    line = """.v.a_b.c=1 .v.a_b.d x_y .v.size 8k .v.list+ a,b .v.list+=c .v.json '{"k": [null]}'
        .v.negative -0.5 .v.off false .v.text '"1"' .v.equation=a=b .v.kept 2"""
    words = [re.sub(r"^\.", "--default_chat_template_kwargs.", w) for w in shlex.split(line)]
    whole = ["--default-chat-template-kwargs", '{"v": {"whole": 1, "kept": 1}}']
    server = launch.coordinator(byte_model, words=[*SHOW_V, *words, *whole])
    assert json.loads(prompt_of(server)) == {
        "a_b": {"c": 1, "d": "x_y"},
        "size": 8000,
        "list": ["a", "b", "c"],
        "json": {"k": [None]},
        "negative": -0.5,
        "off": False,
        "text": "1",
        "equation": "a=b",
        "whole": 1,
        "kept": 2,
    }


def test_the_string_content_format_joins_parts(launch, byte_model):
    template = (
        "{% for m in messages %}{% if m.content is string %}{{ m.content }}{% else %}"
        "{% for part in m.content %}<{{ part.text }}>{% endfor %}{% endif %}{% endfor %}"
    )
    parts = [{"type": "text", "text": text} for text in "ab"]
    for form, prompt in (("auto", "<a><b>"), ("string", "a\nb")):
        options = {"chat_template": template, "chat_template_content_format": form}
        server = launch.coordinator(byte_model, load_format="dummy", **options)
        assert prompt_of(server, parts) == prompt


def test_every_fault_is_reported_at_once():
    line = """--tensor-paralel-size 2 --headless --port 70000 -pp 2 --kv-cache-dtype nvfp4
        --max-model-len lots --quantization hqq --max-num 4 --enforce-eager=maybe --zzz
        --speculative-config.method eagle3 --reasoning-parser granite --enforce-eager.a 1
        --override-generation-config.presence_penalty 3 --device tpu
        --gpu-memory-utilization much --revision"""
    expected = [
        "--tensor-paralel-size is not a known flag; did you mean --tensor-parallel-size?",
        "--headless is not supported: one `serve` command runs on one host; run",
        "--port: Value 70000 not in range",
        "--pipeline-parallel-size is not supported, except as 1: there is no pipeline",
        "--kv-cache-dtype nvfp4 is not supported; use auto",
        "--max-model-len: lots is not a number like 4096 or 32k",
        "--quantization hqq is not supported; use int8",
        "--max-num is only the start of --max-num-active-seqs, --max-num-batched-tokens",
        "--enforce-eager can only be true or false",
        "--zzz is not a known flag; --help lists",
        "--speculative-config: method `eagle3` is not supported; use ngram or mtp",
        "--reasoning-parser granite is not supported; use one of",
        "--enforce-eager takes no JSON object",
        "--override-generation-config: `presence_penalty` must be -2 to 2, not 3",
        "--gpu-memory-utilization: much is not a number",
        "--revision needs a value",
        "--device tpu is unknown",
    ]
    said = faults("/no/such/model", *line.split())
    assert [start for start in expected if not any(s.startswith(start) for s in said)] == []
    assert len(said) == len(expected), said
    # Bad values alone are reported together too, and before the model is looked for.
    line = "--dtype int4 --load-format gguf --device cuda:x"
    assert len(faults("/no/such/model", *line.split(), code=1)) == 3


def test_other_commands_suggest_a_spelling_too():
    said = run("status", "--api-kee", "hunter2", "--jsn").stderr
    assert "did you mean --api-key?" in said and "did you mean --json?" in said
    assert "hunter2" not in said
    assert "did you mean serve?" in run("serv").stderr


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("", "MODEL is required"),
        ("m other", "not expected: other"),
        ("m --api-key --host 127.0.0.1", "--api-key needs a value"),
        ("m --apikey hunter2", "did you mean --api-key?"),
        ("m --apikey=hunter2", "did you mean --api-key?"),
        ("m --apikey -hunter2", "did you mean --api-key?"),
        ("m --api-key first -hunter2", "write --api-key=KEY"),
        ("m '--api-key hunter2'", "--api-key is joined to its value"),
        ("--api-key a hunter2 hunter2 owner/m", "put the model before the flags"),
        ("--hf-token=a hunter2 --port 0 owner/m", "put the model before the flags"),
        ("--admin-api-key a hunter2 owner/m", "put the model before the flags"),
        ("m --admin-api-key first -hunter2", "--admin-api-key=KEY"),
        ("m --hf-token a hunter2", "a further word after a secret"),
        ("""m --kv-transfer-config '{"password": "hunter2"}'""", "share KV through --cache-store"),
        ("m --structured-outputs-config.disable_any_whitespace true", "is not supported"),
        ("m --speculative-config..method mtp", "needs a key after each dot"),
        ("m -sc 1 -sc.method mtp", "its own value must be a JSON object"),
        ("m --config a --config b", "only once"),
        ("m --config /no/such.yaml", "/no/such.yaml"),
    ],
)
def test_a_bad_line_is_explained_and_shows_no_secret(line, says):
    (said,) = faults(*shlex.split(line))
    assert says in said and "hunter2" not in said


def test_a_second_key_is_not_taken_for_a_forgotten_model():
    said = "\n".join(faults("--api-key", "first", "hunter2", "--port", "0"))
    assert "put the model before the flags" in said and "hunter2" not in said


def test_a_file_gives_flags_and_the_command_line_overrides_them(launch, llama, tmp_path):
    text = f"""
        model: {llama}
        tensor_parallel_size: 2
        max-model-len: 1_024
        served-model-name: [1.10, other]
        api-key:
          - from-the-file
        kv-cache-dtype: fp8
        enable-lora: yes
        enable-prefix-caching: false
        trust-remote-code: true
        enforce-eager: false
        revision: null
        allowed-origins: ["*"]
        compilation-config: '{{"level": 3}}'
        override-generation-config: {{max_new_tokens: 1}}
    """
    line = "--api-key a b --kv-cache-dtype float32 --no-enable-lora --override-generation-config {}"
    server = launch.serve(f"--config={write(tmp_path, text)}", words=line.split())
    model = info(server, "b")
    assert (model.name, model.tensor_parallel_size, model.max_model_len) == ("1.10", 2, 1024)
    assert model.kv_cache_dtype == "float32"
    assert not accepts(server, "from-the-file")
    with server.openai("a") as client:
        ask = {"model": "other", "prompt": tiny.prompt(64), "extra_body": {"ignore_eos": True}}
        usage = [client.completions.create(**ask).usage for _ in range(2)][1]
    assert (usage.completion_tokens, usage.prompt_tokens_details.cached_tokens) == (16, 0)


NESTED = """\
model: overridden
default-chat-template-kwargs:
  base: &base {a: 1, b: 2}
  more: &more {b: 3, c: 4}
  v:
    merged:
      c: 5
      <<: [*base, *more]
    truths: [true, False, yes, off, "true"]
    numbers: [0, -3, 1_000, 0.5, .5, 1.5e+3, "7", !!str 8]
    nothing: [~, null, "null"]
    texts: [1.2.3, 8k, e, "a: b", 'it''s', Zoë, "\\u00e9"]  # A comment.
    block: |
      one
      two
"""


@pytest.mark.parametrize(
    "saved",
    [
        NESTED.encode(),
        ("---\n" + NESTED).replace("\n", "\r\n").encode("utf-8-sig"),
        NESTED.encode("utf-16"),
    ],
    ids=["plain", "bom-crlf", "utf-16"],
)
def test_a_nested_mapping_is_the_json_that_pyyaml_gives(launch, byte_model, tmp_path, saved):
    server = launch.coordinator(byte_model, words=SHOW_V, config=write(tmp_path, saved))
    expected = yaml.safe_load(NESTED)["default-chat-template-kwargs"]["v"]
    assert json.dumps(json.loads(prompt_of(server)), sort_keys=True) == json.dumps(
        expected, sort_keys=True
    )


def test_a_files_secrets_reach_neither_the_log_nor_a_command_line(launch, any_hub, tmp_path):
    any_hub.token = "hunter2-hub"
    path = write(tmp_path, "api-key: hunter2-key\nhf-token: hunter2-hub\n")
    server = launch.serve(NAME, env=any_hub.env, config=path)
    status = server.stub.GetStatus(
        pb.GetStatusRequest(), metadata=[("authorization", "Bearer hunter2-key")]
    )
    pids = [server.process.pid, status.groups[0].ranks[0].pid]
    assert not any(b"hunter2" in Path(f"/proc/{pid}/cmdline").read_bytes() for pid in pids)
    assert "hunter2" not in server.log


def test_a_files_faults_are_reported_together_with_their_lines(tmp_path):
    path = write(tmp_path, "# A comment.\nprot: 1\n\nheadless: true\ndtype: fp4\nspares: -1\n")
    said = sorted(faults("m", "--config", path))
    starts = ["2: --prot is not", "4: --headless is not", "5: --dtype fp4 is not", "6: --spares"]
    assert all(s.startswith(f"{path}:{start}") for s, start in zip(said, starts, strict=True)), said


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(25))
BAD_FILES = {
    "no space": ("api-key:hunter2\n", ":1: expected lines like"),
    "no colon": ("port: 1\napi-key hunter2: x\n", ":2: --api-key is joined to its value"),
    "a list": ("- hunter2\n", ":1: expected lines like"),
    "empty key": ("port: 1\napi-key:\n", ":2: --api-key needs a value"),
    "empty admin key": ("admin-api-key:\n", ":1: --admin-api-key needs a value"),
    "no keys": ("api-key: []\n", ":1: --api-key needs a value"),
    "boolean": ("api-key: no\n", ":1: --api-key needs a value, and not a boolean"),
    "alias": ("api-key: *hunter2\n", ":1: the referenced anchor is not defined"),
    "tag": ("api-key: !hunter2 x\n", ":1: tags are not supported"),
    "open quote": ('host: "a\napi-key: hunter2\n', ":1: a quote is not closed"),
    "open quote in utf-16": ("port: 1\nhost: 'hunter2\n".encode("utf-16"), ":2: a quote is not"),
    "tab": ("a:\n\tb: hunter2\n", "indented with a tab"),
    "no-break space": ("port:\u00a01\napi-key: hunter2\n", "no-break space"),
    "cr": ("port: 1\rapi-key: hunter2\r", "CR alone"),
    "latin-1": (b"port: 1\nserved-model-name: Zo\xeb\n", ":2: the text is not UTF-8"),
    "two documents": ("port: 1\n---\napi-key: hunter2\n", ":3: only one document"),
    "dedent": ("  port: 1\napi-key: hunter2\n", ":2: only one document"),
    "comma": (",", ":1: "),
    "nested file": ("config: other.yaml\n", ":1: one --config file cannot name another"),
    "cycle": ("a: &a [*a]\n", ":1: an alias is inside the value that it names"),
    "bomb": (BOMB, "limit of 100000 values"),
    "long aliases": (f"a: &a {'x' * 500_000}\nb: [{'*a, ' * 9}]\n", "4 MiB of text"),
    "deep": ("a: " + "[" * 10_000, "limit of 32 levels"),
    "large": ("#" * 2**20 + "\n", "1048576"),
}


@pytest.mark.parametrize(("text", "says"), BAD_FILES.values(), ids=BAD_FILES)
def test_a_bad_file_is_explained_and_shows_no_secret(tmp_path, text, says):
    path = write(tmp_path, text)
    (said,) = faults("m", "--config", path)
    assert str(path) in said and says in said and "hunter2" not in said
