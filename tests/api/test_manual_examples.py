"""Runs the manual's worked examples as they are written, and recomputes its sizing example."""

import contextlib
import json
import os
import re
import shlex
import subprocess
import sys

import pytest
import shardwell_pb2 as pb

from support import adapters, manual, published
from support.harness import BINARY, PATIENCE, ROOT

KIB, MIB, GIB = 2**10, 2**20, 2**30
PAGE_TOKENS, BLOCK_TOKENS = 16, 128
SIZING = (ROOT / "docs/sizing.md").read_text()
LORA_HEADING, HYBRID_HEADING = "## LoRA adapters", "## Hybrid models"


def run_example(server, interpreter, code):
    """Returns what an example prints, when it is pointed at `server` instead of the quick start."""
    code = code.replace("localhost:8000", server.url.removeprefix("http://"))
    code = code.replace(published.SMOLLM2, server.status().model)
    env = os.environ | {"no_proxy": "127.0.0.1"}
    return subprocess.check_output([interpreter, "-c", code], env=env, text=True, timeout=PATIENCE)


def shown_output(page, code):
    """Returns the block of output that directly follows `code` on the page."""
    rest = (ROOT / page).read_text().split(code)[1]
    return re.match(r"```\n\n```text\n(.*?)```", rest, re.S)[1]


@pytest.mark.parametrize(
    ("page", "containing"),
    [
        ("docs/api.md", "stream=True"),
        ("docs/chat.md", "capital of France"),
        ("docs/tools.md", "get_weather"),
        ("docs/structured-output.md", "response_format"),
        ("docs/agents.md", "responses.stream"),
        ("docs/agents.md", "messages.stream"),
    ],
    ids=["streaming", "chat", "tool_call", "structured_output", "responses", "messages"],
)
def test_a_python_example_prints_what_the_page_shows(chat_server, page, containing):
    code = manual.block(page, containing, "python")
    first_lines = "" if "import " in code else manual.block("docs/chat.md", "OpenAI(", "python")
    printed = run_example(chat_server, sys.executable, first_lines + code)
    # The untrained stand-in for SmolLM2 runs the examples, but gives other answers.
    assert printed == shown_output(page, code) or published.refusal()


def test_the_streamed_events_are_those_that_the_page_shows(chat_server):
    command = manual.block("docs/api.md", "curl -N")
    printed = run_example(chat_server, "bash", command)
    assert printed.endswith("data: [DONE]\n\n")
    shown = re.escape(shown_output("docs/api.md", command)).replace(re.escape("..."), ".*")
    assert re.match(shown, printed) or published.refusal()


def test_the_first_completion(chat_server):
    command = manual.block("docs/api.md", "curl localhost:8000/v1/completions")
    assert json.loads(run_example(chat_server, "bash", command))["usage"]["prompt_tokens"] > 0


def test_the_examples_of_vllms_fields(chat_server):
    def choice(field):
        command = manual.block("docs/api.md", field)
        return json.loads(run_example(chat_server, "bash", command))["choices"][0]

    assert len(choice("prompt_logprobs")["prompt_logprobs"]) == 2
    assert "Paris" not in choice("bad_words")["text"]


@pytest.mark.parametrize(
    ("path", "containing"),
    [("/v1/chat/completions", '"param"'), ("/v1/messages", '"type": "error"')],
)
def test_the_error_is_the_one_that_the_page_shows(chat_server, path, containing):
    shown = json.loads(manual.block("docs/api.md", containing, "json"))
    body = {"messages": [{"role": "user", "content": "Hi"}], "top_p": 3}
    assert chat_server.http(path, body) == (400, shown)


def test_the_reader_of_shards_accepts_the_version_1_store():
    code = manual.block("docs/store-format.md", "safe_open", "python")
    paths = list((ROOT / "tests/data/store_v1").rglob("*.safetensors"))
    assert paths
    for path in paths:
        exec(code, {"path": path})


def head_size(config):
    return config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]


def kv_bytes_per_token(config):
    """Returns the bytes of one token's keys and values, at 2 bytes for each number."""
    width = config["num_key_value_heads"] * head_size(config)
    return 2 * config["num_hidden_layers"] * width * 2


