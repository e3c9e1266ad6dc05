"""A model for dummy weights, so small that the coordinator does most of a request's work."""

import functools
import itertools
import json
import random
import string
from pathlib import Path

# The cost of a grammar's mask grows with the vocabulary, and so does that of every logprob.
VOCAB_SIZE = 8192
TEMPLATE = (
    "{% for tool in tools or [] %}{{ tool.function.name }} {% endfor %}"
    "{% for message in messages %}{{ message.content }}\n{% endfor %}"
)
# A byte-level tokenizer writes a space and a line break as these characters.
SPACE, NEWLINE = "\u0120", "\u010a"


def tokenizer() -> dict[str, object]:
    """Returns a tokenizer.json with a token for each ASCII character, and for short words.

    Every token is valid UTF-8, so it has the same name over HTTP and gRPC. Digits are never merged.
    """
    tokens = ["<eos>", SPACE, NEWLINE, *map(chr, range(33, 127))]
    words = (
        SPACE + "".join(letters)
        for length in (1, 2, 3)
        for letters in itertools.product(string.ascii_lowercase, repeat=length)
    )
    merged = list(itertools.islice(words, VOCAB_SIZE - len(tokens)))
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    eos = {"id": 0, "content": "<eos>", "special": True}
    eos |= dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {
        "added_tokens": [eos],
        "pre_tokenizer": byte_level | {"use_regex": True},
        "decoder": byte_level,
        "model": {
            "type": "BPE",
            "vocab": {token: number for number, token in enumerate(tokens + merged)},
            "merges": [[word[:-1], word[-1]] for word in merged],
        },
    }


def write_model(folder: Path, context: int) -> Path:
    """Writes the model into `folder`, and returns the folder. It needs `--load-format dummy`."""
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
        "max_position_embeddings": context,
        "vocab_size": VOCAB_SIZE,
        "eos_token_id": 0,
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer()))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


@functools.cache
def digits(count: int) -> str:
    """Returns a text that is exactly `count` tokens of this model."""
    return "".join(random.Random(count).choices(string.digits, k=count))


@functools.cache
def prose(size: int) -> str:
    """Returns `size` bytes of random words, which take a tokenizer real work."""
    rng = random.Random(0)
    words = ("".join(rng.choices(string.ascii_lowercase, k=rng.randint(1, 8))) for _ in range(9973))
    passage = " ".join(words) + ". "
    return (passage * (size // len(passage) + 1))[:size]
