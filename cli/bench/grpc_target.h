// Lets `bench` time a shardwell server through its gRPC API.
#ifndef SHARDWELL_CLI_BENCH_GRPC_TARGET_H_
#define SHARDWELL_CLI_BENCH_GRPC_TARGET_H_

#include "absl/time/time.h"
#include "cli/bench/target.h"
#include "cli/client.h"

namespace shardwell::bench {

// Asks the server for its model, and returns a Target for it. `client` must be open, and must
// outlive the target. `timeout` applies to each request.
absl::StatusOr<Target> OpenGrpcTarget(Client& client, absl::Duration timeout);

}  // namespace shardwell::bench

#endif  // SHARDWELL_CLI_BENCH_GRPC_TARGET_H_
