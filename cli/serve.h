// Runs a whole server in this process: a coordinator, and the workers that it supervises.
#ifndef SHARDWELL_CLI_SERVE_H_
#define SHARDWELL_CLI_SERVE_H_

#include <functional>
#include <stop_token>

#include "absl/status/status.h"
#include "coordinator/options.h"
#include "worker/device.h"

namespace shardwell {

// Work that uses the server through its HTTP port. It must return soon after a stop is requested.
using ServerJob = std::function<absl::Status(int http_port, const std::stop_token&)>;

// Serves until a signal or a lasting fault, and returns that fault. If there is a `job`, it gets a
// thread once the server is ready, and its end stops the server too, with the job's status. Call
// this once, on the main thread.
absl::Status Serve(const CoordinatorOptions& options, const DeviceOptions& device,
                   const ServerJob& job = nullptr);

}  // namespace shardwell

#endif  // SHARDWELL_CLI_SERVE_H_
