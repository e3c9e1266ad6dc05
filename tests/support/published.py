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
def refusal(model=SMOLLM2):
    """Returns why a mirror of the hub withholds a model, or None if it does not.

    The hub's own client asks, so a fault in shardwell's downloads still fails the tests. So does an
    outage, unless the model is in the cache.
    """
    with contextlib.suppress(Exception):
        try:
            get_hf_file_metadata(hf_hub_url(model, "config.json"))
        except HfHubHTTPError as error:
            if (status := error.response.status_code) in (403, 404):
                return f"the hub answers HTTP {status} for {model}"
    return None


def real_model(model=SMOLLM2):
    """Returns the model's name, or skips the test if the hub withholds it."""
    if refusal(model):
        pytest.skip(refusal(model))
    return model


def tokenizer(model):
    """Returns the tokenizer of a model on the hub, or of a folder if `model` is a Path."""
    file = "tokenizer.json"
    path = model / file if isinstance(model, Path) else hf_hub_download(model, file)
    return Tokenizer.from_file(str(path))
