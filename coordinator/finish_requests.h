// The first half of a clean stop, in which the clients' open requests are finished.
#ifndef SHARDWELL_COORDINATOR_FINISH_REQUESTS_H_
#define SHARDWELL_COORDINATOR_FINISH_REQUESTS_H_

#include "absl/time/time.h"

namespace shardwell {

class GrpcServer;
class HttpServer;
class InferenceService;

// Refuses new requests, and waits up to `timeout` until the open ones have been answered and the
// answers have reached their clients. It then cuts what is left: each such request gets an error
// and a second to receive it, and after that loses its connection. The probes still answer
// afterwards.
void FinishRequests(InferenceService& service, HttpServer& http, GrpcServer& grpc,
                    absl::Duration timeout);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_FINISH_REQUESTS_H_
