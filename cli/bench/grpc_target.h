#ifndef SHARDWELL_CLI_BENCH_GRPC_TARGET_H_
#define SHARDWELL_CLI_BENCH_GRPC_TARGET_H_

#include "absl/time/time.h"
#include "cli/bench/target.h"
#include "cli/client.h"

namespace shardwell::bench {

// `client` is open, and outlives the target. `timeout` is for each request.
absl::StatusOr<Target> OpenGrpcTarget(Client& client, absl::Duration timeout);

}  // namespace shardwell::bench

#endif  // SHARDWELL_CLI_BENCH_GRPC_TARGET_H_
