// Prometheus metrics. Those that vLLM has too mean the same, and also stand under its names.
#ifndef SHARDWELL_COORDINATOR_API_METRICS_H_
#define SHARDWELL_COORDINATOR_API_METRICS_H_

#include <memory>
#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "proto/shardwell.pb.h"

namespace shardwell {

// Thread-safe.
class Metrics {
 public:
  // Of one choice, from its request's arrival.
  struct Ended {
    std::string_view reason;  // stop, length, abort or error.
    int prompt_tokens = 0;
    int generated_tokens = 0;
    absl::Duration to_first_token;
    absl::Duration in_all;
  };

  Metrics();
  ~Metrics();

  void OnFirstToken(absl::Duration wait);
  // Since the choice's last tokens.
  void OnMoreTokens(absl::Duration wait);
  void OnEnd(const Ended& choice);
  // Before it had a sequence, or for lack of room.
  void OnRefusal(bool overload);

  // In the text format.
  std::string Expose(const v1::ServerStatus& status) const;

 private:
  struct Series;
  const std::unique_ptr<Series> series_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_METRICS_H_
