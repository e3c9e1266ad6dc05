// Turns the server's counters and histograms, which run from its start, into the recent rates and
// percentiles that the plots show. Times are in seconds.

// Each rate and percentile covers about this long, or the time between two polls if that is more.
const WINDOW_SECONDS = 5;
export const HISTORY_SECONDS = 600;

const HISTOGRAMS = {
  firstToken: "vllm:time_to_first_token_seconds",
  betweenTokens: "vllm:inter_token_latency_seconds",
  queue: "vllm:request_queue_time_seconds",
};

// Returns the cumulative buckets of one histogram in Prometheus's text. `le` is the last label.
function readBuckets(metrics, name) {
  const lines = metrics.matchAll(new RegExp(`^${name}_bucket\\{.*le="([^"]+)"\\} (\\S+)$`, "gm"));
  return Array.from(lines, ([, bound, count]) => ({
    bound: bound === "+Inf" ? Infinity : Number(bound),
    count: Number(count),
  }));
}

// Estimates a quantile of what a histogram observed between two readings, by interpolating within
// a bucket as Prometheus does. Returns null if it observed nothing.
function quantile(fraction, earlier, later) {
  if (earlier.length !== later.length) return null;
  const counts = later.map((bucket, i) => bucket.count - earlier[i].count);
  if (!(counts.at(-1) > 0)) return null;
  const rank = fraction * counts.at(-1);
  const i = counts.findIndex((count) => count >= rank);
  const [lower, below] = i > 0 ? [later[i - 1].bound, counts[i - 1]] : [0, 0];
  if (later[i].bound === Infinity) return lower;
  return lower + ((later[i].bound - lower) * (rank - below)) / (counts[i] - below);
}

// Returns the rates and percentiles between two readings.
function changes(earlier, later) {
  const seconds = later.time - earlier.time;
  const values = {
    outputRate: (later.outputTokens - earlier.outputTokens) / seconds,
    promptRate: (later.promptTokens - earlier.promptTokens) / seconds,
  };
  for (const key of Object.keys(HISTOGRAMS)) {
    values[`${key}Median`] = quantile(0.5, earlier[key], later[key]);
    values[`${key}P95`] = quantile(0.95, earlier[key], later[key]);
  }
  return values;
}

export class History {
  // Each point has a `time`, and the values that were known then. The oldest is first.
  points = [];
  // The readings within the window, since the last gap.
  #readings = [];

  // Records a poll that gave this status and this text of /metrics.
  add(time, status, metrics) {
    const reading = {
      time,
      outputTokens: status.generated_tokens,
      promptTokens: status.prompt_tokens,
    };
    for (const [key, name] of Object.entries(HISTOGRAMS)) reading[key] = readBuckets(metrics, name);
    const last = this.#readings.at(-1) ?? reading;
    // Counters fall only when the server has been restarted.
    if (reading.outputTokens < last.outputTokens || reading.promptTokens < last.promptTokens) {
      this.addGap(time);
    }
    while (this.#readings[1]?.time <= time - WINDOW_SECONDS) this.#readings.shift();
    const sum = (field) => status.groups.reduce((total, group) => total + group[field], 0);
    this.#addPoint({
      time,
      running: sum("running"),
      waiting: sum("waiting") + status.unplaced,
      ...(this.#readings.length > 0 && changes(this.#readings[0], reading)),
    });
    this.#readings.push(reading);
  }

  // Records that nothing is known of this time. No line is drawn across it, and no rate is taken.
  addGap(time) {
    this.#readings = [];
    this.#addPoint({ time });
  }

  #addPoint(point) {
    this.points.push(point);
    while (this.points[0].time < point.time - HISTORY_SECONDS) this.points.shift();
  }
}
