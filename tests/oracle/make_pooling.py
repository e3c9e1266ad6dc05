"""Writes tests/data/pooling/, from sentence-transformers and transformers.

pip install torch transformers peft sentence-transformers
HF_HUB_OFFLINE=1 PYTHONPATH=tests python tests/oracle/make_pooling.py
"""

import json
import tempfile
from pathlib import Path

import peft
import torch
import transformers as hf
from make_adapters import lora, save_adapter
from recording import describe_folder, fill, load, write
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tokenizers import Tokenizer, processors

from support import pooling, tiny

EOS = 2
# These are the forms in which Qwen3-Embedding was published.
OLD_MODULES = [
    {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{type}"}
    for i, (path, type) in enumerate(
        [("", "Transformer"), ("1_Pooling", "Pooling"), ("2_Normalize", "Normalize")]
    )
]
OLD_MODES = ["cls_token", "mean_tokens", "max_tokens", "mean_sqrt_len_tokens"]
OLD_MODES += ["weightedmean_tokens", "lasttoken"]


def old_pooling(mode):
    switches = {f"pooling_mode_{name}": name == mode for name in OLD_MODES}
    config = {"word_embedding_dimension": 56, **switches, "include_prompt": True}
    return {"1_Pooling/config.json": config}


# Each of these has some files in place of those that sentence-transformers saved.
CHANGES = {
    "last_token_published": old_pooling("lasttoken") | {"modules.json": OLD_MODULES},
    "mean_unnormalized": old_pooling("mean_tokens") | {"modules.json": OLD_MODULES[:2]},
    "first_token": {"1_Pooling/config.json": {"embedding_dimension": 56, "pooling_mode": "cls"}},
}


def rounded(rows):
    return torch.as_tensor(rows).double().round(decimals=6).tolist()


def save_qwen3(auto_class, folder, appends_eos=False, **options):
    """Saves the tiny Qwen3 with another head, or with none."""
    with tempfile.TemporaryDirectory() as temporary:
        source = tiny.build("qwen3", Path(temporary))
        config = hf.AutoConfig.from_pretrained(source, **options)
        tokenizer = Tokenizer.from_file(str(source / "tokenizer.json"))
    auto_class.from_config(config).save_pretrained(folder)
    fill(folder / "model.safetensors", tiny.weight)
    end = tiny.text([EOS])
    if appends_eos:
        tokenizer.post_processor = processors.TemplateProcessing(
            single=f"$A {end}", special_tokens=[(end, EOS)]
        )
    hf.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token=end).save_pretrained(folder)
    return folder


def embed(model):
    return {"embeddings": rounded(model.encode(pooling.TEXTS, batch_size=1))}


def make_embedders(temporary):
    bare = save_qwen3(hf.AutoModel, temporary / "bare", appends_eos=True)
    parts = [modules.Transformer(str(bare)), modules.Pooling(56, "lasttoken"), modules.Normalize()]
    folder = temporary / "saved"
    SentenceTransformer(modules=parts).save(str(folder))
    model = SentenceTransformer(str(folder))
    ids = model.tokenizer(pooling.TEXTS)["input_ids"]
    assert ids == [[*text, EOS] for text in pooling.INPUT_IDS]
    cut = model.encode(pooling.TEXTS, batch_size=1, truncate_dim=8, normalize_embeddings=True)
    record = describe_folder(folder) | embed(model) | {"first_8_dimensions": rounded(cut)}
    write("pooling/last_token", record)

    for name, files in CHANGES.items():
        changed = pooling.build("last_token", temporary / name)
        for file, content in files.items():
            (changed / file).write_text(json.dumps(content))
        record = {"changes": "last_token", "json_files": files, "safetensors": {}}
        write(f"pooling/{name}", record | embed(SentenceTransformer(str(changed))))

    adapter, config = temporary / "adapter", lora(task_type="FEATURE_EXTRACTION")
    record = save_adapter(hf.AutoModel.from_pretrained(folder), config, adapter)
    adapted = peft.PeftModel.from_pretrained(hf.AutoModel.from_pretrained(folder), adapter)
    write("pooling/adapter", record | {"embeddings": last_states(adapted, ids)})


def last_states(model, inputs):
    states = [model(torch.tensor([ids])).last_hidden_state[0, -1] for ids in inputs]
    return rounded(torch.nn.functional.normalize(torch.stack(states)))


def make_families(temporary):
    models = {name: load(tiny.build(name, temporary / name)) for name in pooling.FAMILIES}
    states = {name: last_states(m.get_decoder(), pooling.INPUT_IDS) for name, m in models.items()}
    write("pooling/families", states)


def make_rerankers(temporary):
    classes = hf.AutoModelForSequenceClassification
    folder = save_qwen3(classes, temporary / "classifier", num_labels=1)
    pairs = [(pooling.QUERY, text) for text in pooling.TEXTS]
    # transformers pools the last token that is not padding.
    assert all(ids[-1] != EOS for ids in pooling.INPUT_IDS)
    scores = CrossEncoder(str(folder)).predict(pairs, batch_size=1)
    write("pooling/classifier", describe_folder(folder) | {"scores": rounded(scores)})

    source = tiny.build("qwen3", temporary / "language")
    model, tokenizer = load(source), Tokenizer.from_file(str(source / "tokenizer.json"))
    logits = [model(torch.tensor([tokenizer.encode("".join(p)).ids])).logits[0, -1] for p in pairs]
    yes = torch.stack(logits)[:, pooling.LABEL_TOKENS].softmax(-1)[:, 1]
    write("pooling/label_tokens", {"scores": rounded(yes)})


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    for make in make_embedders, make_families, make_rerankers:
        with tempfile.TemporaryDirectory() as temporary:
            make(Path(temporary))
