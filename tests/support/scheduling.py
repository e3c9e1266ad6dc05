"""How the tests are shared among pytest-xdist's workers, and the workers among the cores.

Tests run in groups. One worker runs a whole group, so the group's costly fixtures are made once.

Each worker, with every process that it starts, is confined to cores of its own. Ranks wait for each
other by spinning and yielding, so a busy neighbour on their core would cost them a time slice for
each wait. A server sizes its threads by its affinity, and no test can make another miss a deadline.
"""

import contextlib
import os
from pathlib import Path

import pytest

# A test that uses one of these fixtures is in the fixture's group. The first match counts.
# The group "checkout" holds all that runs Bazel, or listens on the default ports.
GROUP_OF_FIXTURE = {
    "archive": "checkout",
    "bundle": "checkout",
    "kubeconfig": "kubernetes",
    "chat_server": "chat_server",
    "agent_server": "test_http_apis",
}

# These groups start first and in this order, so that no long one is left to run alone at the end.
LONGEST_GROUPS = [
    "checkout",
    "test_cuda",
    "test_self_check",
    "test_quantized",
    "test_failover",
    "kubernetes",
    "test_tokenizer",
    "test_any_size",
    "test_hybrid",
    "test_models",
    "test_rounding",
    "test_lora",
    "chat_server",
    "test_overload",
    "test_same_tokens",
    "test_s3",
    "test_structured",
    "test_load",
    "test_reuse",
]

# More workers than this would only wait for the longest group.
MAX_WORKERS = 8


def usable_cores():
    """Returns the number of cores in this process's affinity, capped by its cgroup's CPU quota."""
    cores = len(os.sched_getaffinity(0))
    # The file is missing without cgroup v2, and its quota is "max" if there is no limit.
    with contextlib.suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, max(1, quota // period))
    return cores


def worker_count():
    """Returns the number of workers for `-n auto`. Each gets two cores if there are enough."""
    cores = usable_cores()
    return cores if cores < 4 else min(cores // 2, MAX_WORKERS)


def confine_worker(index, workers):
    """Confines this thread, and all that it starts, to one worker's share of the cores."""
    cores = sorted(os.sched_getaffinity(0))
    first, end = (len(cores) * i // workers for i in (index, index + 1))
    # With more workers than cores, some share one.
    os.sched_setaffinity(0, cores[first : max(end, first + 1)])


def group_of(item):
    """Returns the group that a test's marker names, or its fixture's group, or its module's."""
    if marker := item.get_closest_marker("xdist_group"):
        return marker.args[0]
    for fixture, group in GROUP_OF_FIXTURE.items():
        if fixture in item.fixturenames:
            return group
    return item.path.stem


def group_and_order(items):
    """Marks each test with its group for pytest-xdist, and puts the longest groups first."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group(group_of(item)))
    places = {group: place for place, group in enumerate(LONGEST_GROUPS)}
    items.sort(key=lambda item: places.get(group_of(item), len(places)))
