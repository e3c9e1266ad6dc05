"""How tools/commit and tools/build name the commit, tried in small repositories of their own."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support.harness import ROOT

SOURCES = ["base", "cache_store", "checkpoint", "cli", "coordinator", "kernels", "model", "proto"]
SOURCES += ["text", "third_party", "worker", ".bazelrc", "WORKSPACE", "BUILD", "README.md"]


@pytest.fixture(autouse=True)
def plain_git(monkeypatch):
    """Keeps the user's own settings for git out of force."""
    for name in [name for name in os.environ if name.startswith(("GIT_", "SHARDWELL_COMMIT"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_SYSTEM", os.devnull)


def output(*words, **env):
    return subprocess.check_output(words, text=True, env=os.environ | env).strip()


def commit(tree):
    """Commits all changes in `tree`, and returns the commit's hash."""
    git = ["git", "-C", tree, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    output(*git, "commit", "--quiet", "--allow-empty", "--all", "--message", "Test")
    return output(*git, "rev-parse", "HEAD")


@pytest.fixture
def tree(tmp_path):
    """A repository with the two scripts, and an empty file for each source that they look at."""
    tree = tmp_path / "a tree"
    shutil.copytree(ROOT / "tools/setup/env", tree / "tools/setup/env")
    for name in (".gitattributes", "tools/build", "tools/commit", "tools/setup/toolchain.sh"):
        shutil.copy(ROOT / name, tree / name)
    for name in SOURCES:
        (tree / name).touch()
    output("git", "init", "--quiet", tree)
    output("git", "-C", tree, "add", ".")
    return tree


def test_only_a_change_to_a_tracked_file_makes_it_dirty(tree):
    head_commit = commit(tree)
    (tree / "notes").touch()
    assert output(tree / "tools/commit") == head_commit
    (tree / "README.md").write_text("changed")
    assert output(tree / "tools/commit") == head_commit + "-dirty"


def test_another_users_repository_is_read(tree):
    head_commit = commit(tree)
    foreign = {"GIT_TEST_ASSUME_DIFFERENT_OWNER": "1"}
    assert output(tree / "tools/commit", **foreign) == head_commit


def test_a_tree_without_git_does_not_take_the_enclosing_commit(tree):
    head_commit = commit(tree)
    output("git", "-C", tree, "archive", "--prefix=exported/", "--output=source.tar", "HEAD")
    output("tar", "-C", tree, "-xf", tree / "source.tar")
    copy = shutil.copytree(tree / "tools", tree / "copy/tools")
    assert commit(tree) != head_commit
    assert output(tree / "exported/tools/commit") == head_commit
    assert output(copy / "commit") == "unknown"
    assert output(copy / "commit", SHARDWELL_COMMIT="v1-abc") == "v1-abc"
    with pytest.raises(subprocess.CalledProcessError):
        output(copy / "commit", SHARDWELL_COMMIT='a"b')


def test_a_new_commit_is_built_though_no_source_changed(tree):
    bazel = tree / "tools/bazel"
    script = (
        "mkdir -p bazel-bin/cli; echo $SHARDWELL_COMMIT | tee -a builds >bazel-bin/cli/shardwell"
    )
    library = "bazel-bin/kernels/cuda/runtime/native"  # Asked for on a host that has a GPU.
    bazel.write_text(
        f"#!/bin/sh\n{script}\nmkdir -p {library}; touch {library}/libshardwell_cuda.so\n"
    )
    bazel.chmod(0o755)
    commits = []
    for _ in range(2):
        commits.append(commit(tree))
        for _ in range(2):
            assert Path(output(tree / "tools/build")).read_text().strip() == commits[-1]
    assert (tree / "builds").read_text().split() == commits
