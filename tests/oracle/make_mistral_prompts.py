"""Writes tests/data/mistral_prompts.json: the prompts that mistral_common makes for Mistral Nemo.

pip install mistral_common
PYTHONPATH=tests python tests/oracle/make_mistral_prompts.py
"""

import copy
import json
from pathlib import Path

from mistral_common.protocol.instruct.request import ChatCompletionRequest
from mistral_common.tokens.tokenizers.base import SpecialTokenPolicy
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer

from support import histories


def prompt_of(tokenizer, messages):
    messages = [copy.deepcopy(message) for message in messages]
    # mistral_common refuses longer ids, so vLLM cuts them first.
    for message in messages:
        for call in message.get("tool_calls", []):
            call["id"] = call["id"][-9:]
        if "tool_call_id" in message:
            message["tool_call_id"] = message["tool_call_id"][-9:]
    request = ChatCompletionRequest.from_openai(messages, tools=histories.TOOLS)
    # This leaves out the check of the roles' order, which refuses some of what it can normalise.
    normal = tokenizer._instruct_request_normalizer.from_chat_completion_request(request)
    tokens = tokenizer.instruct_tokenizer.encode_instruct(normal).tokens
    return tokenizer.decode(tokens, SpecialTokenPolicy.KEEP)


if __name__ == "__main__":
    nemo = MistralTokenizer.v3(is_tekken=True)
    prompts = {name: prompt_of(nemo, messages) for name, messages in histories.HISTORIES.items()}
    path = Path(__file__).parents[1] / "data/mistral_prompts.json"
    path.write_text(json.dumps(prompts, indent=1, ensure_ascii=False) + "\n")
