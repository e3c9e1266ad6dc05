// A GPU operation has *candidates*, which are the ways to compute it: our own kernels, cuBLASLt's
// algorithms, and kernels of FlashInfer and CUTLASS. One is the plain path, which takes any work.
// Each of the others belongs to a GpuFeature, and so is checked at start-up, and is switched off on
// all ranks of a group together.
#ifndef SHARDWELL_KERNELS_CUDA_RUNTIME_CANDIDATE_H_
#define SHARDWELL_KERNELS_CUDA_RUNTIME_CANDIDATE_H_

#include <functional>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/log/check.h"
#include "base/gpu_features.h"
#include "kernels/cuda/runtime/queue.h"

namespace shardwell::cuda {

// One way to compute the operation whose arguments are a `Work`.
template <typename Work>
class Candidate {
 public:
  virtual ~Candidate() = default;

  // Returns the fast path that the candidate belongs to. The plain path has none.
  virtual std::optional<GpuFeature> feature() const = 0;
  std::string_view name() const {
    const std::optional<GpuFeature> fast_path = feature();
    return fast_path ? NameOf(*fast_path) : "the plain path";
  }

  // Returns whether a token still has the same bits in any batch if this candidate is used. That
  // includes the batches that it leaves to other candidates.
  virtual bool batch_invariant() const = 0;

  // Returns whether the candidate can do this work, and is likely to be faster than those after it.
  // Outside a graph capture it may prepare for Run, by allocating memory or by making a test.
  virtual bool Takes(const Work& /*work*/) { return true; }
  // Queues work that the candidate takes.
  virtual absl::Status Run(const Work& work) = 0;
};

// A candidate that takes any work, and needs no state of its own.
template <typename Work>
class SimpleCandidate final : public Candidate<Work> {
 public:
  using Function = std::function<absl::Status(const Work&)>;

  SimpleCandidate(std::optional<GpuFeature> feature, bool batch_invariant, Function run)
      : feature_(feature), batch_invariant_(batch_invariant), run_(std::move(run)) {}
  // Makes the plain path.
  explicit SimpleCandidate(Function run)
      : SimpleCandidate(std::nullopt, /*batch_invariant=*/true, std::move(run)) {}

  std::optional<GpuFeature> feature() const override { return feature_; }
  bool batch_invariant() const override { return batch_invariant_; }
  absl::Status Run(const Work& work) override { return run_(work); }

 private:
  const std::optional<GpuFeature> feature_;
  const bool batch_invariant_;
  const Function run_;
};

// Returns whether `candidate`, which may be null, is switched on, takes `work`, and keeps the
// queue's promise about bits.
template <typename Work>
bool MayRun(const Queue& queue, Candidate<Work>* candidate, const Work& work) {
  if (candidate == nullptr) return false;
  const std::optional<GpuFeature> feature = candidate->feature();
  return (!feature || queue.uses(*feature)) && candidate->Takes(work) &&
         (!queue.deterministic() || candidate->batch_invariant());
}

// Runs a candidate, and leaves any error with the queue.
template <typename Work>
void RunCandidate(Queue& queue, Candidate<Work>& candidate, const Work& work) {
  if (const std::optional<GpuFeature> feature = candidate.feature()) queue.RecordChosen(*feature);
  const absl::Status status = candidate.Run(work);
  if (!status.ok()) queue.RecordError(Annotate(status, candidate.name()));
}

// Runs the first of `candidates` that may run. The last must be the plain path.
template <typename Work>
void RunFirst(Queue& queue, std::initializer_list<Candidate<Work>*> candidates, const Work& work) {
  for (Candidate<Work>* candidate : candidates) {
    if (!MayRun(queue, candidate, work)) continue;
    RunCandidate(queue, *candidate, work);
    return;
  }
  CHECK(false) << "an operation has no plain path";
}

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_RUNTIME_CANDIDATE_H_
