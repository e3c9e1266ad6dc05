// Drafting with the model's MTP module.
#ifndef SHARDWELL_WORKER_SPECULATION_MTP_DRAFTER_H_
#define SHARDWELL_WORKER_SPECULATION_MTP_DRAFTER_H_

#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/speculation/drafter.h"
#include "worker/step/step_context.h"

namespace shardwell {

// Runs the module once for each draft. The first pass takes the model's hidden state that predicted
// the sequence's last token, and each later pass takes the module's own state from the pass before.
// The KV that these passes write is replaced when the model verifies the drafts.
class MtpDrafter final : public Drafter {
 public:
  // The context's decoder must have an MTP module, and the context must outlive the drafter. Drafts
  // are among the first `sampled_vocab` tokens.
  static absl::StatusOr<std::unique_ptr<Drafter>> Create(StepContext& context, int sampled_vocab);

  Cost cost() const override { return mtp_.cost(); }
  absl::Status CaptureGraphs(Collective& collective) override;
  void StartSequence(const Slot& slot) override { has_state_[slot.index] = false; }
  int TokensToRepeat(const Slot& slot) const override;
  bool CanDraft(const Slot& slot) const override;
  absl::Status Draft(std::span<DraftRequest> requests, Collective& collective) override;
  void BeforeForward(std::span<const SequenceRows> sequences) override;
  void AfterVerification(std::span<const SequenceRows> sequences) override;

 private:
  // A request that still lacks drafts, and the hidden state that predicted its latest token.
  struct OpenRequest {
    DraftRequest* request;
    HiddenStates::Row state;
  };

  MtpDrafter(StepContext& context, int sampled_vocab);

  // Drafts one more token for each request, and returns those that want another.
  absl::StatusOr<std::vector<OpenRequest>> DraftOneToken(std::span<const OpenRequest> requests,
                                                         Collective& collective);

  StepContext& context_;
  MtpModule& mtp_;
  GpuKvBinding& binding_;
  const int sampled_vocab_;
  // For each slot, whether HiddenStates::SlotRow holds the state of its last computed token.
  std::vector<bool> has_state_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_SPECULATION_MTP_DRAFTER_H_
