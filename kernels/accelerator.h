// What a backend can do beyond Backend when it runs on a device of its own.
#ifndef SHARDWELL_KERNELS_ACCELERATOR_H_
#define SHARDWELL_KERNELS_ACCELERATOR_H_

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "kernels/collective.h"
#include "kernels/kv_pool.h"
#include "kernels/views.h"

namespace shardwell {

struct AttentionLayer;

// How attention's work is divided over the device: made once a step, and read by every layer.
class AttentionPlan {
 public:
  virtual ~AttentionPlan() = default;

  // Before a pass, and outside any capture. `runs` has each sequence's positions.
  virtual void Update(std::span<const Range> runs) = 0;
};

// Operations recorded with their arguments. What those point at may change between replays.
class Graph {
 public:
  virtual ~Graph() = default;

  virtual void Replay() = 0;
};

struct DeviceMemory {
  int64_t total = 0;
  int64_t free = 0;
  int64_t used = 0;  // Since the backend was opened, its libraries' share included.
};

struct GroupPlace {
  std::string unique_id;
  int rank = 0;
  int size = 0;
  absl::Duration timeout = absl::Minutes(2);  // For joining, and for each step.
};

// Called on its backend's thread.
class Accelerator {
 public:
  virtual ~Accelerator() = default;

  virtual absl::StatusOr<DeviceMemory> Memory() = 0;

  // For the layers that have this one's groups and window, in a pool of this shape.
  virtual absl::StatusOr<std::unique_ptr<AttentionPlan>> PlanAttention(
      const AttentionLayer& layer, const KvShape& shape, const BatchLimits& limits) = 0;

  // Records the operations and collectives of `pass` in place of running them. The same pass must
  // have run before. A failure leaves the backend as it was.
  virtual absl::StatusOr<std::unique_ptr<Graph>> Capture(
      absl::FunctionRef<absl::Status()> pass) = 0;

  // Rank 0 makes one for each epoch, and all ranks join by it.
  virtual absl::StatusOr<std::string> NewUniqueId() = 0;

  // Returns without waiting for the others. There is one collective at a time, and Backend::Await
  // reports its failure. Destroy the graphs that captured it, and then it, on the backend's thread.
  virtual absl::StatusOr<std::unique_ptr<Collective>> Join(const GroupPlace& place) = 0;
};

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_ACCELERATOR_H_
