"""Updates of the weights that meet a lost worker, and the versions that updates get by default."""

import os
import shutil
import signal

import grpc
import numpy as np
import pytest

from support import tiny
from support.accuracy import change_tensors
from support.harness import PartlyReadStream, wait_for
from support.streams import LONG_STREAMS, SAMPLED


def update(server, folder, **fields):
    return server.http("/update_weights_from_disk", {"model_path": str(folder)} | fields)


def version(server):
    return server.generate([1, 2, 3], max_tokens=2).weight_version


def fill(folder, value):
    """Sets one weight of the checkpoint in `folder`, and returns the folder."""
    change_tensors(folder, lambda tensors: tensors["model.norm.weight"].put(0, value))
    return folder


def kill(server, rank):
    pid = server.pids()[rank]
    os.kill(pid, signal.SIGKILL)
    wait_for(lambda: pid not in server.pids())


def test_weights_are_checked_even_while_no_worker_is_there(launch, llama, tmp_path):
    bad = fill(shutil.copytree(llama, tmp_path / "bad"), np.nan)
    server = launch.serve(llama, enable_admin_api=True)
    kill(server, 0)
    status, answer = update(server, bad)
    assert status == 400 and "NaN" in answer["message"]
    assert version(server) == "0"


@pytest.mark.parametrize("ranks", [1, 2])
def test_an_update_mends_a_server_whose_stream_can_never_go_on(launch, tmp_path, ranks):
    folder = tiny.build("llama", tmp_path)
    tiny.edit_json(folder / "config.json", max_position_embeddings=131072)
    server = launch.serve(folder, enable_admin_api=True, tensor_parallel_size=ranks, **LONG_STREAMS)
    stream = PartlyReadStream(server.stream([1, 2, 3], **SAMPLED))
    fill(folder, 2)
    kill(server, ranks - 1)
    assert update(server, folder)[0] == 200
    with pytest.raises(grpc.RpcError, match="send it again"):
        stream.finish()
    assert version(server) == "1"


def test_an_update_mends_a_server_whose_files_and_workers_are_gone(launch, llama, tmp_path):
    folder = shutil.copytree(llama, tmp_path / "old")
    server = launch.serve(folder, enable_admin_api=True)
    shutil.rmtree(folder)
    kill(server, 0)
    assert update(server, llama)[0] == 200
    assert version(server) == "1"


def test_a_default_version_is_none_that_has_served(launch, llama):
    server = launch.serve(llama, enable_admin_api=True)
    names = ["2", "", "40", "7", "last", ""]
    found = [update(server, llama, weight_version=name)[1]["weight_version"] for name in names]
    assert found[:-1] == ["2", "3", "40", "7", "last"] and int(found[-1]) > 40
