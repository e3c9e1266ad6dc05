// What a backend can do beyond Backend when it runs on a device of its own.
#ifndef SHARDWELL_KERNELS_ACCELERATOR_H_
#define SHARDWELL_KERNELS_ACCELERATOR_H_

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/gpu_features.h"
#include "kernels/attention.h"
#include "kernels/collective.h"
#include "kernels/kv_pool.h"
#include "kernels/views.h"

namespace shardwell {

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

// The fastest way that timing found for each matrix product, by a name for its shape and rows. Only
// a backend of the same Numerics can read either.
using GemmChoices = std::map<std::string, std::string>;

// Called on its backend's thread.
class Accelerator {
 public:
  virtual ~Accelerator() = default;

  virtual absl::StatusOr<DeviceMemory> Memory() = 0;

  // Later operations take these fast paths and no others. Graphs keep what they captured.
  virtual void UseFeatures(GpuFeatures features) = 0;

  // An error if a deterministic backend has met a product for which no cuBLASLt algorithm gives a
  // row the same bits in any batch. That product was right, but its bits are not to be relied on
  // until GpuFeature::kCublasLt is switched off.
  virtual absl::Status CublasBitTest() const = 0;

  // Times the ways to multiply a few rows by each shape of matrix that has been used so far. It
  // waits, and borrows memory. The choices are empty on a deterministic backend.
  virtual absl::StatusOr<GemmChoices> TimeGemms() = 0;
  // All ranks of a group must use the same, or a matrix that they all hold would round differently
  // on each, and a router could send one token to different experts.
  virtual absl::Status UseGemms(const GemmChoices& choices) = 0;

  // Each sequence's positions, for a batch that gives every attention kernel more pieces of work
  // than the GPU has blocks, and has contexts that are long enough to be split.
  virtual absl::StatusOr<std::vector<Range>> AttentionTestRuns(const AttentionLayer& layer,
                                                               const KvShape& shape) = 0;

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
