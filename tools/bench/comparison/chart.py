"""Draws latency against throughput, as an SVG whose colours suit light and dark pages alike."""

import math
from dataclasses import dataclass
from statistics import median

from bench.comparison.measure import Result

WIDTH, HEIGHT = 640, 400
LEFT, RIGHT, TOP, BOTTOM = 56, 620, 56, 350
GREY = "#7d8590"
# The label, colour and dashes of each series, by the key of its server in a result.
SERIES = {
    "ours": ("shardwell", "#2f81f7", "none"),
    "fp32": ("shardwell, --device cpu", "#a371f7", "10 3 2 3"),
    "tp2": ("shardwell, TP=2", "#2da44e", "2 4"),
    "peer": ("llama.cpp at its best", "#d4690f", "7 4"),
}


@dataclass(frozen=True)
class Axis:
    """An axis from 0 to `steps` times `step`, drawn from the coordinate `start` to `end`."""

    step: float
    steps: int
    start: int
    end: int

    @classmethod
    def covering(cls, most: float, start: int, end: int) -> "Axis":
        """Returns an axis with about six round steps, which reaches past `most`."""
        power = 10.0 ** math.floor(math.log10(most / 6))
        step = next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor * 6 >= most)
        return cls(step, math.floor(most / step) + 1, start, end)

    def place(self, value: float) -> float:
        """Returns the coordinate of a value."""
        return round(self.start + (self.end - self.start) * value / (self.step * self.steps), 1)

    def ticks(self) -> list[tuple[str, float]]:
        """Returns the label and coordinate of each tick."""
        return [(f"{i * self.step:,g}", self.place(i * self.step)) for i in range(self.steps + 1)]


def text(x: float, y: float, words: str, anchor: str = "middle", colour: str = GREY) -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}" fill="{colour}">{words}</text>'


def line(points: list[tuple[float, float]], colour: str, style: str) -> str:
    path = " ".join(f"{x:g},{y:g}" for x, y in points)
    return f'<polyline points="{path}" fill="none" stroke="{colour}" {style}/>'


def frame(x: Axis, y: Axis) -> list[str]:
    """Returns the SVG elements of the axes' titles, grid lines and labels."""
    parts = [
        text(8, TOP - 14, "Milliseconds for each token of a stream", "start"),
        text((LEFT + RIGHT) / 2, HEIGHT - 10, "Output tokens a second, by the number of streams"),
    ]
    for label, at in x.ticks():
        parts += [line([(at, TOP), (at, BOTTOM)], GREY, 'opacity="0.25"')]
        parts += [text(at, BOTTOM + 18, label)]
    for label, at in y.ticks():
        parts += [line([(LEFT, at), (RIGHT, at)], GREY, 'opacity="0.25"')]
        parts += [text(LEFT - 8, at + 4, label, "end")]
    return parts


def point(side: Result) -> tuple[float, ...]:
    """Returns one server's median throughput, time for each token, and number of streams."""
    keys = ("output_throughput", "median_tpot_ms", "max_concurrency")
    return tuple(median(report[key] for report in side["reports"]) for key in keys)


def svg(rows: list[Result]) -> str:
    """Returns the chart, with a point for each server in each row."""
    series = {name: [point(row[name]) for row in rows] for name in SERIES if name in rows[0]}
    every = [p for points in series.values() for p in points]
    x = Axis.covering(max(p[0] for p in every), LEFT, RIGHT)
    y = Axis.covering(max(p[1] for p in every), BOTTOM, TOP)
    parts = frame(x, y)
    for i, (name, points) in enumerate(series.items()):
        label, colour, dashes = SERIES[name]
        style = f'stroke-width="2" stroke-dasharray="{dashes}"'
        places = [(x.place(p[0]), y.place(p[1])) for p in points]
        parts.append(line(places, colour, style))
        for (px, py), (*_, streams) in zip(places, points):
            parts.append(f'<circle cx="{px:g}" cy="{py:g}" r="4" fill="{colour}"/>')
            dx, dy = (10, 14) if name == "ours" else (-10, -6)
            parts.append(text(px + dx, py + dy, f"{streams:g}", colour=colour))
        at = LEFT + 180 * i
        parts += [line([(at, 14), (at + 28, 14)], colour, style)]
        parts += [text(at + 34, 18, label, "start", colour)]
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" '
        f'viewBox="0 0 {WIDTH} {HEIGHT}" font-family="sans-serif" font-size="13" role="img">'
    )
    return "\n".join([opening, "<title>Latency against throughput</title>", *parts, "</svg>\n"])
