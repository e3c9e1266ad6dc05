"""Runs the rounds of each kind of row. A result is what `--json` writes for the row."""

import argparse
import sys
from dataclasses import replace
from statistics import median
from typing import Any, Optional

from bench.comparison.loads import Bench, Load, Report, output_of
from bench.comparison.rows import IDLE_KEY, IDLE_TARGET, DummyRow, PeerRow, ScaleRow
from bench.comparison.servers import PeerSetting, Servers
from bench.comparison.work import DENSE_FAMILIES, DUMMY_MODELS, Cost, Work, config_of

Result = dict[str, Any]
# The peer's second-best setting is timed in every round too, if it has this share of the best's
# rate.
FINALIST_SHARE = 0.95
# The share by which two servers' input tokens may differ. Replies differ between servers, and so do
# the prompts that quote them.
INPUT_TOLERANCE = 0.15


def finalists(rates: dict[PeerSetting, float]) -> list[PeerSetting]:
    """Returns the peer's best setting, and its second best if that is close."""
    best = sorted(rates, key=lambda setting: -rates[setting])[:2]
    return [setting for setting in best if rates[setting] >= FINALIST_SHARE * rates[best[0]]]


def summary(load: Load, reports: list[Report]) -> Result:
    """Returns one server's rate in each round, their median, and the reports behind them."""
    rates = [load.rate(report) for report in reports]
    return {"rates": rates, "median": median(rates), "reports": reports}


def ratio(tops: list[float], bottoms: list[float]) -> Result:
    """Returns the ratio of the medians, and the ratio in each round."""
    rounds = [top / bottom for top, bottom in zip(tops, bottoms)]
    return {"median": median(tops) / median(bottoms), "rounds": rounds}


def model_of(args: argparse.Namespace, row: PeerRow) -> str:
    return str(args.large_model if row.is_large else args.model)


def ggufs_of(args: argparse.Namespace, row: PeerRow) -> list[str]:
    """Returns the files on which the peer runs a row."""
    floats = args.large_gguf if row.is_large else args.gguf
    return list({None: floats, "int8": args.gguf_q8, "int4": args.gguf_q4}[row.quantization])


