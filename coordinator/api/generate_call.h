// The link from a request in progress back to the front end that received it.
#ifndef SHARDWELL_COORDINATOR_API_GENERATE_CALL_H_
#define SHARDWELL_COORDINATOR_API_GENERATE_CALL_H_

#include <functional>

#include "absl/status/statusor.h"
#include "absl/time/clock.h"
#include "proto/shardwell.pb.h"

namespace shardwell {

// How a front end wants a request answered.
struct GenerateCall {
  // Whether to reply as tokens are generated. Otherwise there is a single reply.
  bool stream = false;
  // The time from which the request's latencies are measured.
  absl::Time arrival = absl::Now();
  // Receives the replies in order, never under the engine's lock. It must not block. The last
  // reply is an error, or has the usage.
  std::function<void(absl::StatusOr<v1::GenerateResponse>)> reply;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_GENERATE_CALL_H_
