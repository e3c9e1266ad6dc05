// The spans of one request to generate or to pool. docs/monitoring.md describes them. None of them
// holds a prompt, an answer or a schema.
#ifndef SHARDWELL_COORDINATOR_API_REQUEST_TRACE_H_
#define SHARDWELL_COORDINATOR_API_REQUEST_TRACE_H_

#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "coordinator/api/metrics.h"
#include "coordinator/api/tracing/tracer.h"

namespace shardwell {

namespace v1 {
class Usage;
}  // namespace v1

struct PreparedRequest;
class Timeline;

// Returns the server span of a request that ends now, with `status`.
Span ServerSpan(std::string_view id, std::string_view route, absl::Time arrival,
                const absl::Status& status);

// Adds to a server span the request's parameters and its counts of tokens, under vLLM's names.
void DescribeRequest(const PreparedRequest& request, const v1::Usage& usage, Span& server);

// Adds the request's latencies, under vLLM's names. `last_token` is the time from its arrival to
// its last token.
void DescribeLatencies(const Metrics::FirstToken& first, absl::Duration last_token, Span& server);

// Returns a span for each interval of `timeline`, and notes in `server` how many it has dropped.
std::vector<Span> PhaseSpans(const Timeline& timeline, Span& server);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_REQUEST_TRACE_H_
