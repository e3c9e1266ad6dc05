// Reads --otlp-traces-endpoint, and those of OpenTelemetry's environment variables that its C++
// library ignores or misreads.
#ifndef SHARDWELL_COORDINATOR_API_TRACING_TRACE_SETTINGS_H_
#define SHARDWELL_COORDINATOR_API_TRACING_TRACE_SETTINGS_H_

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace shardwell {

// Where spans go, and which traces are sampled.
struct TraceSettings {
  // Checks the value of the flag, and the environment. An error names the flag or the variable.
  static absl::StatusOr<TraceSettings> Read(std::string_view endpoint);

  // Whether the protocol is http/protobuf. Otherwise it is gRPC.
  bool over_http = false;
  // It begins with http:// or https://. For gRPC, it has a port and no path.
  std::string url;
  // Whether a caller's traceparent decides if its trace is sampled.
  bool follows_parent = true;
  // The share of the other traces that are sampled.
  double sampled_share = 1;
  // These are set if their variables are bare numbers. The standard says that such a number counts
  // milliseconds, and the library would take it for seconds.
  std::optional<std::chrono::milliseconds> export_timeout;
  std::optional<std::chrono::milliseconds> time_between_exports;

  bool uses_tls() const { return url.starts_with("https:"); }
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_TRACING_TRACE_SETTINGS_H_
