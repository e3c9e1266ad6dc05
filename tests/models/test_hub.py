"""Downloads, from a hub of our own on loopback."""

import time
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

from support import tiny
from support.harness import refusal, wait_for
from support.hub import COMMIT, NAME, Hub


@pytest.fixture
def hub(tmp_path):
    hub = Hub(tmp_path)
    yield hub
    hub.close()


def test_ranks_share_one_download_that_hugging_face_can_use(launch, hub):
    launch.serve(NAME, env=hub.env, tensor_parallel_size=3)
    assert len(hub.downloads()) == 1
    path = Path(
        hf_hub_download(
            NAME, "model.safetensors", cache_dir=hub.home / "hub", local_files_only=True
        )
    )
    assert path.read_bytes() == (hub.folder / "model.safetensors").read_bytes()


def test_hugging_faces_download_is_used_offline(launch, hub):
    offline = hub.env | {"HF_HUB_OFFLINE": "1"}
    assert "HF_HUB_OFFLINE" in refusal(NAME, env=offline)
    assert hub.requests == []
    for file in ["config.json", "tokenizer.json", "model.safetensors"]:
        hf_hub_download(NAME, file, endpoint=hub.url, cache_dir=hub.home / "hub", token=False)
    hub.requests.clear()
    launch.serve(NAME, env=offline)
    assert hub.requests == []


def test_a_sharded_model_starts_from_the_cache_when_the_hub_is_down(launch, hub, tmp_path):
    hub.folder = tiny.build("llama_sharded_bf16", tmp_path / "sharded")
    options = {"env": hub.env, "revision": "v1", "download_dir": tmp_path / "models"}
    launch.serve(NAME, **options)
    assert len(hub.downloads()) > 1
    assert (tmp_path / "models/models--owner--model/refs/v1").read_text() == COMMIT
    hub.close()
    assert "using the cached copy" in launch.serve(NAME, **options).log


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_a_broken_download_resumes(launch, hub, honours_ranges):
    hub.breaks_at, hub.honours_ranges = 50_000, honours_ranges
    assert "run again to resume" in refusal(NAME, env=hub.env)
    hub.breaks_at = None
    launch.serve(NAME, env=hub.env)
    assert hub.downloads()[-1]["Range"] == "bytes=50000-"


def test_hosts_that_share_the_cache_share_a_fingerprint(launch, hub, tmp_path):
    """The fingerprint is remembered by the blob's name, since device numbers differ by host."""
    env = hub.env | {"XDG_CACHE_HOME": str(tmp_path)}
    launch.serve(NAME, env=env)
    blob = next(hub.home.rglob("model.safetensors")).resolve()
    # The fingerprint of a file that has just changed is not remembered.
    wait_for(lambda: time.time() > blob.stat().st_ctime + 4)
    launch.serve(NAME, env=env)
    pattern = f"shardwell/fingerprints/{blob.name}-{blob.stat().st_ino}-*"
    wait_for(lambda: list(tmp_path.glob(pattern)))


def test_a_large_download_shows_progress(launch, hub):
    weights = hub.folder / "model.safetensors"
    weights.write_bytes(bytes(3_000_000))
    server = launch.coordinator(NAME, command="serve", env=hub.env, log_format="json")
    server.wait_for_log(r'"message":"downloading model.safetensors: 3 of 3 MB \(100%\)"')
    assert server.process.wait() == 1


def test_a_corrupt_download_is_thrown_away(launch, hub):
    hub.corrupts = True
    assert "wrong size or SHA-256" in refusal(NAME, env=hub.env)
    hub.corrupts = False
    launch.serve(NAME, env=hub.env)


def test_the_token_goes_to_the_hub_and_not_to_the_cdn(launch, hub):
    hub.token = "secret"
    assert "set HF_TOKEN" in refusal(NAME, env=hub.env)
    launch.serve(NAME, env=hub.env | {"HF_TOKEN": "secret"})
    assert ["Authorization" in headers for headers in hub.downloads()] == [False]


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("config.json", {"model_type": "mamba"}, "`mamba` is not supported"),
        (
            "config.json",
            {"quantization_config": {"quant_method": "gptq"}},
            '"gptq" is not supported',
        ),
        (
            "config.json",
            {"rope_parameters": {"rope_type": "longrope"}},
            "`longrope` is not supported",
        ),
        ("tokenizer.json", {"normalizer": {"type": "Nmt"}}, "`Nmt` is not supported"),
    ],
)
def test_what_is_unsupported_is_refused_before_the_weights(hub, file, changes, message):
    tiny.edit_json(hub.folder / file, **changes)
    assert message in refusal(NAME, env=hub.env)
    assert not any("safetensors" in file for _, file, _, _ in hub.requests)


def test_a_proxys_404_is_not_remembered(launch, hub, tmp_path):
    published, hub.folder, hub.is_a_proxy = hub.folder, tmp_path, True
    env = hub.env | {"HOME": str(tmp_path), "HF_HOME": "~/home"}
    assert "HTTP 404 for config.json" in refusal(NAME, env=env, revision=COMMIT)
    hub.folder = published
    launch.serve(NAME, env=env, revision=COMMIT)
    assert (hub.home / "hub/models--owner--model/snapshots" / COMMIT).is_dir()


def test_wrong_names_are_refused(hub):
    assert "check the name and revision" in refusal(NAME, env=hub.env, revision="nope")
    assert "neither a folder here nor a hub name" in refusal("../nowhere/model", env=hub.env)
    assert "give the folder" in refusal(hub.folder / "config.json", env=hub.env)
