"""The flags for adapters, pooling and logprobs, and the files that make a model pool."""

import json

import pytest
import shardwell_pb2 as pb

from support import adapters, pooling, tiny
from support.emulated import EMULATED
from support.harness import refusal, run
from support.plan import plan_size


def info(server):
    return server.stub.GetModelInfo(pb.GetModelInfoRequest())


def embedding(server):
    status, answer = server.http("/v1/embeddings", {"input": "abc"})
    assert status == 200, answer
    return answer["data"][0]["embedding"]


def list_modules(folder, *modules):
    """Writes a modules.json. Each module is a class's name, and its config or None."""
    entries = []
    for index, (name, config) in enumerate([("Transformer", None), *modules]):
        path = f"{index}_{name}" if index else ""
        entries.append({"idx": index, "path": path, "type": f"sentence_transformers.models.{name}"})
        if config is not None:
            (folder / path).mkdir(exist_ok=True)
            (folder / path / "config.json").write_text(json.dumps(config))
    (folder / "modules.json").write_text(json.dumps(entries))


def test_each_spelling_of_lora_modules(launch, llama, tmp_path):
    folder = adapters.build("llama", tmp_path / "a=b")
    entry = {"name": "b", "path": str(folder), "base_model_name": "any"}
    listed = json.dumps([entry | {"name": "c"}])
    words = ["--enable-lora", "--lora-modules", f"a={folder}", json.dumps(entry), listed]
    found = info(launch.coordinator(llama, words=words, max_loras=2))
    assert [a.name for a in found.lora_adapters] == ["a", "b", "c"] and found.max_loras == 2
    assert len({a.digest for a in found.lora_adapters}) == 1

    text = f"enable-lora: true\nlora-modules:\n  - a={folder}\n  - name: b\n    path: {folder}\n"
    (tmp_path / "serve.yaml").write_text(text)
    found = info(launch.coordinator(llama, config=tmp_path / "serve.yaml"))
    assert [a.name for a in found.lora_adapters] == ["a", "b"] and found.max_loras == 8


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("--lora-modules a=/x", "--lora-modules needs --enable-lora"),
        ("--enable-lora --lora-modules /x", "write NAME=PATH"),
        ("--enable-lora --lora-modules a=", "both a name and a path"),
        ("--enable-lora --lora-modules a=/x a=/y", "`a` is given twice"),
        ('--enable-lora --lora-modules {"name":"a"}', "`path`"),
        ("--max-loras 257", "--max-loras"),
        ("--max-lora-rank 513", "--max-lora-rank"),
        ("--logprobs-mode raw_logits", "raw_logits is not supported"),
        ("--max-logprobs 1025", "--max-logprobs"),
        ("--max-logprobs -1 --max-num-batched-tokens 100k", "--max-num-batched-tokens to be"),
        ("--runner draft", "--runner draft is not supported"),
        ("--task reward", "reward is not supported"),
        ("--runner generate --convert embed", "cannot go with"),
        ("--pooler-config.pooling_type ALL", "ALL is not supported"),
        ("--override-pooler-config.step_tag_id 3", "`step_tag_id` is not supported"),
    ],
)
def test_a_bad_flag_is_named_before_the_model_is_looked_for(line, says):
    result = run("serve", "/no/such/model", *line.split())
    assert result.returncode != 0 and says in result.stderr and "/no/such" not in result.stderr


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("--pooler-config {}", "needs --runner pooling"),
        ("--convert classify", "no `score` matrix"),
        ("--runner pooling --spec-method ngram", "--speculative-config is for generating"),
        ("--runner pooling --pooler-config.dimensions 73", "1 to the model's 72"),
        ("--runner pooling --hf-overrides.classifier_from_token+ no,yes", "not one token"),
        ("--runner pooling --hf-overrides.classifier_from_token+ a,b,c", "3 labels"),
    ],
)
def test_a_flag_that_does_not_suit_the_model_is_named(llama, line, says):
    assert says in refusal(llama, words=line.split())


