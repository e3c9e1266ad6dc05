// The interface between a step and a method of speculative decoding.
#ifndef SHARDWELL_WORKER_SPECULATION_DRAFTER_H_
#define SHARDWELL_WORKER_SPECULATION_DRAFTER_H_

#include <span>
#include <vector>

#include "absl/status/status.h"
#include "base/types.h"
#include "kernels/collective.h"
#include "worker/model/cost.h"
#include "worker/step/slot.h"

namespace shardwell {

// Asks for guesses at the tokens that follow a slot's last token.
struct DraftRequest {
  const Slot* slot = nullptr;
  int length = 0;               // The most drafts that are wanted. It is at least 1.
  std::vector<TokenId> drafts;  // The drafter fills this in, and may leave it shorter.
};

// Some of a sequence's tokens, by their indexes in the batch of a forward pass.
struct SequenceRows {
  const Slot* slot = nullptr;
  Range rows;
};

// Guesses the next tokens of sequences. Wrong guesses cost only time, but all ranks must make the
// same ones. The StepRunner calls the methods in the order in which they stand here.
class Drafter {
 public:
  virtual ~Drafter() = default;

  // Returns the cost of one draft. A drafter that reads no weights counts as free.
  virtual Cost cost() const { return {}; }

  // Captures the graphs of the drafter's own forward passes, before an epoch's first step.
  virtual absl::Status CaptureGraphs(Collective& /*collective*/) { return absl::OkStatus(); }

  // A new sequence has taken this slot. From then on, tokens are only ever appended to it.
  virtual void StartSequence(const Slot& slot) = 0;

  // Returns how many of the slot's cached tokens the model must run again for the drafter's sake.
  virtual int TokensToRepeat(const Slot& /*slot*/) const { return 0; }
  // Whether it can draft for the slot in this step, which computes all of the slot's tokens.
  virtual bool CanDraft(const Slot& /*slot*/) const { return true; }

  virtual absl::Status Draft(std::span<DraftRequest> requests, Collective& collective) = 0;

  // The model is about to run on these sequences, which make up the whole batch.
  virtual void BeforeForward(std::span<const SequenceRows> /*sequences*/) {}
  // The drafts have been verified. Each sequence's rows now end before its first rejected draft.
  virtual void AfterVerification(std::span<const SequenceRows> /*sequences*/) {}
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_SPECULATION_DRAFTER_H_
