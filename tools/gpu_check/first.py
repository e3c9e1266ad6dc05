"""The stage that proves the most in one call, from the most basic check to the least."""

from collections.abc import Callable

from gpu_check import kernels, speed
from gpu_check.bundled_server import SwitchedOff
from gpu_check.host import Host
from gpu_check.report import Failure, Stage
from gpu_check.serving import Checks

# A check takes the features to switch off, separated by commas. It returns its result, or raises.
Check = Callable[[str], str]
# These features are suspected first, since the emulator says least about them.
LEAST_EMULATED = ("overlapped-launches", "graphs")
# This is short, so that after a hang there is time to look for its cause.
STEP_TIMEOUT_SECONDS = 20


class Runner:
    """Runs checks, and finds the GPU feature behind a failure. Later checks do without that one."""

    def __init__(self, stage: Stage, host: Host) -> None:
        self._stage = stage
        self._host = host
        self.disabled: list[str] = []

    def run(self, name: str, check: Check, ranks: int = 1, target: str = "") -> None:
        """Runs a check and records its result. After a failure, also records the cause."""
        without = f", without {' and '.join(self.disabled)}" if self.disabled else ""
        try:
            self._stage.record(name + without, check(",".join(self.disabled)), target)
        except SwitchedOff as error:
            self._stage.record_failure(name + without, error)
            self.disabled += error.features
            self.run(name, check, ranks, target)
        except Exception as error:
            self._stage.record_failure(name + without, error)
            with self._stage.attempt(f"{name}: the cause"):
                self._find_cause(check, ranks)

    def _passes(self, check: Check, features: list[str]) -> bool:
        """Returns whether the check passes with these further features switched off."""
        self._stage.seconds_left()
        self._stage.note(f"again, without {features}")
        try:
            check(",".join(self.disabled + features))
        except Exception as error:
            self._stage.note(f"it failed: {error!r}")
            # A try that ran out of time says nothing of its features.
            self._stage.seconds_left()
            return False
        return True

    def _find_cause(self, check: Check, ranks: int) -> None:
        """Repeats a failed check with features off, and raises a Failure with the finding."""
        if self._passes(check, []):
            raise Failure("it passed when it was repeated as it was, so it fails only at times")
        suspects = [
            name
            for name in self._host.features
            if name not in self.disabled and (ranks > 1 or not name.startswith("nccl-"))
        ]
        if not suspects or not self._passes(check, suspects):
            raise Failure("it fails with every GPU feature off too, so no fast path is the cause")
        for feature in sorted(suspects, key=lambda name: name not in LEAST_EMULATED):
            if self._passes(check, [feature]):
                self.disabled.append(feature)
                raise Failure(f"{feature} is at fault: it passes with that feature off")
        raise Failure("it passes with every GPU feature off, but with no single one")


def first(stage: Stage, host: Host) -> None:
    """Runs the stage `first`: kernels, one rank, two ranks, and then one timing."""
    runner = Runner(stage, host)
    kernels.doctor(stage, host)
    if host.device == "cuda":
        kernels.ptx_wrappers(stage, host)
    tests = "*" if host.on_real_gpu else kernels.REHEARSED
    suite = f"Cuda/*.{tests}/Bf16" if host.device == "cuda" else f"Cpu/*.{tests}"
    words: list[object] = [host.bin / "conformance_test", f"--gtest_filter={suite}"]
    runner.run("kernels", lambda off: kernels.gtest(host, [*words, "--gtest_fail_fast"], 90, off))

    checks = Checks(stage, host)

    def served(check: Callable[[], str]) -> Check:
        """Returns a Check that runs `check` on servers that have the given features off."""

        def run(off: str) -> str:
            checks.options = {"disable_gpu_features": off or None}
            if host.on_real_gpu:
                checks.options |= {"step_timeout": STEP_TIMEOUT_SECONDS, "recovery_timeout": 30}
            return check()

        return run

    runner.run("logprobs", served(lambda: checks.compare_logprobs(1)))
    runner.run("a long prompt beside many streams", served(checks.compare_under_load))
    disabled_on_one_rank = list(runner.disabled)
    runner.run("TP=2: logprobs", served(lambda: checks.compare_logprobs(2)), ranks=2)
    runner.run("TP=2: a rank killed while decoding", served(checks.kill_a_rank), ranks=2)
    # A feature that failed only with two ranks, or only under --deterministic, must not slow the
    # timing.
    runner.disabled = disabled_on_one_rank

    def time_8b(off: str) -> str:
        with speed.serve(host, speed.folder_of(host), disable_gpu_features=off or None) as server:
            server.require_features()
            if host.device == "cuda":
                checked = server.wait_for_log(r"checked its GPU in (\S+ s)")[1]
                stage.record("8B: self-check", checked, "under 2 s")
                stage.record("8B: graphs", server.wait_for_log(r"captured \d+ graphs, in \S+ s")[0])
            return f"{speed.decode(host, server, 1)[0]:.2f} ms a token"

    runner.run("8B: one stream", time_8b, target=speed.ONE_STREAM_TARGET)