def test_the_files_choose_the_runner_unless_a_flag_does(launch, tmp_path):
    model = tiny.build("llama", tmp_path / "model")
    assert info(launch.coordinator(model)).runner == "generate"
    assert info(launch.coordinator(model, task="embed")).runner == "pooling"
    list_modules(model, ("Pooling", {"pooling_mode": "lasttoken"}))
    assert info(launch.coordinator(model)).runner == "pooling"
    assert info(launch.coordinator(model, runner="generate")).runner == "generate"
    classifier = pooling.build("classifier", tmp_path / "classifier")
    assert "no output projection" in refusal(classifier, runner="generate")


def test_the_pooler_config_does_what_the_files_do_however_those_are_saved(launch, llama, tmp_path):
    config = json.dumps({"pooling_type": "MEAN", "use_activation": False})
    by_flag = embedding(launch.serve(llama, runner="pooling", pooler_config=config))
    model = tiny.build("llama", tmp_path)
    list_modules(model, ("Pooling", {"pooling_mode_mean_tokens": True}))
    for path in model / "modules.json", model / "1_Pooling/config.json":
        text = json.dumps(json.loads(path.read_text()), indent=2)
        path.write_text(text + "\n\n", encoding="utf-8-sig", newline="\r\n")
    assert embedding(launch.serve(model)) == by_flag
    overridden = launch.serve(model, pooler_config='{"pooling_type": "LAST", "normalize": true}')
    assert embedding(overridden) == embedding(launch.serve(llama, runner="pooling")) != by_flag


def test_a_logit_score_module_makes_a_reranker(launch, tmp_path):
    model = tiny.build("llama", tmp_path)
    list_modules(model, ("LogitScore", {"true_token_id": 7, "false_token_id": 3}))
    body = {"queries": "ab", "documents": "cd", "use_activation": False}
    odds = launch.serve(model).http("/score", body)[1]["data"][0]["score"]
    generator = launch.serve(model, runner="generate")
    yes, no = (generator.score("abcd" + tiny.text([id]))[-1].chosen.logprob for id in (7, 3))
    assert odds == pytest.approx(yes - no, abs=1e-4)


@pytest.mark.parametrize(
    ("module", "says"),
    [
        (("Pooling", {"pooling_mode_max_tokens": True}), "`max`"),
        (("Pooling", {"pooling_mode": ["cls", "mean"]}), "`cls+mean`"),
        (("Pooling", []), "1_Pooling/config.json must hold a JSON object"),
        (("Pooling", None), "1_Pooling/config.json"),
        (("LogitScore", {"true_token_id": tiny.VOCAB}), "not in the vocabulary"),
    ],
)
def test_a_module_that_cannot_be_served_is_named(tmp_path, module, says):
    list_modules(tiny.build("llama", tmp_path), module)
    assert says in refusal(tmp_path)


def test_a_model_on_the_hub_brings_its_modules_and_then_needs_no_hub(launch, any_hub):
    list_modules(any_hub.folder, ("Pooling", {"pooling_mode": "mean"}))
    expected = embedding(launch.serve(any_hub.folder))
    for env in any_hub.env, any_hub.env | {"HF_HUB_OFFLINE": "1"}:
        assert embedding(launch.serve("owner/embedder", env=env)) == expected


@pytest.mark.parametrize(
    "options",
    [
        {"runner": "pooling"},
        {"convert": "classify", "hf_overrides": '{"classifier_from_token": ["a", "b"]}'},
    ],
    ids=["embedder", "reranker"],
)
def test_a_plan_has_the_weights_of_a_pooling_server(launch, llama, options):
    small = {"max_num_batched_tokens": 16, "max_num_seqs": 4, "kv_cache_memory_bytes": "16MiB"}
    (rank,) = launch.serve(llama, env=EMULATED, **options | small).status().groups[0].ranks
    planned, generating = plan_size(llama, 1, **options), plan_size(llama, 1)
    assert planned["weight_bytes"] == rank.weight_bytes < generating["weight_bytes"]


def test_the_help_of_plan_has_the_flags_for_adapters_and_pooling():
    shown = run("plan", "--help").stdout.split()
    assert {"--enable-lora", "--max-loras", "--max-lora-rank", "--runner"} <= set(shown)
