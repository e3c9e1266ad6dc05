"""The compare tools, with a tiny model and a stand-in for llama-server."""

import json
import shutil
import subprocess
import sys
from statistics import median
from xml.etree import ElementTree

import pytest
from safetensors.numpy import load_file

from bench.comparison.rows import CHATS
from bench.comparison.servers import cpu_seconds
from lib.client import post
from lib.server import OtherServer
from support import openai_mock
from support.harness import BINARY, PATIENCE, ROOT

LIMITS = {"read_bytes_per_second": 1e9, "flops": 2e9, "bf16_flops": 4e9, "int8_ops": 5e8}


def script(path, text):
    """Writes an executable shell script, and returns its path."""
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def compare(long_llama, tmp_path):
    """A function that runs tools/compare. Its `fault` is one for the stand-in to have."""
    model = shutil.copytree(long_llama, tmp_path / "model")
    (model / "chat_template.jinja").write_text("{% for m in messages %}{{ m.content }}{% endfor %}")
    doctor = f"if [ $1 = doctor ]; then echo '{json.dumps(LIMITS)}'; exit; fi"
    binary = script(tmp_path / "ours", f'echo "$*" >>"$0.log"\n{doctor}\nexec "{BINARY}" "$@"')
    peer = script(tmp_path / "peer", f'exec "{sys.executable}" "{openai_mock.__file__}" "$@"')

    def run(*words, fault=""):
        (tmp_path / "f16.gguf").write_text(fault + "\n")
        command = [ROOT / "tools/compare", "--model", model, "--large-model", model]
        command += ["--binary", binary, "--llama-server", peer, "--gguf", "f16.gguf"]
        command += ["--threads", "1", "--rounds", "1", *words]
        return subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, timeout=PATIENCE, check=False
        )

    return run


def test_the_figures_and_the_chart(compare, long_llama, tmp_path):
    only = ["--only", "prefill-512|scale-streams|idle", "--idle-seconds", "0.2", "--rounds", "2"]
    result = compare(*only, "--json", "out.json", "--chart", "out.svg")
    assert result.returncode == 0, result.stderr
    rows = {row["key"]: row for row in json.loads((tmp_path / "out.json").read_text())["rows"]}
    assert len(rows) == 8

    row = rows["decode-4"]
    ours, peer = ([r["output_throughput"] for r in row[s]["reports"]] for s in ("ours", "peer"))
    assert (len(ours), len(peer), len(row["screening"])) == (2, 2, 3)
    assert row["ours"]["ratio"]["median"] == median(ours) / median(peer)
    assert row["screening"][row["peer"]["setting"]] >= 0.95 * max(row["screening"].values())
    line = next(line for line in result.stdout.splitlines() if "Decode, 4 streams" in line)
    assert f"| {median(ours) / median(peer):.2f} (" in line
    assert ("2.00, met" if median(ours) >= 2 * median(peer) else "2.00, missed") in line
    assert "--parallel 4 --ctx-size 1024 --flash-attn off" in (tmp_path / "f16.gguf").read_text()

    tensors = load_file(long_llama / "model.safetensors")
    layers = sum(tensor.size for name, tensor in tensors.items() if "proj.weight" in name)
    queries = sum(len(tensor) for name, tensor in tensors.items() if "q_proj.weight" in name)
    weights = 4 * layers + tensors["model.embed_tokens.weight"].nbytes
    flops = 2 * layers + 4 * queries * sum(range(1, 513)) / 512
    for key, each in (("decode-1", weights / 1e9), ("prefill-512", flops / 2e9)):
        assert rows[key]["share"]["median"] == pytest.approx(rows[key]["ours"]["median"] * each)
    assert rows["scale-streams"]["work_growth"] == 1
    assert "| 0.2 s |" in result.stdout

    chart = ElementTree.parse(tmp_path / "out.svg")
    assert len(chart.findall("{*}circle")) == 10


