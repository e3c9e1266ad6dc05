// Executes the coordinator's plans on one rank.
#ifndef SHARDWELL_WORKER_STEP_STEP_RUNNER_H_
#define SHARDWELL_WORKER_STEP_STEP_RUNNER_H_

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/collective.h"
#include "proto/step.pb.h"
#include "worker/speculation/draft_policy.h"
#include "worker/speculation/drafter.h"
#include "worker/step/mask_mailbox.h"
#include "worker/step/slot.h"
#include "worker/step/step_context.h"

namespace shardwell {

// A step copies pages, drafts, runs the model once, samples, and accepts tokens. Under --runner
// pooling it only runs the model and pools. Nothing here depends on the rank's index, so all ranks
// make the same collective calls and reach the same result. It is used on the backend's thread.
class StepRunner {
 public:
  struct Options {
    int sampled_vocab = 0;             // Only the first so many token ids are ever sampled.
    std::unique_ptr<Drafter> drafter;  // Null means no speculation.
    // The most drafts that a plan gives one sequence. It only says which graphs are worth
    // capturing.
    int max_drafts = 0;
    // Whether DraftPolicy chooses the number of drafts. Otherwise it is the most that a plan
    // allows.
    bool adaptive = false;
    // Whether sampled tokens get SampleRow::processed_logprobs. A prompt's logprobs are always raw.
    bool processed_logprobs = false;
  };

  // `context` must outlive the runner. Its limits must leave room for the tokens that the drafter
  // has the model repeat, beyond the tokens of a plan.
  static absl::StatusOr<std::unique_ptr<StepRunner>> Create(Options options, StepContext& context);

  // Captures all graphs, on a backend that has them, before an epoch's first step. It writes no
  // page. Returns the number of graphs.
  absl::StatusOr<size_t> CaptureGraphs(Collective& collective);

  // Runs one step, and returns when every page of the plan has been written. `mailbox` may be null
  // if no sequence is constrained.
  absl::StatusOr<rank::StepResult> Run(const rank::StepPlan& plan, Collective& collective,
                                       MaskMailbox* mailbox = nullptr);

  // Puts a packed adapter (checkpoint/adapter.h) into an adapter slot, between two steps. After an
  // error the slot is empty. It waits for no other rank.
  absl::Status LoadAdapter(int slot, std::string_view packed);

  // Forgets every sequence and every graph, for a new epoch. The adapters stay.
  void Reset();

 private:
  // A row of the plan that has something to compute. In the batch, its repeated tokens come first,
  // then its known tokens, and then its drafts.
  struct Item {
    Slot* slot;
    const rank::Row* row;
    rank::RowResult* result;
    int plan_index = 0;
    int first_row = 0;  // The index of its first token in the batch.
    int repeated = 0;   // Cached tokens that run again, as Drafter::TokensToRepeat asks.
    int known = 0;      // Tokens of the sequence that this step computes.
    std::vector<TokenId> drafts;
    int max_drafts = 0;
    // A free first draft that the policy left out. Comparing it with the sample shows whether
    // drafting would pay again.
    std::optional<TokenId> unused_draft;
    bool samples = false;  // Whether the step reaches the sequence's last token, and so samples.
    std::vector<Sample> prompt_scores;
    std::vector<Sample> next;  // The samples after the last known token, and after each draft.

    int first_known_row() const { return first_row + repeated; }
    // This is valid after Accept.
    int accepted_drafts() const { return std::max(result->tokens_size() - 1, 0); }
    bool needs_masks() const { return samples && slot->constrained(); }
  };

  StepRunner(Options options, StepContext& context);

  // Captures the model's graphs on one binding, for batches of up to `max_tokens` tokens in which
  // the longest run of a sequence is one token, or is longer.
  absl::Status CaptureModel(GpuKvBinding& binding, bool one_token_per_sequence, int max_tokens,
                            Collective& collective);
  // Checks that the decoder has the adapter and the pooler that a new sequence asks for.
  absl::Status CheckNewSequence(const Slot& slot, const rank::SlotInit& init) const;
  // Applies a row's SlotInit and page tables to its slot.
  Slot& UpdateSlot(const rank::Row& row);
  // Adds an empty RowResult for each row, and returns the rows that have work.
  absl::StatusOr<std::vector<Item>> MakeItems(const rank::StepPlan& plan, rank::StepResult& result);
  absl::Status Compute(const rank::StepPlan& plan, std::span<Item> items, Collective& collective,
                       MaskMailbox* mailbox);
  // Takes the place of Compute if the decoder has a pooler.
  absl::Status ComputeAndPool(std::span<Item> items, Collective& collective);
  absl::Status Draft(std::span<Item> items, Collective& collective);
  // Asks the drafter for up to each item's max_drafts.
  absl::Status CallDrafter(std::span<Item> items, Collective& collective) const;
  // Lowers each item's max_drafts to what the policy chooses.
  void ApplyDraftPolicy(std::span<Item> items) const;
  absl::Status Forward(std::span<Item> items, Collective& collective);
  // Notes that the pages whose first token is among `positions` are computed anew.
  void ClearMissingKvFlags(const Slot& slot, Range positions);
  absl::Status SampleItems(std::span<Item> items, const rank::Masks& masks, Collective& collective);
  // Verifies the drafts, appends the accepted tokens to the slots, and fills in the results.
  static void Accept(std::span<Item> items);
  // Applies the drafts that Accept has accepted to the recurrent states.
  void AdvanceStatesPastDrafts(std::span<const Item> items);

  const Options options_;
  StepContext& context_;
  Drafter* const drafter_;  // It is that of options_.
  const Cost draft_cost_;
  const DraftPolicy policy_;
  Buffer logit_tokens_;  // The indexes in the batch of the tokens whose logits are wanted.
  std::vector<Slot> slots_;
  uint64_t last_slot_id_ = 0;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_STEP_STEP_RUNNER_H_
