// The log line of each request, and the count of refusals. docs/monitoring.md describes both.
#ifndef SHARDWELL_COORDINATOR_API_REQUEST_LOG_H_
#define SHARDWELL_COORDINATOR_API_REQUEST_LOG_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "base/log.h"
#include "coordinator/api/metrics.h"
#include "proto/shardwell.pb.h"

namespace shardwell {

// Returns the error for a request that a stopping server has no time to finish.
absl::Status CutError();

// Returns the name of the gRPC code by which a client knows `status`.
std::string StatusName(const absl::Status& status);

// Returns the field that explains `error`. The message of an invalid request may quote the request,
// so of that it gives only the name of the field at fault, or else the words before the details.
LogField Explanation(const absl::Status& error);

// What the log says of an administrative call, beside its outcome.
struct AdminCall {
  // Adds an argument whose value the client chose. `name` must outlive the call.
  void AddText(std::string_view name, std::string_view value);

  std::string id;
  std::string route;
  // What the call asked for, as far as that has been read.
  std::vector<LogField> arguments;
};

// Logs requests, unless --disable-log-requests is given. It never logs a prompt, an answer or a
// schema. It is thread-safe.
class RequestLog {
 public:
  // How a request that was not refused has ended.
  struct Outcome {
    // It is OK only if the whole answer has been sent.
    absl::Status status;
    v1::Usage usage;
    // These two are measured from the request's arrival.
    absl::Duration total_time;
    std::optional<absl::Duration> time_to_first_token;
  };

  // `metrics` must outlive the log.
  RequestLog(Metrics& metrics, bool enabled) : metrics_(metrics), enabled_(enabled) {}

  // Counts and logs a request that is turned away before any output. Call it before the error is
  // sent, so that the client finds its refusal in the metrics.
  void OnRefused(std::string_view id, std::string_view route, const absl::Status& error) const;
  void OnEnded(std::string_view id, const Outcome& outcome) const;
  // Logs an administrative call, even under --disable-log-requests, and counts it if it was
  // refused.
  void OnAdminCall(const AdminCall& call, const absl::Status& outcome) const;

 private:
  Metrics& metrics_;
  const bool enabled_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_REQUEST_LOG_H_
