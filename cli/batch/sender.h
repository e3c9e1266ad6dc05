// Sends a batch's requests to a server, and records what becomes of each.
#ifndef SHARDWELL_CLI_BATCH_SENDER_H_
#define SHARDWELL_CLI_BATCH_SENDER_H_

#include <stop_token>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "cli/batch/http_pool.h"
#include "cli/batch/input.h"
#include "cli/batch/output.h"
#include "cli/batch/progress.h"

namespace shardwell::batch {

struct SendOptions {
  Endpoint endpoint;
  int max_concurrency = 0;
  // How long a server that has stopped serving may take to serve again.
  absl::Duration outage_timeout;
};

// Sends the entries that `output` lacks, none of which may have a fault, until all have a result or
// a stop is requested. A request that the server has no room for, or loses, is sent again. If the
// server stays away, the error is ABORTED.
absl::Status SendMissing(const Input& input, const SendOptions& options,
                         const std::stop_token& stop, Output& output, Progress& progress);

}  // namespace shardwell::batch

#endif  // SHARDWELL_CLI_BATCH_SENDER_H_
