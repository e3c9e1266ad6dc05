"""How the tests are shared among pytest-xdist's workers, and the workers among the cores.

Tests run in groups. One worker runs a whole group, so the group's costly fixtures are made once.

Each worker, with every process that it starts, is confined to cores of its own. Ranks wait for each
other by spinning and yielding, so a busy neighbour on their core would cost them a time slice for
each wait. A server sizes its threads by its affinity, and no test can make another miss a deadline.
"""

import os

import pytest

# A test that uses one of these fixtures is in the fixture's group. The first match counts.
# The group "checkout" holds all that runs Bazel, or listens on the default ports.
GROUP_OF_FIXTURE = {
    "archive": "checkout",
    "bundle": "checkout",
    "kubeconfig": "kubernetes",
    "chat_server": "chat_server",
}

# These groups start first and in this order, so that no long one is left to run alone at the end.
LONGEST_GROUPS = [
    "checkout",
    "kubernetes",
    "test_cuda",
    "test_self_check",
    "test_failover",
    "chat_server",
    "test_same_tokens",
    "test_models",
    "test_tokenizer",
]

# More workers than this would only wait for the longest group.
MAX_WORKERS = 8


def worker_count():
    """Returns the number of workers for `-n auto`. Each gets two cores if there are enough."""
    cores = len(os.sched_getaffinity(0))
    return cores if cores < 4 else min(cores // 2, MAX_WORKERS)


def cores_of_worker(index, workers, cores):
    """Returns one worker's share of `cores`. With more workers than cores, some share a core."""
    first, end = (len(cores) * i // workers for i in (index, index + 1))
    return sorted(cores)[first : max(end, first + 1)]


def group_of(item):
    """Returns the group that a test's marker names, or its fixture's group, or its module's."""
    if marker := item.get_closest_marker("xdist_group"):
        return marker.args[0]
    for fixture, group in GROUP_OF_FIXTURE.items():
        if fixture in item.fixturenames:
            return group
    return item.path.stem


class WorkerPlugin:
    """Groups, orders and confines the tests in one of pytest-xdist's workers."""

    def __init__(self, worker_input):
        index = int(worker_input["workerid"].removeprefix("gw")) % worker_input["workercount"]
        self._all_cores = os.sched_getaffinity(0)
        self._own_cores = cores_of_worker(index, worker_input["workercount"], self._all_cores)

    # pytest-xdist's own hook reads the markers, so this one must come before it.
    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items):
        for item in items:
            item.add_marker(pytest.mark.xdist_group(group_of(item)))
        places = {group: place for place, group in enumerate(LONGEST_GROUPS)}
        items.sort(key=lambda item: places.get(group_of(item), len(places)))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self):
        os.sched_setaffinity(0, self._own_cores)
