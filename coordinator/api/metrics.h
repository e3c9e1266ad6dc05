// The server's Prometheus metrics. A metric that vLLM also has means the same here, and is exported
// under vLLM's name as well.
#ifndef SHARDWELL_COORDINATOR_API_METRICS_H_
#define SHARDWELL_COORDINATOR_API_METRICS_H_

#include <memory>
#include <string>
#include <string_view>

#include "absl/time/time.h"

namespace shardwell {

namespace v1 {
class ServerStatus;
}  // namespace v1

class MemoryBudget;

// The values of the label `cause` of requests_refused_total.
inline constexpr std::string_view kRefusalCauses[] = {"invalid",         "overload",  "too_large",
                                                      "unauthenticated", "not_found", "unavailable",
                                                      "incomplete"};

// Accumulates the latencies and outcomes of requests. It is thread-safe.
class Metrics {
 public:
  // The wait for one choice's first token.
  struct FirstToken {
    absl::Duration since_arrival;
    // These two are parts of that. The rest went on checking and tokenizing the request.
    absl::Duration queue_time;
    absl::Duration prefill_time;
  };

  // The outcome of one choice. The times are measured from its request's arrival.
  struct FinishedChoice {
    // One of "stop", "length", "abort" and "error". With the last two, the other members are
    // ignored.
    std::string_view reason;
    int prompt_tokens = 0;
    int generated_tokens = 0;
    FirstToken first_token;
    absl::Duration total_time;
  };

  Metrics();
  ~Metrics();

  // Records the wait for the first token of one choice.
  void OnFirstToken(const FirstToken& wait);
  // Records the time between two consecutive outputs of one choice.
  void OnNextTokens(absl::Duration wait);
  // Counts a choice that has ended, and records its lengths and times.
  void OnChoiceFinished(const FinishedChoice& choice);
  // Records the tokens of the longest choice of a prompt whose choices have all finished.
  void OnPromptFinished(int most_generated_tokens);
  // Counts a request that was turned away before any output. `cause` is one of kRefusalCauses.
  void OnRefusal(std::string_view cause);

  // Returns these metrics, and those of the cluster's `status`, of `budget` and of the log, in
  // Prometheus's text format.
  std::string ToPrometheusText(const v1::ServerStatus& status, const MemoryBudget& budget) const;

 private:
  struct Series;
  const std::unique_ptr<Series> series_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_METRICS_H_
