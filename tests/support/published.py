"""What the tests take from the model hub."""

import contextlib
import functools
from pathlib import Path

import pytest
from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url
from huggingface_hub.errors import HfHubHTTPError
from tokenizers import Tokenizer

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"


@functools.cache
def refusal():
    """Returns why a mirror of the hub withholds SmolLM2, or None if it does not.

    The hub's own client asks, so a fault in shardwell's downloads still fails the tests. So does an
    outage, unless the model is in the cache.
    """
    with contextlib.suppress(Exception):
        try:
            get_hf_file_metadata(hf_hub_url(SMOLLM2, "config.json"))
        except HfHubHTTPError as error:
            if (status := error.response.status_code) in (403, 404):
                return f"the hub answers HTTP {status} for {SMOLLM2}"
    return None


def real_model():
    """Returns SmolLM2's name, or skips the test if the hub withholds it."""
    if refusal():
        pytest.skip(refusal())
    return SMOLLM2


def tokenizer(model):
    """Returns the tokenizer of a model on the hub, or of a folder if `model` is a Path."""
    file = "tokenizer.json"
    path = model / file if isinstance(model, Path) else hf_hub_download(model, file)
    return Tokenizer.from_file(str(path))