def parameters(config):
    """Counts those of a layer's attention, a layer's MLP, the vocabulary and the whole model."""
    hidden = config["hidden_size"]
    heads = config["num_attention_heads"] + config["num_key_value_heads"]
    attention = 2 * hidden * heads * head_size(config)
    mlp = 3 * hidden * config["intermediate_size"]
    vocabulary = 2 * config["vocab_size"] * hidden
    return attention, mlp, vocabulary, config["num_hidden_layers"] * (attention + mlp) + vocabulary


def sizing_config():
    fields = re.findall(r"^\| `(\w+)` \| ([\d,]+) \|$", SIZING, re.M)
    return {name: int(value.replace(",", "")) for name, value in fields}


def table_results(text):
    """Returns the last cell of each row of quantity, arithmetic and result."""
    return re.findall(r"^\|[^|\n]+\|[^|\n]+\| (\d[^|\n]*) \|$", text, re.M)


def test_the_sizing_formula_gives_a_real_servers_page_size(chat_server):
    info = chat_server.stub.GetModelInfo(pb.GetModelInfoRequest(), timeout=PATIENCE)
    # Each of the two ranks holds two of the model's three KV heads.
    share = {"num_hidden_layers": info.num_layers, "num_key_value_heads": 2, "head_dim": 64}
    (group,) = chat_server.status().groups
    assert group.pool.page_tokens == PAGE_TOKENS
    for rank in group.ranks:
        # The CPU backend pads pages of some sizes by 4 KiB.
        assert rank.page_bytes - PAGE_TOKENS * kv_bytes_per_token(share) in (0, 4 * KIB)


def test_the_results_of_the_sizing_example():
    config = sizing_config()
    counts = parameters(config)
    token = kv_bytes_per_token(config)
    ranks, host_tier, blocks_in_transit = 4, 64 * GIB, 18
    block = BLOCK_TOKENS * token
    shard = block // ranks
    conversation = 8192 * token
    expected = [
        *(f"{count:,}" for count in counts),
        f"{2 * counts[-1] / GIB:.1f} GiB",
        f"{token / KIB:g} KiB",
        f"{token / ranks / KIB:g} KiB",
        f"{PAGE_TOKENS * token / ranks / MIB:g} MiB",
        f"{shard / MIB:g} MiB",
        f"{block / MIB:g} MiB",
        f"{BLOCK_TOKENS * (4 * GIB // shard):,}",
        f"{BLOCK_TOKENS * (host_tier // shard):,}",
        f"{ranks * (host_tier + blocks_in_transit * shard) / GIB:.1f} GiB",
        f"{BLOCK_TOKENS * (10 * GIB // block):,}",
        f"{conversation / GIB:g} GiB",
        f"{1000 * conversation * 8 / 7 / GIB:,.0f} GiB",
        f"{1000 * token / MIB:g} MiB",
    ]
    assert table_results(SIZING.partition(LORA_HEADING)[0]) == expected


