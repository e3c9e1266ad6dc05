"""The files beside tokenizer.json, against transformers' AutoTokenizer reading the same folder."""

import json

import pytest
import shardwell_pb2 as pb
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, processors
from transformers import AutoTokenizer

from support import tiny
from support.harness import PATIENCE, refusal

# The no-break spaces are those of a template that was copied from a web page.
TEMPLATE = (
    "{{\u00a0bos_token\u00a0}}{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}"
    "{{ x_token }}"
)
CHAT = [{"role": "user", "content": "a b"}, {"role": "assistant", "content": " b<new> a"}]
TEXTS = ["a <new> b<new>a <other> <old>", " a<s> b</s>a <eos>ab <bos><pad><x>", "<s>ab <new>s"]


def write_byte_level(folder):
    """Ids 0 to 255 are bytes, 256 is <eos>, and 257 is <old>."""
    tiny.build_byte_model(folder, words=["<old>"])


def write_sentence_piece(folder):
    """Writes a tokenizer as Llama 2's was converted, whose normalizer adds the first space."""
    tiny.build_byte_model(folder)
    words = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    words += ["▁", "a", "b", "▁a", "▁b", "ab"]
    merges = [("▁", "a"), ("▁", "b"), ("a", "b")]
    vocabulary = {word: id for id, word in enumerate(words)}
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 1)])
    tokenizer.add_special_tokens([AddedToken(word, normalized=False) for word in words[:3]])
    tokenizer.save(str(folder / "tokenizer.json"))


def token(content, **options):
    return {"content": content, "normalized": False} | options


def decoder(**tokens):
    """Returns an `added_tokens_decoder` of the byte-level tokenizer. `_258=...` adds to it."""
    listed = {"256": token("<eos>", special=True), "257": token("<old>", normalized=True)}
    return {"added_tokens_decoder": listed | {id[1:]: entry for id, entry in tokens.items()}}


LLAMA = {"tokenizer_class": "LlamaTokenizerFast"}
# Each case has a tokenizer.json, and the contents of other files.
CASES = {
    "tokens only in the decoder": (
        write_byte_level,
        {
            "tokenizer_config": decoder(
                _258=token("<new>", lstrip=True), _259=token("<other>", rstrip=True, special=True)
            )
            | {"eos_token": "<new>"}
        },
    ),
    "a gap in the ids": (write_byte_level, {"tokenizer_config": decoder(_280=token("<new>"))}),
    "other options": (
        write_byte_level,
        {"tokenizer_config": decoder(_257=token("<old>", lstrip=True, special=True))},
    ),
    "a taken id": (write_byte_level, {"tokenizer_config": decoder(_257=token("<new>"))}),
    "a renamed token": (
        write_byte_level,
        {
            "tokenizer_config": decoder(_257=token("<new>"))
            | {"tokenizer_class": "Qwen2Tokenizer", "eos_token": "<eos>"}
        },
    ),
    "special tokens that are new": (
        write_byte_level,
        {
            "tokenizer_config": {
                "x_token": "<x>",
                "additional_special_tokens": ["<other>", "<new>"],
                "pad_token": "<pad>",
                "eos_token": {"__type": "AddedToken", "content": "</s>", "rstrip": True},
                "bos_token": "b",
                "model_max_length": float("inf"),
            }
        },
    ),
    "extra special tokens by name": (
        write_byte_level,
        {"tokenizer_config": {"extra_special_tokens": {"x_token": "<x>"}}},
    ),
    "only the older files": (
        write_byte_level,
        {
            "special_tokens_map": {"bos_token": token("<bos>", lstrip=True), "eos_token": "<new>"},
            "added_tokens": {"<other>": 259, "<new>": 258, "<old>": 257},
        },
    ),
    "the map over the config": (
        write_byte_level,
        {
            "tokenizer_config": {"bos_token": "<s>", "eos_token": "<eos>"},
            "special_tokens_map": {"eos_token": "</s>", "additional_special_tokens": ["<new>"]},
        },
    ),
    "two lists, and a token with two names": (
        write_byte_level,
        {
            "tokenizer_config": {"bos_token": "<new>", "additional_special_tokens": ["<x>"]},
            "special_tokens_map": {
                "pad_token": token("<new>", lstrip=True),
                "additional_special_tokens": ["<other>"],
            },
        },
    ),
    "the decoder over the older files": (
        write_byte_level,
        {
            "tokenizer_config": decoder() | {"eos_token": "<eos>"},
            "special_tokens_map": {"eos_token": "</s>"},
            "added_tokens": {"<new>": 258},
        },
    ),
    "split special tokens": (
        write_byte_level,
        {"tokenizer_config": {"split_special_tokens": True, "eos_token": "<eos>"}},
    ),
    "add_bos_token": (
        write_byte_level,
        {"tokenizer_config": {"add_bos_token": True, "bos_token": "<eos>"}},
    ),
    "Llama's class": (
        write_sentence_piece,
        {"tokenizer_config": LLAMA | {"add_bos_token": False, "add_eos_token": True}},
    ),
    "legacy": (
        write_sentence_piece,
        {"tokenizer_config": LLAMA | {"legacy": True}, "added_tokens": {"<new>": 265}},
    ),
    "no prefix space": (
        write_sentence_piece,
        {"tokenizer_config": LLAMA | {"add_prefix_space": False}},
    ),
    "Llama's class in a Mistral": (
        write_sentence_piece,
        {
            "tokenizer_config": LLAMA | {"bos_token": "<s>", "eos_token": "</s>"},
            "config": tiny.record("mistral")["json_files"]["config.json"],
        },
    ),
}


