"""How tokens become the text of a stream, and what ends it."""

import shutil

import pytest
import shardwell_pb2 as pb
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from support import published, tiny

LONG = {"max_tokens": 60, "ignore_eos": True}


def text_of(messages):
    """Returns all the text of a stream's messages."""
    return "".join(choice.text for message in messages for choice in message.choices)


def test_broken_characters_give_valid_text_in_every_chunk(launch, llama, tmp_path):
    # A random model over single bytes: most of its characters are cut short, or never begun.
    vocab = {token: id for id, token in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    oracle = Tokenizer(models.BPE(vocab, []))
    oracle.decoder = decoders.ByteLevel()
    oracle.save(str(tmp_path / "tokenizer.json"))
    shutil.copy(llama / "config.json", tmp_path)
    tiny.edit_json(tmp_path / "config.json", vocab_size=256)
    server = launch.serve(tmp_path, load_format="dummy")
    fields = {"temperature": 5, "seed": 1, "max_tokens": 1500, "ignore_eos": True, "logprobs": 2}

    messages = list(server.stream([1], **fields))
    choices = [message.choices[0] for message in messages]
    text = text_of(messages)
    assert text == oracle.decode([id for choice in choices for id in choice.token_ids])
    # A message has several tokens if the client has fallen behind.
    token_bytes = [entry.chosen.token_bytes for choice in choices for entry in choice.logprobs]
    assert text == b"".join(token_bytes).decode(errors="replace")
    assert any(0x7FF < ord(character) != 0xFFFD for character in text)

    _, answer = server.http("/v1/completions", {"prompt": [1]} | fields)
    assert answer["choices"][0]["text"] == text
    assert "bytes:\\x80" in answer["choices"][0]["logprobs"]["tokens"]


@pytest.mark.parametrize("speculating", [False, True])
def test_a_stop_string_cuts_the_text_and_is_never_streamed(
    launch, chat_model, chat_server, speculating
):
    server = (
        launch.serve(chat_model, speculative_config='{"method":"ngram"}')
        if speculating
        else chat_server
    )
    oracle = published.tokenizer(chat_model)
    prompt = "red green blue yellow " * 4 + "red"
    ids = list(server.generate(prompt, max_tokens=12).choices[0].token_ids)
    whole = oracle.decode(ids)
    for stop in ["een blue yel", " green", "w r"]:
        messages = list(server.stream(prompt, max_tokens=12, stop=[stop, "green tea"]))
        assert text_of(messages) == whole[: whole.index(stop)]
        unstreamed = server.generate(prompt, max_tokens=12, stop=[stop])
        choice = unstreamed.choices[0]
        assert (choice.text, choice.matched_stop) == (text_of(messages), stop)
        assert choice.finish_reason == pb.FINISH_REASON_STOP
        needed = next(n for n in range(13) if stop in oracle.decode(ids[:n]))
        assert choice.token_ids == ids[:needed]
        assert unstreamed.usage.completion_tokens == messages[-1].usage.completion_tokens == needed
    # What was held back as a possible stop is sent at the end.
    assert text_of(server.stream(prompt, max_tokens=12, stop=[whole[-4:] + "!"])) == whole


def test_every_listed_eos_stops_unless_ignored(launch, tmp_path):
    tiny.edit_json(tiny.build("llama", tmp_path) / "generation_config.json", eos_token_id=[50, 60])
    server = launch.serve(tmp_path)
    for eos in (2, 50, 60):
        forced = {"logit_bias": {eos: 100}, "max_tokens": 5}
        choice = server.generate([1], **forced).choices[0]
        assert (choice.token_ids, choice.text, choice.finish_reason) == (
            [eos],
            "",
            pb.FINISH_REASON_STOP,
        )
        choice = server.generate([1], ignore_eos=True, **forced).choices[0]
        assert (choice.token_ids, choice.finish_reason) == ([eos] * 5, pb.FINISH_REASON_LENGTH)
        ids = server.generate([1], min_tokens=3, **forced).choices[0].token_ids
        assert (len(ids), list(ids).index(eos)) == (4, 3)


def test_generation_config_gives_the_defaults(launch, tmp_path):
    tiny.edit_json(tiny.build("llama", tmp_path) / "generation_config.json", top_k=1)
    server = launch.serve(tmp_path)
    greedy = server.generate([1], **LONG).choices[0].text
    assert server.generate([1], temperature=2, **LONG).choices[0].text == greedy
    assert server.generate([1], temperature=2, top_k=0, seed=0, **LONG).choices[0].text != greedy


def test_bos_and_the_first_space_of_a_sentencepiece_text(launch, llama, tmp_path):
    oracle = Tokenizer(models.BPE({"<s>": 0, "▁": 1, "a": 2, "▁a": 3}, [("▁", "a")]))
    oracle.add_special_tokens(["<s>"])
    oracle.pre_tokenizer, oracle.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    oracle.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    oracle.save(str(tmp_path / "tokenizer.json"))
    shutil.copy(llama / "config.json", tmp_path)
    server = launch.serve(tmp_path, load_format="dummy")
    forced = {"logit_bias": {3: 100}, "max_tokens": 2}
    assert "a" + server.generate("a", **forced).choices[0].text == oracle.decode([0, 3, 3, 3])
    assert server.generate("", **forced).choices[0].text == oracle.decode([0, 3, 3])
    written = server.generate("<s> a", add_special_tokens=False, prompt_logprobs=0, max_tokens=0)
    assert written.prompt_token_ids == oracle.encode("a").ids == [0, 3]
    echo = {"prompt": "a aa", "echo": True, "logprobs": 0} | forced
    choice = server.http("/v1/completions", echo)[1]["choices"][0]
    assert (choice["text"], choice["logprobs"]["text_offset"]) == ("a aa a a", [0, 0, 1, 3, 4, 6])
    special = {"logit_bias": {0: 100}, "max_tokens": 1}
    assert server.generate("a", **special).choices[0].text == ""
    assert server.generate("a", skip_special_tokens=False, **special).choices[0].text == "<s>"
