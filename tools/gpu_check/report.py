"""Stages, their checks, and the table of results."""

import contextlib
import json
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path

STAGE_SECONDS = 450
# Time limits are chosen for a GPU. A rehearsal runs on a CPU that may be busy with other work, so
# each of its limits is this many times as long.
REHEARSAL_TIME_FACTOR = 5


class Skip(Exception):
    """A check cannot run here. The message says why."""


class Failure(Exception):
    """A check ran, and what it found is wrong."""


def require(condition: object, message: str) -> None:
    """Raises Failure unless `condition` holds."""
    if not condition:
        raise Failure(message)


class Stage:
    """A run of checks with one deadline, one log and one file of results.

    The results are written after each check, so a run that is cut short keeps them.
    """

    def __init__(self, name: str, out: Path, rehearsal: bool) -> None:
        self.failed = False
        self.log = out / f"{name}.log"
        self.log.write_text("")
        self._file = out / f"{name}.json"
        self._file.write_text("[]")
        self._rows: list[dict[str, str]] = []
        self._time_factor = REHEARSAL_TIME_FACTOR if rehearsal else 1
        self._deadline = time.monotonic() + STAGE_SECONDS * self._time_factor
        print(f"== {name}", flush=True)

    def seconds_left(self) -> float:
        """Returns the time until the stage's deadline. Raises Failure if that has passed."""
        left = self._deadline - time.monotonic()
        require(left > 0, "the stage is out of time")
        return left

    def time_limit(self, seconds: float) -> float:
        """Returns how long to wait, within the stage's time, for what has `seconds` on a GPU."""
        return min(seconds * self._time_factor, self.seconds_left())

    def note(self, text: str) -> None:
        """Adds text to the stage's log."""
        with self.log.open("a") as log:
            log.write(text + "\n")

    def record(self, check: str, result: str, target: str = "", status: str = "ok") -> None:
        """Saves and prints a check's result. `status` is "ok", "skip" or "FAIL"."""
        self.failed |= status == "FAIL"
        self._rows.append({"status": status, "check": check, "result": result, "target": target})
        self._file.write_text(json.dumps(self._rows, indent=1))
        print(f"{status:5} {check}: {result}", flush=True)

    def run(self, check: str, measure: Callable[[], str]) -> None:
        """Records what `measure` returns, or its error, under the name `check`."""
        with self.attempt(check):
            self.record(check, measure())

    @contextlib.contextmanager
    def attempt(self, check: str) -> Iterator[None]:
        """Records a skip or any error of the block under this name, and goes on after it."""
        try:
            yield
        except Skip as why:
            self.record(check, str(why), status="skip")
        except Exception as error:
            self.record_failure(check, error)

    def record_failure(self, check: str, error: Exception) -> None:
        self.note("".join(traceback.format_exception(type(error), error, error.__traceback__)))
        self.record(check, str(error) if isinstance(error, Failure) else repr(error), status="FAIL")


def print_table(out: Path, stages: list[str]) -> None:
    """Prints the results of those stages that have any in the folder `out`."""
    lines = [["stage", "status", "check", "result", "target"]]
    for stage in stages:
        file = out / f"{stage}.json"
        for row in json.loads(file.read_text()) if file.exists() else []:
            lines.append([stage, *(" ".join(row[key].split())[:90] for key in lines[0][1:])])
    widths = [max(map(len, column)) for column in zip(*lines)]
    print()
    for line in lines:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths)).rstrip())
