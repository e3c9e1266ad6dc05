// Interprets the --device flag, and opens the backend that it selects.
#ifndef SHARDWELL_WORKER_DEVICE_H_
#define SHARDWELL_WORKER_DEVICE_H_

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "base/dtype.h"

namespace shardwell {

class Backend;
namespace cuda {
class Runtime;
}  // namespace cuda

struct DeviceOptions {
  std::string device = "auto";
  int threads = 0;  // The number of CPU threads, or 0 for all the usable cores.
};

// What the workers on this host need of their devices.
struct DeviceNeeds {
  // The number of workers, each of which takes a GPU of its own. 0 means one for each GPU.
  int workers = 1;
  bool float32 = false;  // Whether float32 was asked for, which rules out CUDA.
};

// The devices that --device resolves to on this host.
struct DeviceChoice {
  std::string kind;              // "cpu", "cpu-fast", "cpu-bf16", "cuda" or "reference".
  std::optional<int> first_gpu;  // The first worker's GPU. It is set only for "cuda".
  int workers = 1;
  std::string description;  // Tells the user what was chosen, and why.

  // Returns the value of --device for this host's worker number `rank`.
  std::string ForRank(int rank) const;
};

// Checks the value of --device, as far as that needs no look at the GPUs.
absl::Status CheckDeviceFlag(const std::string& flag);

// Resolves the value of --device. `auto` takes GPUs if it can use them, and otherwise the CPU
// with its fastest arithmetic. Having too few GPUs is an error, not a reason to use the CPU.
absl::StatusOr<DeviceChoice> ChooseDevice(const std::string& flag, const DeviceNeeds& needs);

// How a device is to compute. The CPU backends take any data types, and are always deterministic at
// any size. For them, the types only decide which arithmetic "cpu-fast" uses.
struct ComputeOptions {
  DType weights = DType::kBF16;
  DType kv = DType::kBF16;
  bool deterministic = false;
  // These two are as in CudaOptions.
  bool any_size = false;
  bool splits_by_outputs = false;
  bool has_four_bit_weights = false;
};

// Creates the backend for one worker.
absl::StatusOr<std::unique_ptr<Backend>> OpenDevice(const DeviceOptions& options,
                                                    const ComputeOptions& compute);

// Creates the CUDA backend for a GPU of `runtime`, which must outlive it. `threads` load weights.
absl::StatusOr<std::unique_ptr<Backend>> OpenGpu(cuda::Runtime& runtime, int ordinal, int threads,
                                                 const ComputeOptions& compute);

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_DEVICE_H_
