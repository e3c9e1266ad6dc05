// What --device means.
#ifndef SHARDWELL_WORKER_DEVICE_H_
#define SHARDWELL_WORKER_DEVICE_H_

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "base/dtype.h"

namespace shardwell {

class Backend;

struct DeviceOptions {
  std::string device = "auto";
  int threads = 0;  // 0 for all the usable cores.
};

struct DeviceNeeds {
  int workers = 1;  // On this host. Each takes a GPU of its own. 0 for as many as there are.
  bool float32 = false;
};

struct DeviceChoice {
  std::string kind;              // cpu, cuda or reference.
  std::optional<int> first_gpu;  // For cuda.
  int workers = 1;
  std::string description;  // For people: what was chosen, and why.

  // The --device of one of the ranks.
  std::string ForRank(int rank) const;
};

// `auto` takes GPUs if it can use them. Having too few is an error, not a reason to use the CPU.
absl::StatusOr<DeviceChoice> ChooseDevice(const std::string& flag, const DeviceNeeds& needs);

// A backend in host memory takes any types, and is always deterministic.
struct ComputeOptions {
  DType weights = DType::kBF16;
  DType kv = DType::kBF16;
  bool deterministic = false;
};

absl::StatusOr<std::unique_ptr<Backend>> OpenDevice(const DeviceOptions& options,
                                                    const ComputeOptions& compute);

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_DEVICE_H_
