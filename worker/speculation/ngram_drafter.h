// Drafting by prompt lookup, which needs no weights.
#ifndef SHARDWELL_WORKER_SPECULATION_NGRAM_DRAFTER_H_
#define SHARDWELL_WORKER_SPECULATION_NGRAM_DRAFTER_H_

#include <span>
#include <vector>

#include "worker/speculation/drafter.h"
#include "worker/speculation/ngram_index.h"

namespace shardwell {

// Keeps an NgramIndex for each slot.
class NgramDrafter final : public Drafter {
 public:
  NgramDrafter(int slots, int min_match, int max_match)
      : empty_(min_match, max_match), indexes_(slots, empty_) {}

  void StartSequence(const Slot& slot) override { indexes_[slot.index] = NgramIndex(empty_); }

  absl::Status Draft(std::span<DraftRequest> requests, Collective& /*collective*/) override {
    for (auto& [slot, length, drafts] : requests) {
      drafts = indexes_[slot->index].Continuation(slot->tokens(), length);
    }
    return absl::OkStatus();
  }

 private:
  const NgramIndex empty_;
  std::vector<NgramIndex> indexes_;  // By slot.
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_SPECULATION_NGRAM_DRAFTER_H_