def write_files(folder, files):
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))


def chat_tokens(server, **fields):
    status, answer = server.http("/tokenize", {"messages": CHAT} | fields)
    assert status == 200, answer
    return answer["tokens"]


@pytest.mark.parametrize("case", CASES)
def test_ids_equal_transformers(launch, tmp_path, case):
    write_tokenizer, files = CASES[case]
    write_tokenizer(tmp_path)
    write_files(tmp_path, files)
    tiny.edit_json(tmp_path / "config.json", vocab_size=300, eos_token_id=None)
    (tmp_path / "chat_template.jinja").write_text(TEMPLATE)
    oracle = AutoTokenizer.from_pretrained(tmp_path)
    server = launch.coordinator(tmp_path, load_format="dummy")
    for text in TEXTS:
        ids = oracle.encode(text)
        assert server.http("/tokenize", {"prompt": text})[1]["tokens"] == ids
        decoded = server.stub.Detokenize(pb.DetokenizeRequest(token_ids=ids), timeout=PATIENCE)
        assert decoded.text == oracle.decode(ids)
    assert chat_tokens(server) == oracle.apply_chat_template(CHAT, return_dict=False)
    info = server.stub.GetModelInfo(pb.GetModelInfoRequest(), timeout=PATIENCE)
    assert list(info.eos_token_ids) == ([oracle.eos_token_id] if oracle.eos_token else [])
    assert ("does not fit" in server.log) == (case in ("a gap in the ids", "a taken id"))


@pytest.mark.parametrize("file", ["tokenizer_config", "special_tokens_map"])
def test_the_tokenizers_eos_token_ends_generation(launch, tmp_path, tiny_server, file):
    prompt = tiny.prompt(20)
    plain = list(tiny_server.generate(prompt, max_tokens=8).choices[0].token_ids)
    folder = tiny.build("llama", tmp_path)
    eos = Tokenizer.from_file(str(folder / "tokenizer.json")).id_to_token(plain[3])
    write_files(folder, {file: {"eos_token": eos}})
    server = launch.serve(folder, tensor_parallel_size=2, kv_cache_dtype="float32")
    stopped = server.generate(prompt, max_tokens=8).choices[0].token_ids
    assert stopped == plain[: plain.index(plain[3]) + 1]


def test_new_tokens_are_generated_and_special_ones_are_left_out_of_the_text(launch, tmp_path):
    write_byte_level(tmp_path)
    listed = decoder(_258=token("<new>"), _259=token("<other>", special=True), _260=token("<x>"))
    write_files(tmp_path, {"tokenizer_config": listed | {"x_token": "<x>", "pad_token": "<pad>"}})
    tiny.edit_json(tmp_path / "config.json", vocab_size=300)
    oracle = AutoTokenizer.from_pretrained(tmp_path)
    server = launch.serve(tmp_path, load_format="dummy")
    for id in range(257, 262):
        body = {"prompt": "a", "max_tokens": 1, "logit_bias": {id: 100}}
        (choice,) = server.http("/v1/completions", body)[1]["choices"]
        assert choice["text"] == oracle.decode([id], skip_special_tokens=True)


