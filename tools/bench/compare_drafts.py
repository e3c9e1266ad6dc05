"""Measures each way of drafting beside plain decoding, on a chat model with ChatML's template.

The servers take turns at each request, so that a machine whose speed drifts treats them alike, and
must give the same tokens. Under a Python that has PyTorch and transformers, it also compares the
MTP module's acceptance rate with PyTorch's.
"""

import argparse
import contextlib
import importlib.util
import json
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from lib.client import completion
from lib.server import DEFAULT_MODEL, Server, serve

# tools/distill-mtp trains on the kinds of task in the first list, and on no topic in either.
TASKS = [
    "Explain sailing to a beginner.",
    "Write a short story about a lighthouse.",
    "List five facts about penguins.",
    "What are the pros and cons of city living?",
    "Write an email to a colleague about a delayed shipment.",
    "How do I get started with pottery?",
    "Write a Python function that has to do with calendars.",
    "Describe the history of the telephone.",
]
QUESTIONS = [
    "How does a refrigerator keep food cold?",
    "Tell me about volcanoes and how they form.",
    "Give me advice on buying a used bicycle.",
    "What should I know before adopting a parrot?",
    "Compare trains and ferries as ways to commute.",
    "Summarise the plot of Hamlet.",
    "Plan a birthday party for a six-year-old.",
    "What is a hash table, and when would I use one?",
]
TO_EDIT = '''def load_orders(path):
    """Reads one order from each line of a file."""
    orders = []
    with open(path) as file:
        for number, line in enumerate(file):
            name, price, count = line.strip().split(",")
            if int(count) < 1:
                raise ValueError(f"line {number} has no items")
            orders.append({"name": name, "total": float(price) * int(count)})
    return sorted(orders, key=lambda order: order["total"], reverse=True)
'''
SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"


def chat(question: str, reply: str = "") -> str:
    """Returns a prompt in ChatML, whose answer begins with `reply`."""
    turns = [("system", SYSTEM), ("user", question)]
    return (
        "".join(f"<|im_start|>{who}\n{text}<|im_end|>\n" for who, text in turns)
        + f"<|im_start|>assistant\n{reply}"
    )


class Workload(NamedTuple):
    """Batches of prompts, with the number of tokens to generate for each prompt."""

    name: str
    batches: list[list[str]]  # The prompts of one batch are sent at once.
    tokens: int
    temperature: float = 0


CHATS = [[chat(question)] for question in QUESTIONS]
EDIT = chat(
    f"Rename load_orders to read_orders in this code:\n```python\n{TO_EDIT}```",
    "```python\ndef read_orders(",
)
WORKLOADS = [
    Workload("New topics", [[chat(task)] for task in TASKS], 128),
    Workload("New kinds of question", CHATS, 128),
    Workload("Chat, temperature 0.7", CHATS[:4], 128, 0.7),
    Workload("Editing code", [[EDIT]] * 2, 110),
    Workload("Noise, temperature 3", CHATS[:4], 128, 3),
    Workload("Chat, 32 streams", [[chat(question) for question in QUESTIONS * 4]], 48, 0.7),
]


def complete(url: str, prompt: str, workload: Workload, seed: int) -> list[int]:
    """Returns the tokens that the server generates for one prompt."""
    body = {
        "prompt": prompt,
        "max_tokens": workload.tokens,
        "temperature": workload.temperature,
        "seed": seed,
        "ignore_eos": True,
        "return_token_ids": True,
    }
    return list(completion(url, body)["choices"][0]["token_ids"])


def run(url: str, prompts: list[str], workload: Workload) -> tuple[float, list[list[int]]]:
    """Returns the seconds that one batch takes, and its outputs.

    The prompts are put in the KV pool first, so that only decoding is timed.
    """
    with ThreadPoolExecutor(len(prompts)) as pool:
        list(pool.map(lambda p: complete(url, p, workload._replace(tokens=1), 0), prompts))
        start = time.perf_counter()
        outputs = list(
            pool.map(lambda i: complete(url, prompts[i], workload, i), range(len(prompts)))
        )
        return time.perf_counter() - start, outputs


def measure(urls: dict[str, str], workload: Workload, rounds: int) -> None:
    """Prints the speed of the first server in `urls`, and each other's as a multiple of it."""
    seconds = {name: [0.0] * rounds for name in urls}
    for round in range(rounds):
        for prompts in workload.batches:
            outputs = []
            for name, url in urls.items():
                taken, output = run(url, prompts, workload)
                seconds[name][round] += taken
                outputs.append(output)
            if any(output != outputs[0] for output in outputs):
                sys.exit(f"{workload.name}: the servers gave different tokens")
    tokens = workload.tokens * sum(map(len, workload.batches))
    line = f"{workload.name:24}plain {tokens / statistics.median(seconds['plain']):6.1f} tokens/s"
    for name in list(urls)[1:]:
        ratios = [plain / own for plain, own in zip(seconds["plain"], seconds[name])]
        line += (
            f"; {name} {statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
        )
    print(line, flush=True)


def drafting_server(model: str, drafting: object) -> Server:
    """Starts a server with `drafting` as its --speculative-config, or with none."""
    flags = ["--speculative-config", json.dumps(drafting)] if drafting else []
    return serve(model, "--cache-store", "none", "--deterministic", *flags)


def compare_acceptance(model: str, mtp_folder: Path, workload: Workload) -> None:
    """Prints the share of greedy drafts that are accepted, with one draft in every step."""
    drafting = {
        "method": "mtp",
        "model": str(mtp_folder),
        "num_speculative_tokens": 1,
        "adaptive": False,
    }
    with drafting_server(model, drafting) as server:
        texts = [
            (prompt, complete(server.url, prompt, workload, 0)) for (prompt,) in workload.batches
        ]
        status = server.status_json()
    rate, drafts = status["acceptance_rate"], status["drafted_tokens"]
    print(f"{workload.name}: {rate:.1%} of {drafts} drafts are accepted")
    if importlib.util.find_spec("torch") is None:
        print("PyTorch's acceptance is skipped: this Python has no PyTorch")
        return
    from bench import distill_mtp

    print(f"PyTorch's, on the same text: {distill_mtp.acceptance(model, mtp_folder, texts):.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mtp_folder", type=Path, help="a folder from tools/distill-mtp")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    methods = {
        "plain": None,
        "ngram": {"method": "ngram"},
        "mtp": {"method": "mtp", "model": str(args.mtp_folder)},
    }
    with contextlib.ExitStack() as stack:
        urls = {
            name: stack.enter_context(drafting_server(args.model, config)).url
            for name, config in methods.items()
        }
        for workload in WORKLOADS:
            # A round of one batch is short, and so noisy.
            measure(urls, workload, args.rounds * (5 if len(workload.batches) == 1 else 1))
    for workload in WORKLOADS[:2]:
        compare_acceptance(args.model, args.mtp_folder, workload)
