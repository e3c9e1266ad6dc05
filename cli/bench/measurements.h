// Collects a benchmark's measurements, and reports them as JSON or as a table.
#ifndef SHARDWELL_CLI_BENCH_MEASUREMENTS_H_
#define SHARDWELL_CLI_BENCH_MEASUREMENTS_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/json_fwd.h"
#include "cli/bench/target.h"

namespace shardwell::bench {

// The raw counts and latencies of one run.
struct Measurements {
  double seconds = 0;
  int64_t completed = 0;
  int64_t failed = 0;
  absl::Status first_failure;
  int peak_concurrency = 0;

  // The remaining fields cover only the completed requests. This one counts those whose token
  // counts are estimates, because the server sent no usage.
  int64_t without_usage = 0;
  int64_t input_tokens = 0;
  int64_t cached_tokens = 0;
  int64_t output_tokens = 0;
  // The time to the first token of each request. All latencies are in milliseconds.
  std::vector<double> ttft;
  // The time per output token, as vLLM defines it: as if the first message had one token.
  std::vector<double> tpot;
  // The time per output token, counting only the tokens after the first message.
  std::vector<double> tpot_after_first_message;
  // The inter-token latency: each gap between two messages that carried tokens.
  std::vector<double> itl;
  // The end-to-end latency of each request.
  std::vector<double> e2el;

  // Records a completed request.
  void Add(const Reply& reply);
};

// Returns the statistics, under the names that docs/bench.md lists. `percentiles` are from 0 to
// 100.
JsonObject Summarize(Measurements measured, std::span<const double> percentiles);

// Formats for people what Summarize returned for the same percentiles.
std::string FormatTable(const Json& summary, std::span<const double> percentiles);

}  // namespace shardwell::bench

#endif  // SHARDWELL_CLI_BENCH_MEASUREMENTS_H_
