#ifndef SHARDWELL_WORKER_STEP_RUNNER_H_
#define SHARDWELL_WORKER_STEP_RUNNER_H_

#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "kernels/collective.h"
#include "proto/step.pb.h"
#include "worker/decoder.h"
#include "worker/graph_cache.h"
#include "worker/kv_binding.h"
#include "worker/slot.h"
#include "worker/speculation.h"

namespace shardwell {

// Executes a plan's copies and rows. Nothing here depends on the rank, so all ranks make the same
// collective calls and reach the same result.
class StepRunner {
 public:
  struct Options {
    BatchLimits limits;
    int sampled_vocab = 0;
    Drafter drafter;     // Null for no speculation.
    bool graphs = true;  // Where the backend has them.
  };

  // The references must outlive the runner.
  static absl::StatusOr<std::unique_ptr<StepRunner>> Create(Options options, Backend& backend,
                                                            Decoder& decoder, KvPool& pool);

  absl::StatusOr<rank::StepResult> Run(const rank::StepPlan& plan, Collective& collective);

  // Forgets every sequence and every graph, for a new epoch.
  void Reset();

  const GpuKvCacheSet& bindings() const { return bindings_; }
  const GraphCache& graphs() const { return graphs_; }

 private:
  // A row that has something to compute.
  struct Item {
    Slot* slot;
    rank::RowResult* result;
    std::vector<TokenId> input;  // Known tokens, then drafts.
    int known = 0;
    bool samples = false;
    std::vector<Sample> prompt_scores;
    std::vector<Sample> next;  // After the last known token, and after each draft.

    std::span<const TokenId> drafts() const { return std::span(input).subspan(known); }
  };

  StepRunner(Options options, Backend& backend, Decoder& decoder, KvPool& pool);

  std::vector<Item> Prepare(const rank::StepPlan& plan, rank::StepResult& result);
  absl::Status Compute(std::span<Item> items, Collective& collective);
  absl::Status SampleItems(std::span<Item> items, Collective& collective);
  static void Accept(std::span<Item> items);

  const Options options_;
  Backend& backend_;
  Decoder& decoder_;
  KvPool& pool_;
  GpuKvCacheSet bindings_;
  GraphCache graphs_;
  Buffer logit_tokens_;
  std::vector<Slot> slots_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_STEP_RUNNER_H_
