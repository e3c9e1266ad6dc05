// Sends spans to an OTLP receiver. Only tracer.cc includes opentelemetry-cpp's large headers.
#ifndef SHARDWELL_COORDINATOR_API_TRACING_TRACER_H_
#define SHARDWELL_COORDINATOR_API_TRACING_TRACER_H_

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "coordinator/api/tracing/trace_context.h"

namespace shardwell {

// A span that has ended. Its text must be valid UTF-8, or a receiver would refuse its whole batch.
struct Span {
  using Attribute = std::pair<const char*, std::variant<std::string, int64_t, double>>;

  const char* name = "";
  absl::Time begin;
  absl::Time end;
  std::vector<Attribute> attributes;
  // The span's status is an error with this description, unless it is empty.
  std::string error;
};

// Queues spans, and sends them in batches from a thread of its own. Spans that do not fit the
// queue, or that the receiver does not take, are dropped, with a warning at most once a minute. It
// is thread-safe.
class Tracer {
 public:
  // `endpoint` is the value of --otlp-traces-endpoint. The receiver need not be running.
  static absl::StatusOr<std::unique_ptr<Tracer>> Start(std::string_view endpoint);
  // Waits a few seconds at most for the queued spans to be sent. The thread is left running, so the
  // process must end without destroying its static objects.
  ~Tracer();

  // Queues a request's server span and its children, if their trace is sampled. They begin a new
  // trace unless `caller` is valid. It never waits for the receiver.
  void Export(const TraceContext& caller, const Span& server,
              std::span<const Span> children = {}) const;

 private:
  struct Library;
  explicit Tracer(std::unique_ptr<Library> library);

  const std::unique_ptr<Library> library_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_TRACING_TRACER_H_