class Measurer:
    """Measures rows. "The peer" is llama.cpp's server."""

    def __init__(self, args: argparse.Namespace, servers: Servers) -> None:
        self._args = args
        self._servers = servers

    def _measure(self, key: str, bench: Bench, load: Load, round_: int) -> Report:
        """Times one load once our servers are quiet. Round -1 is the screening."""
        self._servers.settle()
        report = bench.measure(load, round_)
        when = f"round {round_ + 1} of {self._args.rounds}" if round_ >= 0 else "screening"
        print(f"{key}, {when}: {load.rate(report):.1f} for {bench.name}", file=sys.stderr)
        return report

    def _limits(self) -> Report:
        """Measures the machine's memory bandwidth and arithmetic peaks."""
        return output_of(self._args.binary, "doctor", "--limits", "--threads", self._args.threads)

    def _screen(self, row: PeerRow) -> dict[PeerSetting, Report]:
        """Tries each of the peer's settings once, to find its best."""
        load = row.screening or row.load
        reports = {}

        def attempt(setting: PeerSetting) -> None:
            bench = self._servers.peer(setting, row.load, model_of(self._args, row))
            bench.prepare(row.load)
            reports[setting] = self._measure(row.key, bench, load, -1 if row.screening else 0)

        for gguf in ggufs_of(self._args, row):
            for flash_attention in (True, False):
                attempt(PeerSetting(gguf, flash_attention))
        # With one buffer, each chat would also pass over every other copy of the system prompt.
        if reports and load.streams > 1 and not load.system:
            attempt(replace(max(reports, key=lambda s: load.rate(reports[s])), unified_kv=True))
        return reports

    def peer_row(self, row: PeerRow) -> Result:
        """Times our servers and the peer's best settings, which take turns in each round."""
        load, model = row.load, model_of(self._args, row)
        ours = {"ours": self._servers.ours(model, row.quantization)}
        if self._args.tp2:
            ours["tp2"] = self._servers.ours(model, row.quantization, ranks=2)
        if self._args.fp32:
            ours["fp32"] = self._servers.ours(model, row.quantization, device="cpu")
        config = config_of(model)
        has_share = row.has_share and config["model_type"] in DENSE_FAMILIES
        reports: dict[Bench, list[Report]] = {bench: [] for bench in ours.values()}
        for bench in reports:
            bench.prepare(load)
        screened = self._screen(row)
        rates = {s: (row.screening or load).rate(report) for s, report in screened.items()}
        peers = {setting: self._servers.peer(setting, load, model) for setting in finalists(rates)}
        reports |= {peers[s]: [] if row.screening else [screened[s]] for s in peers}
        limits = []
        for round_ in range(self._args.rounds):
            if has_share:
                limits.append(self._limits())
            for bench, done in reports.items():
                if len(done) == round_:
                    done.append(self._measure(row.key, bench, load, round_))

        result: Result = {"key": row.key, "title": row.title, "target": row.target}
        result |= {name: summary(load, reports[bench]) for name, bench in ours.items()}
        if has_share:
            cost = Cost.of(config, load, row.quantization)
            result["share"] = share(cost, result["ours"]["rates"], limits, None)
        if peers:
            sides = [summary(load, reports[b]) | {"setting": str(s)} for s, b in peers.items()]
            result["peer"] = max(sides, key=lambda side: side["median"])
            result["screening"] = {str(setting): rate for setting, rate in rates.items()}
            for name in ours:
                check_same_inputs(row, result[name], result["peer"])
                result[name]["ratio"] = ratio(result[name]["rates"], result["peer"]["rates"])
        return result

    def scale_row(self, row: ScaleRow) -> Result:
        """Times a small and a large load, and compares the growth of time and of arithmetic."""
        bench = self._servers.ours()
        work = Work.of(config_of(self._args.model))
        reports: dict[Load, list[Report]] = {row.small: [], row.large: []}
        for load in reports:
            bench.prepare(load)
        for round_ in range(self._args.rounds):
            for load, done in reports.items():
                done.append(self._measure(row.key, bench, load, round_))
        small, large = (summary(load, done) for load, done in reports.items())
        return {
            "key": row.key,
            "title": row.title,
            "small": small,
            "large": large,
            "cost_growth": ratio(small["rates"], large["rates"]),
            "work_growth": work.flops(row.large) / work.flops(row.small),
        }

    def dummy_row(self, row: DummyRow) -> Result:
        """Times a model with dummy weights against the machine's limits."""
        bench = self._servers.dummy(row.model)
        limits, reports = [], []
        for round_ in range(self._args.rounds):
            limits.append(self._limits())
            reports.append(self._measure(row.key, bench, row.load, round_))
        ours = summary(row.load, reports)
        shares = share(
            Cost.of(DUMMY_MODELS[row.model], row.load), ours["rates"], limits, row.target
        )
        return {"key": row.key, "title": row.title, "ours": ours, "share": shares}

    def idle_row(self) -> Result:
        """Measures the CPU time that an idle server uses."""
        seconds = self._args.idle_seconds
        print(f"{IDLE_KEY}: waiting for {seconds:g} s", file=sys.stderr)
        used = self._servers.idle_share(seconds)
        return {"key": IDLE_KEY, "seconds": seconds, "core_share": used, "target": IDLE_TARGET}


def share(cost: Cost, rates: list[float], limits: list[Report], target: Optional[float]) -> Result:
    """Returns the share of the machine's limit that was reached, in each round and as a median.

    The limit is the memory bandwidth or the arithmetic peak, whichever allows fewer tokens.
    """
    peak = cost.peak if limits[0][cost.peak] else "flops"
    needs = {"read_bytes_per_second": cost.bytes, peak: cost.operations}
    of = max(needs, key=lambda name: needs[name] / median(limit[name] for limit in limits))
    measured = [limit[of] for limit in limits]
    rounds = [rate * needs[of] / limit for rate, limit in zip(rates, measured)]
    return {
        "of": of,
        "limits": measured,
        "rounds": rounds,
        "median": median(rounds),
        "target": target,
    }


def check_same_inputs(row: PeerRow, *sides: Result) -> None:
    """Exits unless shardwell and the peer, in that order, had about the same input to compute."""

    def totals(key: str) -> list[int]:
        return [sum(report[key] for report in side["reports"]) for side in sides]

    inputs, cached = totals("input_tokens"), totals("cached_tokens")
    ours, peer = (n - row.load.system * m for n, m in zip(inputs, totals("completed")))
    if abs(ours - peer) > INPUT_TOLERANCE * peer:
        sys.exit(
            f"{row.key}: past any system prompt, shardwell had {ours} input tokens and llama.cpp "
            f"{peer}; the GGUF files must have the model's tokenizer and chat template"
        )
    ours, peer = (n - hits for n, hits in zip(inputs, cached))
    if peer > (1 + INPUT_TOLERANCE) * ours:
        sys.exit(f"{row.key}: llama.cpp computed {peer} input tokens, and shardwell only {ours}")
