"""An untrained chat model, for where the hub withholds SmolLM2.

It has SmolLM2's widths and GPT-2's real tokenizer. Its layers are random, but its lm_head makes
each token of a phrase follow the one before, so it gives the few answers that tests expect.
"""

import itertools
import json

import numpy as np
from safetensors.numpy import save_file

from support import published, tiny

HIDDEN, KV, MLP, LAYERS = 576, 192, 1536, 12
PHRASES = ["\nThe capital of France is Paris.<|end|>", " red green blue yellow red", ", two one,"]
TEMPLATE = (
    "<|turn|>system\nYou are a stand-in for a trained assistant.<|end|>"
    "{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)


def build(folder):
    tokenizer = published.tokenizer(published.GPT2)
    tokenizer.add_special_tokens(["<|turn|>", "<|end|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    vocab = tokenizer.get_vocab_size()
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "hidden_size": HIDDEN,
        "intermediate_size": MLP,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
        "max_position_embeddings": 8192,
        "vocab_size": vocab,
        "eos_token_id": tokenizer.token_to_id("<|end|>"),
    }
    (folder / "config.json").write_text(json.dumps(config))

    tensors = tiny.llama_weights(vocab, LAYERS, HIDDEN, MLP, queries=HIDDEN, keys=KV)
    tensors["model.norm.weight"] = np.ones(HIDDEN)
    embedding, lm_head = tensors["model.embed_tokens.weight"], tensors["lm_head.weight"]
    for phrase in PHRASES:
        for token, following in itertools.pairwise(tokenizer.encode(phrase).ids):
            lm_head[following] = 25 * embedding[token]
    # This is large enough that a token's embedding is still most of the last layer's output.
    embedding *= 100
    halves = {name: tensor.astype(np.float16) for name, tensor in tensors.items()}
    save_file(halves, folder / "model.safetensors")
    return folder
