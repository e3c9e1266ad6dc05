// Computes and formats the statistics of a benchmark.
#include "cli/bench/measurements.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/json.h"
#include "base/types.h"

namespace shardwell::bench {
namespace {

using SortedValues = std::span<const double>;

double Milliseconds(Clock::duration time) {
  return std::chrono::duration<double, std::milli>(time).count();
}

double Mean(SortedValues values) {
  return std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
}

double StandardDeviation(SortedValues values) {
  const double mean = Mean(values);
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  return std::sqrt(squares / static_cast<double>(values.size()));
}

// Interpolates linearly between the two nearest values, as NumPy does.
double Percentile(SortedValues values, double percent) {
  const double rank = percent / 100 * static_cast<double>(values.size() - 1);
  const auto below = static_cast<size_t>(rank);
  return std::lerp(values[below], values[std::min(below + 1, values.size() - 1)],
                   rank - static_cast<double>(below));
}

std::string PercentileName(double percent) { return absl::StrCat("p", percent); }

// Adds a metric's statistics to `out` under vLLM's names, such as mean_ttft_ms. Each is null if
// there are no values.
void AddStatistics(std::string_view metric, SortedValues values,
                   std::span<const double> percentiles, JsonObject& out) {
  const auto add = [&](std::string_view statistic, const auto& compute, auto... arguments) {
    out[absl::StrCat(statistic, "_", metric, "_ms")] =
        values.empty() ? Json() : Json(compute(values, arguments...));
  };
  add("mean", Mean);
  add("std", StandardDeviation);
  add("median", Percentile, 50.0);
  for (const double percent : percentiles) add(PercentileName(percent), Percentile, percent);
}

// Returns the mean, median and 99th percentile, or null if there are no values. These percentiles
// do not interpolate: each is the least value with that share of the values at or below it.
Json NearestRankSummary(SortedValues values) {
  if (values.empty()) return nullptr;
  const auto percentile = [&](size_t p) {
    return values[CeilDiv<size_t>(values.size() * p, 100) - 1];
  };
  return {{"mean", Mean(values)}, {"median", percentile(50)}, {"p99", percentile(99)}};
}

std::string LatencyTable(const Json& summary, std::span<const double> percentiles) {
  std::vector<std::string> columns = {"mean", "median"};
  for (const double percent : percentiles) columns.push_back(PercentileName(percent));
  std::string text = absl::StrFormat("%-28s", "milliseconds");
  for (const std::string& column : columns) absl::StrAppendFormat(&text, " %10s", column);
  for (const auto& [metric, name] : {std::pair("ttft", "to the first token (TTFT)"),
                                     {"tpot", "per token after that (TPOT)"},
                                     {"itl", "between messages (ITL)"},
                                     {"e2el", "end to end (E2EL)"}}) {
    if (Find(summary, absl::StrCat("mean_", metric, "_ms")) == nullptr) continue;
    absl::StrAppendFormat(&text, "\n%-28s", name);
    for (const std::string& column : columns) {
      absl::StrAppendFormat(&text, " %10.2f",
                            summary.at(absl::StrCat(column, "_", metric, "_ms")).as_double());
    }
  }
  return text + "\n";
}

}  // namespace

void Measurements::Add(const Reply& reply) {
  ++completed;
  without_usage += reply.has_usage ? 0 : 1;
  input_tokens += reply.input_tokens;
  cached_tokens += reply.cached_tokens;
  output_tokens += reply.output_tokens;
  ttft.push_back(Milliseconds(reply.arrivals.front() - reply.sent));
  e2el.push_back(Milliseconds(reply.ended - reply.sent));
  const double decoding = Milliseconds(reply.ended - reply.arrivals.front());
  if (reply.output_tokens > 1) tpot.push_back(decoding / (reply.output_tokens - 1));
  if (reply.output_tokens > reply.first_message_tokens) {
    tpot_after_first_message.push_back(decoding /
                                       (reply.output_tokens - reply.first_message_tokens));
  }
  for (size_t i = 1; i < reply.arrivals.size(); ++i)
    itl.push_back(Milliseconds(reply.arrivals[i] - reply.arrivals[i - 1]));
}

JsonObject Summarize(Measurements measured, std::span<const double> percentiles) {
  Measurements& m = measured;
  for (auto* values : {&m.ttft, &m.tpot, &m.tpot_after_first_message, &m.itl, &m.e2el})
    std::ranges::sort(*values);
  const auto rate = [&](int64_t count) { return static_cast<double>(count) / m.seconds; };
  JsonObject out = {{"duration", m.seconds},
                    {"completed", m.completed},
                    {"failed", m.failed},
                    {"max_concurrent_requests", m.peak_concurrency},
                    {"total_input_tokens", m.input_tokens},
                    {"total_output_tokens", m.output_tokens},
                    {"request_throughput", rate(m.completed)},
                    {"output_throughput", rate(m.output_tokens)},
                    {"total_token_throughput", rate(m.input_tokens + m.output_tokens)},
                    // vLLM has none of these.
                    {"requests", m.completed},
                    {"requests_without_usage", m.without_usage},
                    {"seconds", m.seconds},
                    {"input_tokens", m.input_tokens},
                    {"cached_tokens", m.cached_tokens},
                    {"output_tokens", m.output_tokens},
                    {"input_tokens_per_second", rate(m.input_tokens)},
                    {"output_tokens_per_second", rate(m.output_tokens)},
                    {"ttft_ms", NearestRankSummary(m.ttft)},
                    {"tpot_ms", NearestRankSummary(m.tpot_after_first_message)},
                    {"itl_ms", NearestRankSummary(m.itl)}};
  AddStatistics("ttft", m.ttft, percentiles, out);
  AddStatistics("tpot", m.tpot, percentiles, out);
  AddStatistics("itl", m.itl, percentiles, out);
  AddStatistics("e2el", m.e2el, percentiles, out);
  return out;
}

std::string FormatTable(const Json& summary, std::span<const double> percentiles) {
  const auto count = [&](const char* key) { return summary.at(key).as_int64(); };
  const auto number = [&](const char* key) { return summary.at(key).as_double(); };
  std::string text = absl::StrFormat("%d requests, %d at a time, in %.2f s: %.2f a second\n",
                                     count("completed"), count("max_concurrent_requests"),
                                     number("duration"), number("request_throughput"));
  if (count("failed") > 0) absl::StrAppendFormat(&text, "failed: %d more\n", count("failed"));
  absl::StrAppendFormat(&text, "input:  %d tokens (%d cached), %.1f a second\n",
                        count("input_tokens"), count("cached_tokens"),
                        number("input_tokens_per_second"));
  absl::StrAppendFormat(&text, "output: %d tokens, %.1f a second\n", count("output_tokens"),
                        number("output_throughput"));
  absl::StrAppendFormat(&text, "total:  %d tokens, %.1f a second\n",
                        count("input_tokens") + count("output_tokens"),
                        number("total_token_throughput"));
  return text + LatencyTable(summary, percentiles);
}

}  // namespace shardwell::bench