def test_the_int4_rows_set_4_bit_weights_against_each_other(compare, tmp_path):
    (tmp_path / "q4_0.gguf").write_text("\n")
    result = compare("--only", "int4", "--gguf-q4", "q4_0.gguf", "--json", "out.json")
    assert result.returncode == 0, result.stderr
    rows = json.loads((tmp_path / "out.json").read_text())["rows"]
    assert [row["key"] for row in rows] == ["int4-1", "int4-16", "int4-prefill"]
    assert all(row["peer"]["setting"].startswith("q4_0,") for row in rows)
    assert (tmp_path / "f16.gguf").read_text() == "\n"
    [serve] = [line for line in (tmp_path / "ours.log").open() if line.startswith("serve")]
    assert "--quantization int4" in serve
    assert [row["share"]["of"] for row in rows] == ["int8_ops"] * 3


def test_the_large_rows_take_the_large_models_files(compare, tmp_path):
    (tmp_path / "large.gguf").write_text("\n")
    result = compare("--only", "large-1$", "--large-gguf", "large.gguf", "--fp32")
    assert result.returncode == 0, result.stderr
    assert "| Large model: decode, one stream |" in result.stdout
    assert "| Ratio with --device cpu |" in result.stdout
    assert "| large, flash attention" in result.stdout
    assert (tmp_path / "f16.gguf").read_text() == "\n"


def test_cpu_time_counts_a_grandchild():
    spin = "import time\nwhile time.process_time() < 0.2: pass\nprint(flush=True)\ninput()"
    command = ["sh", "-c", '("$0" -c "$1"; true); true', sys.executable, spin]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
        shell.stdout.readline()
        used = cpu_seconds(shell.pid)
        shell.communicate(b"\n")
    assert used > 0.15


def test_chats(compare):
    result = compare("--only", "chats")
    assert result.returncode == 0, result.stderr
    assert "| 16 chats" in result.stdout


def test_the_stand_in_still_caches_a_stream_that_others_overtook(tmp_path):
    """On a busy machine, all the other chats can finish between two turns of one."""
    (tmp_path / "f16.gguf").write_text("\n")
    command = [sys.executable, openai_mock.__file__, "--model", tmp_path / "f16.gguf"]
    others = [[token] for token in range(2, 2 + CHATS.requests)]
    with OtherServer(command, "/health") as server:
        for prompt in ([1] * 50, *others, [1] * 60):
            answer = post(server.url + "/v1/completions", {"prompt": prompt, "max_tokens": 1})
    assert answer.decode().endswith(openai_mock.usage(60, 1, cached=50))


@pytest.mark.parametrize(
    ("only", "fault", "words"),
    [("decode-1$", "short", "7 output tokens, not 8"), ("depth-4096", "forgetful", "only 0 of")],
)
def test_a_peer_that_does_other_work_is_caught(compare, only, fault, words):
    result = compare("--only", only, fault=fault)
    assert (result.returncode, result.stdout) == (1, "")
    assert "llama.cpp, f16, flash attention on did other work" in result.stderr
    assert words in result.stderr


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--only nothing", "matches none of: decode-1"),
        ("--gguf-q8 absent.gguf", "absent.gguf is not a file"),
        ("--gguf-q4 absent.gguf", "absent.gguf is not a file"),
        ("--tp2", "even for --tp2"),
        ("--json absent/out.json", "cannot be written"),
    ],
)
def test_a_bad_flag_is_named(compare, line, words):
    result = compare(*line.split())
    assert (result.returncode, words in result.stderr) == (2, True)


def test_compare_fine_tunes_reports_each_goal():
    words = ["--binary", BINARY, "--shape", "tiny", "--rounds", "1", "--requests", "8"]
    command = [sys.executable, ROOT / "tools/compare-fine-tunes", *words, "--", "-tp", "2"]
    printed = subprocess.check_output(command, text=True, timeout=PATIENCE)
    rows = [line.split(" | ") for line in printed.splitlines()[2:]]
    assert sum("goal" in name for name, _ in rows) == 4
    base, adapted, ratio = (float(value.split()[0]) for _, value in rows[:3])
    assert ratio == pytest.approx(adapted / base, abs=0.02)
