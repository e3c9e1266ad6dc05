"""Takes pods through their whole life, so that the real controllers can scale and roll them out.

kubelet.py starts pods when a test says so. This does it by itself, in a thread, and also reports
their readiness, restarts them, runs their preStop hooks, and keeps a Service's endpoints.
"""

import contextlib
import dataclasses
import datetime
import signal
import threading
import time

# The chart's hooks and probes take this share of the seconds that they state.
HASTE = 0.4
# The seconds for which a Service still sends connections to a pod that is told to stop.
ENDPOINT_LAG = 2 * HASTE
# A pod is reported as ready since this long ago, which leaves two seconds of minReadySeconds.
HEAD_START = datetime.timedelta(seconds=28)


@dataclasses.dataclass
class State:
    """What is known of one pod. The times are those of time.monotonic()."""

    ready: bool = False
    last_passed: float = 0
    told_to_stop: float = float("inf")
    signalled: bool = False


class Lifecycle(contextlib.AbstractContextManager):
    """Runs the pods of `node`'s namespace while it is entered. They die with its thread."""

    def __init__(self, node):
        self._node, self._states, self._error = node, {}, None
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._run)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()
        if self._error:
            raise self._error

    def endpoints(self, service):
        """Returns the pods to which a Service would send a new connection."""
        if self._error:
            raise self._error
        states = self._states.copy()
        pods = [pod for pod in self._node.selected_by(service) if pod in states] if states else []
        lagging = time.monotonic() - ENDPOINT_LAG
        return [pod for pod in pods if states[pod].ready and states[pod].told_to_stop > lagging]

    def _run(self):
        try:
            while not self._done.wait(0.25):
                items = {item["metadata"]["name"]: item for item in self._node.client.items("pods")}
                for pod in self._node.start_new(items.values()):
                    # The API server deletes a pod at once unless it is bound to a node.
                    binding = {"metadata": {"name": pod.name}, "target": {"name": "node"}}
                    self._call("POST", pod, "/binding", binding)
                    self._states[pod] = State()
                for pod, state in list(self._states.items()):
                    item = items.get(pod.name)
                    if item is None or "deletionTimestamp" in item["metadata"]:
                        self._stop(pod, state)
                    else:
                        self._keep_running(pod, state)
        except BaseException as error:
            self._error = error

    def _call(self, method, pod, suffix, body):
        status, answer = self._node.client.call(method, f"pods/{pod.name}{suffix}", body)
        assert status < 300 or status == 404, answer

    def _stop(self, pod, state):
        state.told_to_stop = min(state.told_to_stop, time.monotonic())
        hook = pod.container["lifecycle"]["preStop"]["sleep"]["seconds"] * HASTE
        if pod.process.poll() is not None:
            self._call("DELETE", pod, "", {"gracePeriodSeconds": 0})
            del self._states[pod]
        elif not state.signalled and time.monotonic() > state.told_to_stop + hook:
            state.signalled = True
            pod.signal(signal.SIGTERM)

    def _keep_running(self, pod, state):
        probe = pod.container["readinessProbe"]
        if pod.process.poll() is not None:
            state.last_passed = 0
            pod.start()
        elif pod.answers("readiness"):
            state.last_passed = time.monotonic()
        tolerance = probe["periodSeconds"] * probe["failureThreshold"] * HASTE
        ready = time.monotonic() - state.last_passed < tolerance
        if ready != state.ready:
            state.ready = ready
            since = datetime.datetime.now(datetime.UTC) - HEAD_START
            condition = {"type": "Ready", "status": str(ready)}
            condition["lastTransitionTime"] = since.strftime("%Y-%m-%dT%H:%M:%SZ")
            status = {"phase": "Running", "conditions": [condition]}
            self._call("PATCH", pod, "/status", {"status": status})
