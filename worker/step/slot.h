// A worker's copy of a running sequence.
#ifndef SHARDWELL_WORKER_STEP_SLOT_H_
#define SHARDWELL_WORKER_STEP_SLOT_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "kernels/lora_tiles.h"
#include "kernels/sampling.h"
#include "proto/step.pb.h"
#include "worker/speculation/draft_policy.h"

namespace shardwell {

// A slot advances by itself as steps sample tokens, so the coordinator can send the next plan
// without waiting for this step's result. All of it can be rebuilt from a SlotInit.
class Slot {
 public:
  Slot() = default;
  explicit Slot(const rank::SlotInit& init);

  std::span<const TokenId> tokens() const { return tokens_; }
  int length() const { return static_cast<int>(tokens_.size()); }
  // How many more tokens the sequence may get.
  int room() const { return max_length_ - length(); }
  bool reports_logprobs() const { return sampling_.has_logprobs(); }
  // Whether its tokens are sampled under the masks of a grammar.
  bool constrained() const { return sampling_.constrained(); }
  // Whether it ends in a pooled hidden state, and samples nothing.
  bool pools() const { return sampling_.pooling() != rank::NO_POOLING; }
  // Returns the positions of the tokens whose mean that is.
  Range pooled_positions() const;

  void Append(TokenId token);

  // Whether the request wants the logprob of the prompt token that follows `position`.
  bool ScoresPromptAt(int position) const {
    return sampling_.has_prompt_logprobs() && position + 1 < prompt_length_;
  }
  // Returns what the sampler needs to give that logprob.
  SampleRow PromptRow(int position, int vocab) const;

  // Returns what the sampler needs for the next token, supposing that `drafts` have been accepted.
  // The result points into the slot, and may point into `counts`, which is scratch space.
  SampleRow NextRow(std::span<const TokenId> drafts, int vocab,
                    std::vector<TokenCount>& counts) const;

  int index = 0;     // The slot's number in plans.
  uint64_t id = 0;   // Each SlotInit gets a new id.
  int computed = 0;  // How many of the first tokens have their KV in the pages.
  // The page table in each pool. Entries behind a sliding window name pages that the sequence has
  // given up.
  std::vector<std::vector<uint32_t>> pages;
  // The page of its recurrent state, if the model has one. That is the state after `computed`
  // tokens.
  uint32_t state_page = 0;
  int32_t adapter_slot = kNoAdapter;
  Acceptance acceptance;
  // The sum of the hidden states at those of pooled_positions that have been computed.
  std::vector<double> pooled_sum;

 private:
  bool HasPenalties() const;

  std::vector<TokenId> tokens_;
  int prompt_length_ = 0;
  int max_length_ = 0;
  rank::Sampling sampling_;
  // Each distinct token of the sequence, and its index in that list. Only penalties need them.
  std::vector<TokenCount> counts_;
  absl::flat_hash_map<TokenId, size_t> count_index_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_STEP_SLOT_H_
