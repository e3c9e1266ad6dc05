#ifndef SHARDWELL_WORKER_STEP_STEP_RUNNER_H_
#define SHARDWELL_WORKER_STEP_STEP_RUNNER_H_

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "kernels/collective.h"
#include "proto/step.pb.h"
#include "worker/model/decoder.h"
#include "worker/speculation/draft_policy.h"
#include "worker/speculation/speculation.h"
#include "worker/step/graph_cache.h"
#include "worker/step/kv_binding.h"
#include "worker/step/mask_mailbox.h"
#include "worker/step/slot.h"

namespace shardwell {

// Executes a plan's copies and rows. Nothing here depends on the rank, so all ranks make the same
// collective calls and reach the same result.
class StepRunner {
 public:
  struct Options {
    // With a head, a sequence's first row may take one token more than its plan says.
    BatchLimits limits;
    int sampled_vocab = 0;
    Drafter drafter;        // Null to draft with the decoder's head, if it has one.
    int max_drafts = 0;     // For one sequence. It only says which graphs are worth capturing.
    bool adaptive = false;  // Otherwise a row has as many drafts as its plan allows.
  };

  // The references must outlive the runner.
  static absl::StatusOr<std::unique_ptr<StepRunner>> Create(Options options, Backend& backend,
                                                            Decoder& decoder, const KvPools& pools);

  // On an accelerator, before an epoch's first step. It writes no page.
  absl::Status CaptureGraphs(Collective& collective);

  // `mailbox` may be null if no sequence is constrained.
  absl::StatusOr<rank::StepResult> Run(const rank::StepPlan& plan, Collective& collective,
                                       MaskMailbox* mailbox = nullptr);

  // Forgets every sequence and every graph, for a new epoch.
  void Reset();

  const GpuKvCacheSet& bindings() const { return bindings_; }
  const GraphCache& graphs() const { return graphs_; }

 private:
  // A row that has something to compute.
  struct Item {
    Slot* slot;
    rank::RowResult* result;
    int plan_index = 0;
    int slot_index = 0;
    int first_row = 0;  // In the batch.
    // Its tokens there. The last cached one is repeated if the head needs its state.
    int repeated = 0;
    int known = 0;
    std::vector<TokenId> drafts;
    int max_drafts = 0;
    std::optional<TokenId> unused_draft;  // A first draft that cost nothing, and was left out.
    bool samples = false;
    std::vector<Sample> prompt_scores;
    std::vector<Sample> next;  // After the last known token, and after each draft.

    int first_known() const { return first_row + repeated; }
    bool masked() const { return samples && slot->constrained(); }
  };

  StepRunner(Options options, Backend& backend, Decoder& decoder, const KvPools& pools);

  // The graphs of one binding, for batches of up to `tokens` tokens.
  absl::Status CaptureBinding(GpuKvBinding& binding, bool single_tokens, int tokens,
                              Collective& collective);
  absl::StatusOr<std::vector<Item>> Prepare(const rank::StepPlan& plan, rank::StepResult& result);
  absl::Status Compute(const rank::StepPlan& plan, std::span<Item> items, Collective& collective,
                       MaskMailbox* mailbox);
  absl::Status Draft(std::span<Item> items, Collective& collective);
  absl::Status Forward(std::span<Item> items, Collective& collective);
  absl::Status SampleItems(std::span<Item> items, const rank::Masks& masks, Collective& collective);
  static void Accept(std::span<Item> items);
  void KeepStates(std::span<const Item> items);

  const Options options_;
  Backend& backend_;
  Decoder& decoder_;
  const KvPools& pools_;
  const DraftPolicy policy_;
  GpuKvCacheSet bindings_;
  GraphCache graphs_;
  Buffer logit_tokens_;
  std::vector<Slot> slots_;
  uint64_t last_slot_id_ = 0;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_STEP_STEP_RUNNER_H_
