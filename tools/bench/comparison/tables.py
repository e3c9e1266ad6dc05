"""Formats the results as Markdown tables. Each *_cells function gives a row, by column title."""

from collections.abc import Callable
from statistics import median
from typing import Optional

from bench.comparison.measure import Result

LIMITS = {
    "read_bytes_per_second": "memory bandwidth, {:.1f} GB/s",
    "flops": "FMA peak, {:.0f} GFLOP/s",
    "bf16_flops": "bfloat16 peak, {:.0f} GFLOP/s",
    "int8_ops": "int8 peak, {:.0f} GOP/s",
}


def spread(middle: float, values: list[float], form: str) -> str:
    return f"{middle:{form}} ({min(values):{form}} to {max(values):{form}})"


def rate(side: Optional[Result]) -> str:
    """Formats one server's tokens a second, or nothing if it did not run."""
    if not side:
        return ""
    return spread(side["median"], side["rates"], ".1f" if side["median"] < 100 else ",.0f")


def rounds(figure: Optional[Result], form: str) -> str:
    """Formats a figure's median and its range over the rounds, or nothing if there is none."""
    return spread(figure["median"], figure["rounds"], form) if figure else ""


def verdict(figure: Optional[Result], target: Optional[float], form: str) -> str:
    """Formats a target, and whether the figure met it."""
    if not figure or target is None:
        return ""
    return f"{target:{form}}, {'met' if figure['median'] >= target else 'missed'}"


def peer_cells(row: Result) -> dict[str, str]:
    ours, tp2, peer = row["ours"], row.get("tp2", {}), row.get("peer", {})
    return {
        "Tokens a second": row["title"],
        "shardwell": rate(ours),
        "With --device cpu": rate(row.get("fp32")),
        "llama.cpp": rate(peer),
        "Ratio": rounds(ours.get("ratio"), ".2f"),
        "Target": verdict(ours.get("ratio"), row["target"], ".2f"),
        "Ratio with --device cpu": rounds(row.get("fp32", {}).get("ratio"), ".2f"),
        "shardwell, TP=2": rate(tp2),
        "Its ratio": rounds(tp2.get("ratio"), ".2f"),
        "llama.cpp's best setting": peer.get("setting", ""),
    }


def share_cells(row: Result) -> dict[str, str]:
    share = row["share"]
    return {
        "Work": row["title"],
        "Tokens a second": rate(row["ours"]),
        "The machine's limit": LIMITS[share["of"]].format(median(share["limits"]) / 1e9),
        "Share of it": rounds(share, ".0%"),
        "Target": verdict(share, share["target"], ".0%"),
    }


def scale_cells(row: Result) -> dict[str, str]:
    return {
        "For each token": row["title"],
        "Milliseconds": " to ".join(f"{1000 / row[s]['median']:.2f}" for s in ("small", "large")),
        "Growth in time": rounds(row["cost_growth"], ".2f"),
        "Growth in arithmetic": f"{row['work_growth']:.2f}",
        "No faster": "met" if row["cost_growth"]["median"] <= row["work_growth"] else "missed",
    }


def idle_cells(row: Result) -> dict[str, str]:
    met = row["core_share"] < row["target"]
    return {
        "Idle for": f"{row['seconds']:g} s",
        "Share of a core": f"{row['core_share']:.2%}",
        "Target": f"under {row['target']:.0%}, {'met' if met else 'missed'}",
    }


def table(rows: list[dict[str, str]]) -> str:
    """Formats rows as a table, and leaves out its empty columns."""
    columns = [name for name in rows[0] if any(row[name] for row in rows)]
    lines = [columns, *([row[name] for name in columns] for row in rows)]
    text = ["| " + " | ".join(cells) + " |" for cells in lines]
    return "\n".join([text[0], "|---" * len(columns) + "|", *text[1:]])


def markdown(results: list[Result]) -> str:
    """Returns a table for each kind of row that was measured."""
    kinds: list[tuple[Callable[[Result], dict[str, str]], list[Result]]] = [
        (peer_cells, [row for row in results if "ours" in row and "target" in row]),
        (share_cells, [row for row in results if "share" in row]),
        (scale_cells, [row for row in results if "cost_growth" in row]),
        (idle_cells, [row for row in results if "core_share" in row]),
    ]
    return "\n\n".join(table([cells(row) for row in rows]) for cells, rows in kinds if rows)
