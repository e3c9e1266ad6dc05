// Measures what the coordinator's decisions cost, and how well it routes, on simulated ranks.
#include <algorithm>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/str_format.h"
#include "coordinator/simulator/conversations.h"
#include "coordinator/simulator/simulator.h"

namespace shardwell {
namespace {

constexpr int kRanks = 64;
constexpr int kPromptTokens = 256;
constexpr int kOutputTokens = 256;

// Returns the coordinator's time for each generated token, from the first result to the last. It
// includes Schedule and Commit, checking results, queueing plans, ticks and calling the listeners.
double MicrosecondsPerToken(int size, int streams, uint64_t seed) {
  const int groups = kRanks / size;
  Simulator sim({.size = size,
                 .groups = groups,
                 .pages = 2 * streams / groups * (kPromptTokens + kOutputTokens) / kPageTokens,
                 .max_sequences = streams,
                 .max_batched_tokens = 8192,
                 .null_model = true,
                 .max_delay_ms = 0},
                seed);
  for (int i = 0; i < kRanks; ++i) sim.Start();
  sim.RunFor(absl::Seconds(2));
  for (int i = 0; i < streams; ++i) {
    sim.Submit(
        {.tokens = sim.RandomPrompt(kPromptTokens), .max_length = kPromptTokens + kOutputTokens});
  }
  const auto before = sim.busy();
  CHECK(sim.RunUntil([&] { return sim.streams_ended(); }));
  CHECK_EQ(sim.Status().generated_tokens(), streams * kOutputTokens);
  return std::chrono::duration<double, std::micro>(sim.busy() - before).count() / streams /
         kOutputTokens;
}

}  // namespace
}  // namespace shardwell

int main() {
  for (const int size : {8, 64}) {
    for (const int streams : {410, 4096}) {
      std::vector<double> times(5);
      for (size_t seed = 0; seed < times.size(); ++seed) {
        times[seed] = shardwell::MicrosecondsPerToken(size, streams, seed);
      }
      std::ranges::sort(times);
      absl::PrintF("64 ranks at TP=%d, %d streams: %.2f us a token (%.2f to %.2f)\n", size, streams,
                   times[2], times[0], times[4]);
    }
  }
  for (const int system_tokens : {0, 1024}) {
    for (const int at_once : {8, 64, 256}) {
      const auto [share, imbalance] = shardwell::SimulateConversations({at_once, system_tokens}, 0);
      absl::PrintF(
          "%d conversations, a system prompt of %d: %.1f%% of the best hit rate; the busiest group "
          "has %.2f of the mean\n",
          at_once, system_tokens, 100 * share, imbalance);
    }
  }
}