def test_a_token_that_the_model_has_no_embedding_for_is_refused(launch, tmp_path):
    write_files(tiny.build("llama", tmp_path), {"tokenizer_config": {"pad_token": "<pad>"}})
    status, answer = launch.serve(tmp_path).http("/v1/completions", {"prompt": "a<pad>"})
    assert (status, str(tiny.VOCAB) in answer["error"]["message"]) == (400, True)


def named(**templates):
    return {"chat_template": [{"name": name, "template": t} for name, t in templates.items()]}


@pytest.mark.parametrize(
    ("files", "prompts"),
    [
        ({"chat_template.json": {"chat_template": "P"}}, "PP"),
        ({"chat_template.json": {"chat_template": "P"}, "chat_template.jinja": "\ufeffJ"}, "JJ"),
        ({"tokenizer_config.json": named(default="D", tool_use="T", rag="R")}, "DT"),
        (
            {
                "tokenizer_config.json": {"chat_template": "C"},
                "chat_template.json": {"chat_template": "P"},
                "additional_chat_templates/tool_use.jinja": "T",
            },
            "CT",
        ),
    ],
)
def test_templates_are_found_wherever_they_are_saved(launch, llama, tmp_path, files, prompts):
    """They come with the tokenizer, which here has a folder of its own."""
    tiny.write_tokenizer(tmp_path)
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
    server = launch.coordinator(llama, tokenizer=tmp_path)
    tools = [{"type": "function", "function": {"name": "f"}}]
    assert chat_tokens(server) + chat_tokens(server, tools=tools) == [ord(c) - 33 for c in prompts]


def test_the_tokenizer_flag_replaces_the_models_own(launch, llama, tmp_path):
    assert f"{tmp_path} has no tokenizer.json" in refusal(llama, tokenizer=tmp_path)
    tiny.write_tokenizer(tmp_path, ids=range(90))
    write_files(tmp_path, {"added_tokens": {"<new>": 90}})
    server = launch.coordinator(llama, tokenizer=tmp_path)
    assert server.http("/tokenize", {"prompt": "!<new>"})[1]["tokens"] == [0, 90]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("tokenizer_config.json", '{"eos_token": "a",}', "tokenizer_config.json: not valid JSON"),
        ("tokenizer_config.json", '{"added_tokens_decoder": {"x": "a"}}', '"x" is not a token id'),
        ("special_tokens_map.json", '{"eos_token": {}}', "special_tokens_map.json: `eos_token`"),
        ("added_tokens.json", '["a"]', "added_tokens.json: it must be a JSON object"),
        ("tokenizer.json", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_malformed_file_is_refused_by_name(tmp_path, name, text, message):
    (tiny.build("llama", tmp_path) / name).write_text(text)
    assert message in refusal(tmp_path)


@pytest.mark.parametrize(
    "text",
    ["", "\ufeff\r\n", '{"sep_token": false, "eos_token": 2, "additional_special_tokens": [null]}'],
)
def test_an_empty_file_and_a_value_that_is_no_token_change_nothing(launch, llama, tmp_path, text):
    tiny.write_tokenizer(tmp_path)
    for name in ("tokenizer_config.json", "special_tokens_map.json"):
        (tmp_path / name).write_text(text)
    server = launch.coordinator(llama, tokenizer=tmp_path)
    assert server.http("/tokenize", {"prompt": "false2"})[1]["tokens"] == [
        ord(c) - 33 for c in "false2"
    ]
    assert ('"sep_token" is skipped' in server.log) == ("sep_token" in text)


def test_a_link_that_leads_nowhere_is_not_taken_for_an_absent_file(tmp_path):
    (tiny.build("llama", tmp_path) / "chat_template.jinja").symlink_to("../../blobs/0")
    assert "chat_template.jinja is a link that leads nowhere" in refusal(tmp_path)
