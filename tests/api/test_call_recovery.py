"""Tool calls as models really write them: with mistakes, at great length, or cut short."""

import json

import pytest

from support import tiny

PROPERTIES = {
    "file": {"type": "string"},
    "text": {"type": "string"},
    "mode": {"type": "integer"},
    "limit": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
    "env": {"type": "object"},
}
SAVE = {"name": "save", "parameters": {"type": "object", "properties": PROPERTIES}}
CALL = '{"name": "save", "arguments": {"mode": 2}}'
REJECTED = 'Maybe <tool_call>{"name": "save", "arguments": {"mode": 7}}</tool_call> No.'
QUOTE = '<|"|>'
SPECIAL = ["<|python_tag|>", "<|tool_call>", "<tool_call|>", QUOTE]

# For each format, scripts whose pieces are one token each, and the reasoning, content and arguments
# that they must give.
SCRIPTS = {
    "hermes": [
        (
            ["<think>\nSaving now.\n", f"<tool_call>{CALL}</tool_call>"],
            "Saving now.",
            "",
            {"mode": 2},
        ),
        (
            [f"<think>{REJECTED}", f"<tool_call>{CALL}</tool_call>", "</think>"],
            REJECTED,
            "",
            {"mode": 2},
        ),
        (
            ["Before. ", f"<tool_call>{CALL}</tool_call>", " After."],
            "",
            "Before. After.",
            {"mode": 2},
        ),
        ([f"<tool_call>[{CALL}]</tool_call>"], "", "", {"mode": 2}),
        (
            ['<tool_call>{"name": "save", "arguments": {"text": "a', '\nb"}}</tool_call>'],
            "",
            "",
            {"text": "a\nb"},
        ),
    ],
    "llama3_json": [(["Saving.", "<|python_tag|>", CALL], "", "Saving.", {"mode": 2})],
    "qwen3_coder": [
        (
            [
                "<function=save>\n<parameter=file>\ntodo.md\n<parameter=mode>\n2\n</parameter>\n",
                "<parameter=text>\n</tool_call>\n</parameter>\n",
                "<parameter=limit>\nNone\n</parameter>\n</function>",
            ],
            "",
            "",
            {"file": "todo.md", "mode": 2, "text": "</tool_call>", "limit": None},
        )
    ],
    "gemma4": [
        (
            [
                "<|channel>thought\nHm.<channel|>",
                "<|tool_call>",
                'call:save{env:{"TZ": "UTC"}}',
                "<tool_call|>",
            ],
            "Hm.",
            "",
            {"env": {"TZ": "UTC"}},
        )
    ],
    "glm47": [
        (
            ["<tool_call>save<arg_key>mode</arg_key>", "<arg_value>2</tool_call>"],
            "",
            "",
            {"mode": 2},
        )
    ],
    "pythonic": [(["[save(mode='2', ", "limit=None)]"], "", "", {"mode": 2, "limit": None})],
}
# For each format, what comes before and after the characters of the argument `text`.
AROUND_TEXT = {
    "hermes": ('<tool_call>{"name": "save", "arguments": {"text": "', '"}}'),
    "llama3_json": ('{"name": "save", "parameters": {"text": "', '"}}'),
    "qwen3_coder": ("<function=save>\n<parameter=text>\n", "\n</parameter>\n</function>"),
    "gemma4": (f"call:save{{text:{QUOTE}", f"{QUOTE}}}"),
    "glm47": ("<tool_call>save<arg_key>text</arg_key><arg_value>", "</arg_value></tool_call>"),
    "pythonic": ("[save(text='", "')]"),
}
# For each format, a call that would lose or swallow an argument if it were completed, and the
# arguments and content that it must give.
BROKEN = {
    "hermes": (
        '<tool_call>{"name": "save", "arguments": {"env": {}}, "text": "a"}}',
        '{"env": {}',
        '"text": "a"}}',
    ),
    "llama3_json": (
        '{"name": "save", "parameters": {"text": "echo "}" done"}}',
        '{"text": "echo "',
        '" done"}}',
    ),
    "qwen3_coder": (
        '<function=save><parameter=file>a</parameter><parameter name="mode">2</function>',
        '{"file": "a"',
        '<parameter name="mode">2</function>',
    ),
    "gemma4": (f"call:save{{file:{QUOTE}a{QUOTE}}},mode:2}}", '{"file": "a"', ",mode:2}"),
    "glm47": (
        "<tool_call>save<arg_key>file</arg_key><arg_value>a</arg_value><arg_key>text</arg_key>b",
        '{"file": "a"',
        "<arg_key>text</arg_key>b",
    ),
    "pythonic": ("[save(file='a', mode=60*60)]", '{"file": "a", "mode": 60*60', ")]"),
}
SENTENCES = ["Once upon a time. ", "There was a file. ", "It was saved."]


