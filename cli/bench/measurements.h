// What a run found, and the figures that follow from it.
#ifndef SHARDWELL_CLI_BENCH_MEASUREMENTS_H_
#define SHARDWELL_CLI_BENCH_MEASUREMENTS_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/json_fwd.h"
#include "cli/bench/target.h"

namespace shardwell::bench {

struct Measurements {
  double seconds = 0;
  int64_t completed = 0;
  int64_t failed = 0;
  absl::Status first_failure;
  int peak_concurrency = 0;

  // The rest is of the completed requests.
  int64_t without_usage = 0;
  int64_t input_tokens = 0;
  int64_t cached_tokens = 0;
  int64_t output_tokens = 0;
  // In milliseconds.
  std::vector<double> ttft;
  std::vector<double> tpot;  // As if the first message had one token, which is vLLM's definition.
  std::vector<double> tpot_after_first_message;
  std::vector<double> itl;
  std::vector<double> e2el;

  void Add(const Reply& reply);
};

// The figures under the names that docs/bench.md lists. `percentiles` are from 0 to 100.
JsonObject Figures(Measurements measured, std::span<const double> percentiles);

// Of what Figures gave for the same percentiles.
std::string Table(const Json& figures, std::span<const double> percentiles);

}  // namespace shardwell::bench

#endif  // SHARDWELL_CLI_BENCH_MEASUREMENTS_H_
