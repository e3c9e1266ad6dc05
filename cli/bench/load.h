// When requests are sent.
#ifndef SHARDWELL_CLI_BENCH_LOAD_H_
#define SHARDWELL_CLI_BENCH_LOAD_H_

#include <optional>
#include <string>

#include "cli/bench/measurements.h"
#include "cli/bench/target.h"
#include "cli/bench/workload.h"

namespace shardwell::bench {

// A conversation is one request, or the turns of a chat, each sent as soon as the last has ended.
struct Load {
  int first_conversation = 0;
  int conversations = 1;
  int max_concurrency = 1;
  // Conversations that arrive in a second. Without one, all are there from the start.
  std::optional<double> rate;
  // The shape of the gamma distribution of the gaps between them; 1 gives a Poisson process.
  double burstiness = 1;
  std::string progress_label;  // If empty, no progress goes to stderr.
};

// Unless they are for overload, this many failures in a row end a run early.
inline constexpr int kMaxFailuresInARow = 8;

// A failure ends its conversation. There is a thread for each that is open.
Measurements Run(const Target& target, const Workload& workload, const Load& load);

}  // namespace shardwell::bench

#endif  // SHARDWELL_CLI_BENCH_LOAD_H_
