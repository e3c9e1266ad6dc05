// The extra interface of a backend that runs on a device of its own, such as a GPU: graphs,
// collectives, fast paths and the tuning of matrix products.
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
#include "kernels/sampling.h"
#include "kernels/views.h"

namespace shardwell {

// A recorded series of operations, such as a CUDA graph. Their arguments are fixed at capture, but
// the memory that the arguments point at may change between replays.
class Graph {
 public:
  virtual ~Graph() = default;

  // Queues the recorded operations on the backend that captured them.
  virtual void Replay() = 0;
};

// The state of a device's memory, in bytes.
struct DeviceMemory {
  int64_t total = 0;
  int64_t free = 0;
  // How much the free memory has fallen since the backend was opened. This includes what the
  // backend's libraries have taken.
  int64_t used = 0;
};

// Says which collective a rank joins, and as which of its ranks.
struct JoinOptions {
  // The result of Accelerator::NewUniqueId on rank 0.
  std::string unique_id;
  int rank = 0;
  // The number of ranks in the group.
  int size = 0;
  // The longest that joining may take, and the longest that each step may wait for the other ranks.
  absl::Duration timeout = absl::Minutes(2);
};

// One rank's columns of some rows of logits. The ranks' shares follow each other in rank order.
struct LogitShare {
  View logits;
  TokenId first_token = 0;
  int ranks = 0;
};

// Maps the name of a matrix product (its shape and number of rows) to the fastest method that
// timing found for it. Keys and values mean something only to a backend with the same
// Backend::Numerics.
using GemmChoices = std::map<std::string, std::string>;

// Backend::accelerator returns this. Call its methods only on the thread that calls the backend.
class Accelerator {
 public:
  virtual ~Accelerator() = default;

  // Measures the device's memory.
  virtual absl::StatusOr<DeviceMemory> Memory() = 0;

  // Makes later operations use these fast paths and no others. Graphs that were already captured
  // keep the paths that they recorded.
  virtual void UseFeatures(GpuFeatures features) = 0;

  // Returns the fast paths that this GPU has kernels for. Those of FlashInfer, CUTLASS and FP8
  // products need Hopper, and symmetric memory needs a recent NCCL.
  virtual GpuFeatures AvailableFeatures() const = 0;
  // Returns the fast paths whose candidates have been chosen for some operation since the last call
  // of UseFeatures (see kernels/cuda/runtime/candidate.h).
  virtual GpuFeatures ChosenFeatures() const = 0;

  // Returns an error if a deterministic backend has run a product for which no cuBLASLt algorithm
  // gives a row the same bits in every batch. That product's result was correct, but is not batch
  // invariant until GpuFeature::kCublasLt is switched off.
  virtual absl::Status CheckCublasBatchInvariance() const = 0;

  // Times the methods of multiplying a few rows by each shape of matrix that has been used so far,
  // and returns the fastest. It blocks, and uses extra device memory while it runs. A deterministic
  // backend returns no choices.
  virtual absl::StatusOr<GemmChoices> TimeGemms() = 0;
  // Makes later products use `choices`. All ranks of a group must use the same ones. Otherwise a
  // matrix that they all hold would round differently on each, and their routers could send one
  // token to different experts.
  virtual absl::Status UseGemms(const GemmChoices& choices) = 0;

  // Designs a batch for the self-check of attention, and returns each sequence's positions. The
  // batch gives every attention kernel more work items than the GPU has thread blocks, and has
  // contexts that are long enough to be split.
  virtual absl::StatusOr<std::vector<Range>> AttentionTestRuns(const AttentionLayer& layer,
                                                               const KvShape& shape) = 0;

  // Works like Backend::SampleRows without gathering the logits, which it leaves unchanged. Returns
  // the rows that it cannot sample that way, which are the same on every rank. They are all rows if
  // GpuFeature::kShardedSampling is off.
  virtual absl::StatusOr<std::vector<int32_t>> SampleShares(const LogitShare& share,
                                                            Collective& collective,
                                                            std::span<const SampleRow> rows,
                                                            std::span<Sample> out) = 0;

  // Records the operations and collectives that `pass` queues, instead of running them. The same
  // pass must have run before. A failure leaves the backend as it was.
  virtual absl::StatusOr<std::unique_ptr<Graph>> Capture(
      absl::FunctionRef<absl::Status()> pass) = 0;

  // Returns an id for a new collective. Rank 0 makes one for each epoch, and all ranks pass it to
  // Join.
  virtual absl::StatusOr<std::string> NewUniqueId() = 0;

  // Joins a group's collective, and returns without waiting for the other ranks. A backend has one
  // collective at a time, and Backend::Await reports its failure. Destroy it on the backend's
  // thread, after the graphs that captured it.
  virtual absl::StatusOr<std::unique_ptr<Collective>> Join(const JoinOptions& place) = 0;
};

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_ACCELERATOR_H_