class ScriptedServer:
    """A server of a random model, which can be made to write any of `words` in any order."""

    def __init__(self, launch, folder, name, words):
        # Gemma's template closes the thought channel when thinking is off.
        template = "{# </think> #}." if name != "gemma4" else "<|channel>thought\n<channel|>"
        words = [word for word in dict.fromkeys(words) if word not in SPECIAL]
        self.tokenizer = tiny.build_byte_model(folder, words, SPECIAL, template)
        server = launch.serve(folder, load_format="dummy", tool_call_parser=name)
        self.client = launch.enter_context(server.openai())

    def fields(self, script):
        """Returns a chat in which the model writes `script`."""
        ids = [self.tokenizer.token_to_id(piece) for piece in [*script, "<eos>"]]
        # Each piece is the likeliest token until the penalty rules it out.
        return {
            "model": "",
            "messages": [{"role": "user", "content": ""}],
            "tools": [{"type": "function", "function": SAVE}],
            "logit_bias": {id: 100 - 10 * i for i, id in enumerate(ids)},
            "temperature": 0,
            "extra_body": {"repetition_penalty": 100},
        }

    def run(self, script, **fields):
        """Returns the choice for `script`, and the pieces of arguments that a stream of it has."""
        fields |= self.fields(script)
        choice = self.client.chat.completions.create(**fields).choices[0]
        chunks = [c.choices[0] for c in self.client.chat.completions.create(**fields, stream=True)]
        pieces = [call.function.arguments for c in chunks for call in c.delta.tool_calls or []]
        assert "".join(pieces) == choice.message.tool_calls[0].function.arguments
        assert "".join(c.delta.content or "" for c in chunks) == (choice.message.content or "")
        assert chunks[-1].finish_reason == choice.finish_reason
        return choice, pieces


def test_gemmas_thoughts_are_counted_with_thinking_off_and_after_text(launch, tmp_path):
    # The spaces keep these tokens out of the prompt, where the penalty would rule them out.
    thought = [" <|channel>", "thought \n", "Hm,", " yes.", " <channel|>"]
    call = ["<|tool_call>", "call:save{mode:2}", "<tool_call|>"]
    server = ScriptedServer(launch, tmp_path, "gemma4", [*thought, *call, "Hi."])
    for script in (thought + ["Hi."], ["Hi.", *thought], call + thought):
        answer = server.client.chat.completions.create(**server.fields(script))
        assert answer.choices[0].message.reasoning == "Hm, yes."
        assert answer.usage.completion_tokens_details.reasoning_tokens == len(thought)


@pytest.mark.parametrize("name", SCRIPTS)
def test_calls_are_recovered_streamed_and_never_wrongly_complete(launch, tmp_path, name):
    before, after = AROUND_TEXT[name]
    long_call = [before, *SENTENCES, after]
    words = [piece for script, *_ in SCRIPTS[name] for piece in script]
    broken_call, unfinished, rest = BROKEN[name]
    server = ScriptedServer(launch, tmp_path, name, [*words, *long_call, broken_call])

    for script, reasoning, content, arguments in SCRIPTS[name]:
        choice, pieces = server.run(script)
        assert (json.loads("".join(pieces)), choice.finish_reason) == (arguments, "tool_calls")
        assert (choice.message.model_extra.get("reasoning") or "") == reasoning
        assert (choice.message.content or "") == content

    choice, pieces = server.run([broken_call])
    assert ("".join(pieces), choice.message.content) == (unfinished, rest)
    assert choice.finish_reason == "stop"

    choice, pieces = server.run(long_call)
    assert json.loads("".join(pieces)) == {"text": "".join(SENTENCES)}
    assert choice.finish_reason == "tool_calls"
    assert SENTENCES[1] in pieces

    for script, fields, finish in [
        (long_call, {"max_tokens": 3}, "length"),
        (long_call, {"stop": "It was"}, "stop"),
        (long_call[:3], {}, "stop"),
    ]:
        choice, pieces = server.run(script, **fields)
        assert "".join(pieces) == '{"text": "' + "".join(SENTENCES[:2])
        assert choice.finish_reason == finish

    # A stop string that is the call's end marker loses nothing of the call.
    choice, pieces = server.run(long_call, stop="</tool_call>")
    assert json.loads("".join(pieces)) == {"text": "".join(SENTENCES)}
    assert choice.finish_reason == "tool_calls"
