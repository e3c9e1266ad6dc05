"""Measures shardwell beside llama.cpp's server, on the same weights, threads and requests.

The servers take turns, so that a machine whose speed drifts treats them alike. For each row, one
round finds the peer's best setting. Without --llama-server, shardwell runs alone. docs/bench.md
describes the rows.
"""

import argparse
import json
import os
import re
import shutil
import signal
import sys
from collections.abc import Iterator
from pathlib import Path

from bench.comparison import chart, rows, tables
from bench.comparison.measure import Measurer, Result, ggufs_of
from bench.comparison.servers import Servers
from lib.server import DEFAULT_MODEL, built_binary

DEFAULT_LARGE_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
MAX_ROUNDS = 100
MAX_IDLE_SECONDS = 3600


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tools/compare", description=__doc__, epilog="Rows: " + " ".join(rows.KEYS)
    )
    add = parser.add_argument
    add("--llama-server", metavar="PATH", help="one built for this host")
    add("--gguf", nargs="+", default=[], metavar="FILE", help="the model's 16-bit weights")
    add("--gguf-q8", nargs=1, default=[], metavar="FILE", help="its Q8_0 weights, for the int8 row")
    add("--gguf-q4", nargs=1, default=[], metavar="FILE", help="the large model's Q4_0 weights")
    add("--large-gguf", nargs="+", default=[], metavar="FILE", help="its 16-bit weights")
    add("--model", default=DEFAULT_MODEL)
    add("--large-model", default=DEFAULT_LARGE_MODEL, help="for the large and int4 rows")
    add("--binary", metavar="PATH", help="shardwell; by default this checkout's is built")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--rounds", type=int, default=3)
    add("--only", metavar="REGEX", help="the rows whose names have a match")
    add("--tp2", action="store_true", help="also time two ranks, with half of the threads each")
    add("--fp32", action="store_true", help="also time --device cpu")
    add("--idle-seconds", type=float, default=20)
    add("--json", type=Path, metavar="FILE", help="write every figure here")
    add("--chart", type=Path, metavar="FILE", help="draw an SVG, from the decode rows")
    return parser


def argument_error(args: argparse.Namespace) -> str:
    """Returns what is wrong with the arguments, or "" if nothing is."""
    if not 1 <= args.rounds <= MAX_ROUNDS:
        return f"--rounds must be from 1 to {MAX_ROUNDS}"
    if not 0 < args.idle_seconds <= MAX_IDLE_SECONDS:
        return f"--idle-seconds must be above 0, and at most {MAX_IDLE_SECONDS}"
    if args.threads < 1 or (args.tp2 and args.threads % 2):
        return "--threads must be at least 1, and even for --tp2"
    ggufs = args.gguf + args.gguf_q8 + args.gguf_q4 + args.large_gguf
    if bool(args.llama_server) != bool(ggufs):
        return "--llama-server and a GGUF file need each other"
    for program in (args.llama_server, args.binary):
        if program and not shutil.which(program):
            return f"{program} is not a program"
    for gguf in ggufs:
        if not Path(gguf).is_file():
            return f"{gguf} is not a file"
    for output in (args.json, args.chart):
        if output and (output.is_dir() or not os.access(output.parent, os.W_OK)):
            return f"{output} cannot be written"
    try:
        if not any(re.search(args.only or "", key) for key in rows.KEYS):
            return f"--only {args.only} matches none of: {' '.join(rows.KEYS)}"
    except re.error as error:
        return f"--only {args.only}: {error}"
    return ""


def chosen_keys(args: argparse.Namespace) -> set[str]:
    """Returns the keys of the rows to measure.

    By default, it leaves out the rows with no target, and the large model's that have no GGUF file.
    """
    keys = {key for key in rows.KEYS if re.search(args.only or "", key)}
    if args.only is None:
        keys -= {row.key for row in rows.PEER_ROWS if row.target is None}
        keys -= {row.key for row in rows.PEER_ROWS if row.is_large and not ggufs_of(args, row)}
    return keys.union(rows.CHART_KEYS if args.chart else ())


def measure(args: argparse.Namespace, servers: Servers) -> Iterator[Result]:
    """Measures the chosen rows, and yields each result as soon as it is known."""
    keys = chosen_keys(args)
    measurer = Measurer(args, servers)
    yield from (measurer.peer_row(row) for row in rows.PEER_ROWS if row.key in keys)
    yield from (measurer.scale_row(row) for row in rows.SCALE_ROWS if row.key in keys)
    if rows.IDLE_KEY in keys:
        yield measurer.idle_row()
    yield from (measurer.dummy_row(row) for row in rows.DUMMY_ROWS if row.key in keys)


def report(args: argparse.Namespace, results: list[Result]) -> None:
    """Prints the tables, and writes the JSON and the chart if they were asked for."""
    print(tables.markdown(results))
    if args.json:
        settings = {"model": args.model, "threads": args.threads, "rounds": args.rounds}
        args.json.write_text(json.dumps(settings | {"rows": results}, indent=1) + "\n")
    points = [row for row in results if row["key"] in rows.CHART_KEYS]
    if args.chart and len(points) == len(rows.CHART_KEYS):
        args.chart.write_text(chart.svg(points))


def main() -> None:
    parser = make_parser()
    args = parser.parse_args()
    if problem := argument_error(args):
        parser.error(problem)
    args.binary = args.binary or built_binary()
    # SIGTERM becomes an exception, so that the servers are stopped too.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))
    results: list[Result] = []
    try:
        with Servers(args) as servers:
            for result in measure(args, servers):
                results.append(result)
    finally:
        # A failure does not lose the rows before it.
        if results:
            report(args, results)


if __name__ == "__main__":
    main()
