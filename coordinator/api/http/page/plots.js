// Draws the plots of throughput and latency from the points of history.js.

import { byId, html, svg, update } from "./dom.js";
import * as format from "./format.js";
import { HISTORY_SECONDS } from "./history.js";

// The drawing's own units. It is stretched to the size that the style sheet gives it.
const WIDTH = 1000;
const HEIGHT = 100;
// The time axis is the shortest of these that holds all the points.
const SPAN_SECONDS = [60, 120, 300, HISTORY_SECONDS];

// In a plot, `lines` maps a point's field to its label, and the scale reaches at least `leastTop`.
const amount = (title, lines) => ({ title, lines, write: format.short, leastTop: 2 });
const latency = (title, key) => ({
  title,
  lines: { [`${key}Median`]: "median", [`${key}P95`]: "p95" },
  write: format.duration,
  leastTop: 0.002,
});
const PLOTS = {
  output: amount("Output", { outputRate: "tokens/s" }),
  prompts: amount("Prompts", { promptRate: "tokens/s" }),
  requests: amount("Requests", { running: "running", waiting: "waiting" }),
  "first-token": latency("Time to first token", "firstToken"),
  "between-tokens": latency("Time between tokens", "betweenTokens"),
  queue: latency("Queue time", "queue"),
};

// Returns a round number that is no less than `value`.
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  const factors = [1, 2, 3, 4, 5, 6, 8, 10];
  return power * factors.find((factor) => factor * power >= value * (1 - 1e-9));
}

// Splits the points into the stretches in which `field` is known.
function stretches(points, field) {
  const all = [[]];
  for (const point of points) {
    if (Number.isFinite(point[field])) all.at(-1).push(point);
    else all.push([]);
  }
  return all.filter((stretch) => stretch.length > 0);
}

function drawLine(points, field, index, x, y) {
  let line = "";
  let area = "";
  for (const stretch of stretches(points, field)) {
    const corners = stretch.map((point) => `${x(point.time)},${y(point[field])}`).join(" ");
    // A step of no length makes a lone point show as a dot.
    line += `M${corners}h0`;
    area += `M${corners}V${HEIGHT}H${x(stretch[0].time)}z`;
  }
  return [
    index === 0 && svg("path", { class: "area series-0", d: area }),
    svg("path", { class: `line series-${index}`, d: line }),
  ];
}

function drawGraph({ lines, write, leastTop }, points, recoveryTimes) {
  const now = points.at(-1).time;
  const span = SPAN_SECONDS.find((seconds) => points[0].time >= now - seconds);
  const fields = Object.keys(lines);
  const values = fields.flatMap((field) => points.map((point) => point[field] ?? 0));
  const top = roundUp(Math.max(leastTop, ...values));
  const x = (time) => (WIDTH * (1 - (now - time) / span)).toFixed(1);
  const y = (value) => (HEIGHT * (1 - value / top)).toFixed(1);
  const grid = [0, HEIGHT / 2, HEIGHT].map((height) => `M0,${height}H${WIDTH}`);
  const marks = recoveryTimes
    .filter((time) => time >= now - span)
    .map((time) => `M${x(time)},0V${HEIGHT}`);
  const axis = (name, labels) =>
    html("div", { class: name }, labels.map((label) => html("span", {}, label)));
  return html("div", { class: "graph", "aria-hidden": "true" },
    axis("y-axis", [write(top), "0"]),
    svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none" },
      svg("path", { class: "grid", d: grid.join("") }),
      svg("path", { class: "recovery", d: marks.join("") }),
      fields.map((field, i) => drawLine(points, field, i, x, y))),
    axis("x-axis", [format.ago(span), "now"]));
}

function drawPlot(name, plot, points, recoveryTimes) {
  const latest = points.at(-1);
  const readouts = Object.entries(plot.lines).map(([field, label], i) =>
    html("span", { class: "readout" },
      html("b", {}, Number.isFinite(latest[field]) ? plot.write(latest[field]) : "–"),
      html("span", { class: `key series-${i}` }, label)));
  return html("figure", { id: `plot-${name}`, class: "card" },
    html("figcaption", {}, html("h2", {}, plot.title), html("p", {}, readouts)),
    drawGraph(plot, points, recoveryTimes));
}

// Each of `recoveryTimes` is marked with a vertical line.
export function showPlots(points, recoveryTimes) {
  const plots = Object.entries(PLOTS);
  update(byId("plots"), plots.map(([name, plot]) => drawPlot(name, plot, points, recoveryTimes)));
}
