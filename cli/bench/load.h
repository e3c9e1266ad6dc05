// The load generator, which decides when the benchmark's requests are sent.
#ifndef SHARDWELL_CLI_BENCH_LOAD_H_
#define SHARDWELL_CLI_BENCH_LOAD_H_

#include <optional>
#include <string>

#include "cli/bench/measurements.h"
#include "cli/bench/target.h"
#include "cli/bench/workload.h"

namespace shardwell::bench {

// How many conversations to run, and how fast. A conversation is one request, or the turns of a
// chat, each of which is sent as soon as the previous one has ended.
struct Load {
  // The number of the first conversation. A conversation's number selects its prompt.
  int first_conversation = 0;
  int conversations = 1;
  int max_concurrency = 1;
  // The mean number of conversations that arrive in a second. Without a rate, all arrive at the
  // start.
  std::optional<double> rate;
  // The shape of the gamma distribution of the gaps between arrivals. 1 gives a Poisson process.
  double burstiness = 1;
  // The prefix of the progress lines on stderr. If it is empty, none are printed.
  std::string progress_label;
};

// A run ends early after this many failures in a row, not counting those from overload.
inline constexpr int kMaxFailuresInARow = 8;

// Runs the conversations against `target`, with a thread for each open one, and returns when all
// have ended. A failed request ends its conversation.
Measurements Run(const Target& target, const Workload& workload, const Load& load);

}  // namespace shardwell::bench

#endif  // SHARDWELL_CLI_BENCH_LOAD_H_
