#ifndef SHARDWELL_WORKER_STEP_SLOT_H_
#define SHARDWELL_WORKER_STEP_SLOT_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "kernels/sampling.h"
#include "proto/step.pb.h"
#include "worker/speculation/draft_policy.h"
#include "worker/speculation/speculation.h"

namespace shardwell {

// A worker's copy of one sequence. It advances on its own, so the next plan need not wait for this
// step's tokens; all of it can be rebuilt from a SlotInit.
class Slot {
 public:
  Slot() = default;
  explicit Slot(const rank::SlotInit& init);

  std::span<const TokenId> tokens() const { return tokens_; }
  int length() const { return static_cast<int>(tokens_.size()); }
  int room() const { return max_length_ - length(); }
  bool reports_logprobs() const { return sampling_.has_logprobs(); }
  bool constrained() const { return sampling_.constrained(); }

  void Append(TokenId token);

  // Whether the logits at `position` are wanted to score the next token of the prompt, and how.
  bool ScoresPromptAt(int position) const {
    return sampling_.has_prompt_logprobs() && position + 1 < prompt_length_;
  }
  SampleRow PromptRow(int position, int vocab) const;

  // How to sample the token after `drafts`, were they accepted. The row may point into `counts`.
  SampleRow NextRow(std::span<const TokenId> drafts, int vocab,
                    std::vector<TokenCount>& counts) const;

  uint64_t id = 0;  // New with each SlotInit.
  int computed = 0;
  std::vector<uint32_t> pages;
  std::vector<uint32_t> window_pages;  // Those behind the window are no longer its own.
  bool has_state = false;  // The decoder keeps that of the last computed token, for its head.
  Drafter drafter;         // Its own copy of the runner's, with an index of its tokens.
  Acceptance acceptance;

 private:
  bool Penalizes() const;

  std::vector<TokenId> tokens_;
  int prompt_length_ = 0;
  int max_length_ = 0;
  rank::Sampling sampling_;
  // Kept only if it penalizes.
  std::vector<TokenCount> counts_;
  absl::flat_hash_map<TokenId, size_t> count_index_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_STEP_SLOT_H_
