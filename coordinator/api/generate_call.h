// The link from a request in progress back to the front end that received it.
#ifndef SHARDWELL_COORDINATOR_API_GENERATE_CALL_H_
#define SHARDWELL_COORDINATOR_API_GENERATE_CALL_H_

#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/time/clock.h"
#include "base/memory_budget.h"
#include "coordinator/api/compact_response.h"
#include "coordinator/api/tracing/trace_context.h"

namespace shardwell {

// Encodes one request's answer, and sends it to the client. Its functions are called one at a time,
// never under the engine's lock, and must not block.
class Responder {
 public:
  virtual ~Responder() = default;

  // Sends the next message. The one that has the usage is the last. Returns true if it can take
  // another at once. Otherwise it calls `resume` when it can, from any thread, or drops `resume` if
  // the client goes away first.
  virtual bool Send(CompactResponse response, std::function<void()> resume) = 0;
  // Ends the answer with `error`, in place of the next message.
  virtual void SendError(const absl::Status& error) = 0;
  // Returns the memory for the output that it has sent and still keeps, to repeat it at the end.
  virtual size_t kept_output_bytes() const { return 0; }
};

// How a front end wants a request answered.
struct GenerateCall {
  // The HTTP path or the gRPC method, for the log.
  std::string route;
  // Whether to reply as tokens are generated. Otherwise there is a single message.
  bool stream = false;
  // Whether a `max_tokens` that does not fit the context is lowered. Otherwise it is refused.
  bool lowers_max_tokens = false;
  // The time from which the request's latencies are measured.
  absl::Time arrival = absl::Now();
  TraceContext caller;
  // The request's reservation, which so far covers what the front end has parsed.
  std::shared_ptr<MemoryReservation> memory;
  // What the responder keeps of the request.
  size_t responder_bytes = 0;
  // Whether the responder holds all of a message's encoding at once, as gRPC requires.
  bool encodes_whole_messages = false;
  std::shared_ptr<Responder> responder;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_GENERATE_CALL_H_