def test_the_results_of_the_adapters_sizing_example():
    config, ranks, slots, lora_rank = sizing_config(), 4, 8, 16
    hidden, heads = config["hidden_size"], config["num_attention_heads"]
    attention = 4 * hidden + 2 * (heads + config["num_key_value_heads"]) * hidden // heads // ranks
    mlp = 3 * (hidden + config["intermediate_size"] // ranks)
    slot = config["num_hidden_layers"] * lora_rank * (attention + mlp) * 2
    assert table_results(SIZING.partition(LORA_HEADING)[2].partition(HYBRID_HEADING)[0]) == [
        f"{attention:,}",
        f"{mlp:,}",
        f"{slot / MIB:.1f} MiB",
        f"{slots * slot / GIB:.1f} GiB",
    ]


def test_the_results_of_the_hybrid_sizing_example():
    key_size = value_size = 128
    convolution_inputs = 4 * (2 * key_size + value_size)
    state = 30 * 32 * (key_size * value_size + convolution_inputs) * 4
    token = kv_bytes_per_token({"num_hidden_layers": 10, "num_key_value_heads": 2, "head_dim": 256})
    half_of_the_pools = 32 * GIB
    states = half_of_the_pools // state
    assert table_results(SIZING.partition(HYBRID_HEADING)[2]) == [
        f"{state / MIB:.1f} MiB",
        f"{token / KIB:g} KiB",
        f"{states}",
        f"{states // 3}",
        f"{half_of_the_pools // token // 1000 * 1000:,}",
    ]


@pytest.mark.parametrize("ranks", [2, 4, 8])
def test_the_pools_of_the_sizing_example(ranks):
    config = sizing_config()
    allowed, working, reserved = 0.9 * 79 * GIB, 2 * GIB, 256 * MIB + 512 * MIB + GIB
    weights = 2 * parameters(config)[-1] / ranks
    pool = allowed - weights - working - reserved
    token = kv_bytes_per_token(config) // ranks
    tokens = int(pool // (PAGE_TOKENS * token)) * PAGE_TOKENS
    assert (
        f"| {ranks} | {allowed / GIB:.1f} GiB | {weights / GIB:.1f} GiB | {working / GIB:g} GiB "
        f"| {reserved / GIB:g} GiB | {pool / GIB:.1f} GiB | {token // KIB} KiB "
        f"| {round(tokens, -3):,} |"
    ) in SIZING
    assert ranks != 4 or f"Four ranks hold {tokens // 8192} requests of 8,192 tokens" in SIZING


def run_script(code, folder, server=None):
    """Runs a block of shell commands in `folder`, and returns what it prints."""
    if server:
        code = code.replace("localhost:8000", server.url.removeprefix("http://"))
    words = ["bash", "-ec", code.replace("./shardwell", BINARY)]
    env = os.environ | {"no_proxy": "127.0.0.1"}
    return subprocess.check_output(words, cwd=folder, env=env, text=True, timeout=PATIENCE)


def serve_as_written(launch, page):
    """Starts the server of a page's launch line, on free ports."""
    _, _, model, *words = shlex.split(manual.block(page, "./shardwell serve"))
    published.real_model(model)
    return launch.serve(model, words=words)


@pytest.mark.parametrize("library", ["huggingface_hub", "torch"])
def test_the_training_loop_raises_the_reward(launch, tmp_path, library):
    python = os.environ.get("TORCH_PYTHON") if library == "torch" else sys.executable
    if not python:
        pytest.skip("the tests have no PyTorch, and TORCH_PYTHON names no Python that has it")
    page = "docs/training.md"
    server = serve_as_written(launch, page)
    marker = "import torch" if library == "torch" else "import snapshot_download"
    (tmp_path / "trainer.py").write_text(manual.block(page, marker, "python"))
    with contextlib.chdir(tmp_path):
        printed = run_example(server, python, manual.block(page, "import Trainer", "python"))
    print(printed)
    versions, rewards = zip(*re.findall(r"weights (\d): mean reward (\S+)", printed), strict=True)
    assert versions == ("0", "1", "2") and float(rewards[-1]) > float(rewards[0]) + 0.15


def test_the_batch_example(tmp_path):
    published.real_model()
    run_script(manual.block("docs/batch.md", "./shardwell run-batch"), tmp_path)
    france, count = (json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines())
    assert "Paris" in france["response"]["body"]["choices"][0]["message"]["content"]
    assert "three" in count["response"]["body"]["choices"][0]["text"]


def test_the_examples_of_adapters(launch, llama, tmp_path):
    """A tiny model stands in for the page's, since the tests have adapters only for those."""
    page = "docs/lora.md"
    for name in "pirate", "pirate-2":
        adapters.build("llama", tmp_path / "adapters" / name, seed=name)
    words = shlex.split(manual.block(page, "./shardwell serve"))[3:]
    with contextlib.chdir(tmp_path):
        server = launch.serve(llama, words=words, enable_admin_api=True)
    assert json.loads(run_script(manual.block(page, "Ahoy"), tmp_path, server))["model"] == "pirate"
    assert run_script(manual.block(page, "load_inplace"), tmp_path, server).count("Success") == 2
