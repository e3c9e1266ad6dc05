"""Helpers that the compare-* benchmarks share."""

import random
import statistics
import subprocess

from lib.server import ROOT


def spread(values: list[float], digits: int = 2) -> str:
    """Formats measurements as "median (lowest to highest)"."""
    low, middle, high = (f"{pick(values):.{digits}f}" for pick in (min, statistics.median, max))
    return f"{middle} ({low} to {high})"


def tokens(rng: random.Random, count: int) -> list[int]:
    """Returns random token ids that every model has."""
    return rng.choices(range(20, 120), k=count)


def bazel_run(target: str, *arguments: str) -> None:
    """Builds and runs a C++ benchmark."""
    words = ["run", "--noshow_progress", "--ui_event_filters=-info", target, "--", *arguments]
    subprocess.run([ROOT / "tools/bazel", *words], check=True)
