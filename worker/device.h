#ifndef SHARDWELL_WORKER_DEVICE_H_
#define SHARDWELL_WORKER_DEVICE_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace shardwell {

class Backend;

struct DeviceOptions {
  std::string device = "auto";
  int threads = 0;  // 0 for all the usable cores.
};

// Refuses a --device that this build does not have.
absl::Status CheckDevice(const std::string& device);

absl::StatusOr<std::unique_ptr<Backend>> OpenDevice(const DeviceOptions& options);

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_DEVICE_H_
