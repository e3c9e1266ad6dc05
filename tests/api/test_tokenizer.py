"""Ids and text against Hugging Face's `tokenizers`, reading the same tokenizer.json."""

import json
import random
import shutil
import unicodedata

import pytest
import shardwell_pb2 as pb
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors
from tokenizers import pre_tokenizers as pre
from tokenizers.trainers import BpeTrainer

from support import published, texts, tiny
from support.harness import PATIENCE, Launcher

# A pattern like Llama 3's. It splits off contractions in either case, letters with one leading
# mark, short numbers, and runs of line ends.
WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
BOS = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
BOTH_ENDS = processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 1), ("</s>", 2)])


def train(normalizer, pre_tokenizer, decoder, post_processor=None, **model):
    """Trains a small BPE tokenizer with this pipeline. `model` are fields of its BPE model."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    tokenizer.decoder, tokenizer.post_processor = decoder, post_processor
    alphabet = [] if "unk_token" in model else pre.ByteLevel.alphabet()
    trainer = BpeTrainer(
        vocab_size=1200, special_tokens=["<unk>", "<s>", "</s>"], initial_alphabet=alphabet
    )
    tokenizer.train_from_iterator((texts.PROSE + texts.CODE + texts.LICENCE).split("\n"), trainer)
    file = json.loads(tokenizer.to_str())
    file["model"] |= model
    for token in BYTES if model.get("byte_fallback") else []:
        file["model"]["vocab"][token] = len(file["model"]["vocab"])
    tokenizer = Tokenizer.from_str(json.dumps(file))
    tokenizer.add_tokens(
        [
            AddedToken("<left>", lstrip=True, normalized=False),
            AddedToken("<right>", rstrip=True, normalized=False),
            AddedToken("sword", single_word=True, normalized=False),
            AddedToken("<norm>", normalized=True),
        ]
    )
    return tokenizer


def byte_level(normalizer, *splits, post_processor=None, **model):
    """Trains a tokenizer over bytes, as GPT-2's is, that first applies these splits."""
    steps = pre.Sequence([*splits, pre.ByteLevel(add_prefix_space=False, use_regex=False)])
    return train(normalizer, steps, decoders.ByteLevel(), post_processor, **model)


def byte_fallback(normalizer, pre_tokenizer):
    """Trains a tokenizer like SentencePiece's, with a token for each byte that it lacks."""
    steps = [
        decoders.Replace("▁", " "),
        decoders.ByteFallback(),
        decoders.Fuse(),
        decoders.Strip(" ", 1, 0),
    ]
    options = {"unk_token": "<unk>", "byte_fallback": True, "fuse_unk": True}
    return train(normalizer, pre_tokenizer, decoders.Sequence(steps), BOS, **options)


PIPELINES = {
    "smollm2": lambda: published.tokenizer(published.real_model()),
    "gpt2": lambda: published.tokenizer(published.GPT2),
    "like_llama3": lambda: byte_level(
        None,
        pre.Split(Regex(WORDS), "isolated"),
        post_processor=processors.Sequence([processors.ByteLevel(), BOS]),
        ignore_merges=True,
    ),
    "like_qwen": lambda: byte_level(normalizers.NFC(), pre.Split(Regex(WORDS), "isolated")),
    "like_llama2": lambda: byte_fallback(
        normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]), None
    ),
    "like_mistral": lambda: byte_fallback(None, pre.Metaspace(prepend_scheme="first", split=False)),
    "metaspace_unknowns": lambda: train(
        normalizers.NFD(),
        pre.Metaspace(),
        decoders.Metaspace(),
        BOTH_ENDS,
        unk_token="<unk>",
        fuse_unk=True,
    ),
    "prefix_space": lambda: train(
        normalizers.Replace(Regex(r"\t+"), " "),
        pre.Sequence([pre.Digits(), pre.ByteLevel(add_prefix_space=True)]),
        decoders.ByteLevel(),
    ),
    "split_behaviors": lambda: byte_level(
        normalizers.NFKC(),
        pre.Split("\n", "removed"),
        pre.Split(" ", "merged_with_next"),
        pre.Split(Regex("[.,e]"), "merged_with_previous"),
        pre.Split(Regex(r"\d"), "contiguous"),
        pre.Split(Regex(r"[^t]+"), "merged_with_next", invert=True),
    ),
}


@pytest.fixture(scope="module", params=PIPELINES)
def oracle_and_server(request, llama, tmp_path_factory):
    """A tokenizer from `tokenizers`, and a server that has read the same file."""
    folder = tmp_path_factory.mktemp(request.param)
    PIPELINES[request.param]().save(str(folder / "tokenizer.json"))
    oracle = Tokenizer.from_file(str(folder / "tokenizer.json"))
    shutil.copy(llama / "config.json", folder)
    tiny.edit_json(folder / "config.json", vocab_size=oracle.get_vocab_size())
    with Launcher() as launch:
        yield oracle, launch.serve(folder, load_format="dummy")


def tokenize(server, text, special=True):
    request = pb.TokenizeRequest(text=text, add_special_tokens=special)
    return list(server.stub.Tokenize(request, timeout=PATIENCE).token_ids)


def shuffled_texts(count):
    """Yields texts that are random fragments of the others."""
    rng = random.Random(0)
    source = texts.PROSE + texts.CODE + "".join(texts.ODD) * 3
    for _ in range(count):
        starts = [rng.randrange(len(source)) for _ in range(rng.randint(1, 12))]
        yield "".join(source[start : start + rng.randint(1, 14)] for start in starts)


def test_ids_equal_the_oracles(oracle_and_server):
    oracle, server = oracle_and_server
    for i, text in enumerate([*texts.ALL, *texts.ALL, *shuffled_texts(500)]):
        special = i % 2 == 0
        assert (
            tokenize(server, text, special) == oracle.encode(text, add_special_tokens=special).ids
        ), text


def test_ids_equal_the_oracles_across_unicode(oracle_and_server):
    oracle, server = oracle_and_server
    # Libraries differ on characters newer than their tables, so these are Unicode 3.2's.
    known = [
        chr(c)
        for c in range(0x20000)
        if unicodedata.ucd_3_2_0.category(chr(c)) not in ("Cn", "Cs", "Co")
    ]
    for start in range(0, len(known), 4000):
        text = "".join(f"a{c}1 {c}{c} " for c in known[start : start + 4000 : 3])
        assert tokenize(server, text) == oracle.encode(text).ids


def test_decoded_text_equals_the_oracles(oracle_and_server):
    oracle, server = oracle_and_server
    for text in [texts.PROSE, texts.CODE, *texts.ODD[1:]]:
        ids = oracle.encode(text, add_special_tokens=False).ids
        _, answer = server.http("/v1/completions", {"prompt": ids, "echo": True, "max_tokens": 0})
        assert answer["choices"][0]["text"] == oracle.decode(ids, skip_special_tokens=False)


@pytest.mark.parametrize("unit", ["a", " ", ".", "\u0323\u0301"])
def test_a_megabyte_of_one_repeated_character(oracle_and_server, unit):
    # An algorithm that is quadratic in the length of a word would time out here.
    oracle, server = oracle_and_server
    text = unit * (2**20 // len(unit.encode()))
    assert tokenize(server, text) == oracle.encode(text).ids
