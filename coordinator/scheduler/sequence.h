// The scheduler's input and output. A sequence is one choice of one prompt of a request.
#ifndef SHARDWELL_COORDINATOR_SCHEDULER_SEQUENCE_H_
#define SHARDWELL_COORDINATOR_SCHEDULER_SEQUENCE_H_

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/types.h"
#include "checkpoint/adapter.h"
#include "coordinator/scheduler/logprob_list.h"
#include "coordinator/scheduler/phase.h"
#include "coordinator/scheduler/sequence_tokens.h"
#include "proto/step.pb.h"

namespace shardwell {

// Ids rise with the time of arrival. A scheduler is never given the same id twice.
enum class SequenceId : uint64_t {};

// Makes the token masks of a constrained sequence. `output` is what the sequence has generated from
// its output token `first` on; earlier calls have passed the tokens before that. It returns one
// mask for the token after `output`, and one for the token after each draft. Any thread may call
// it.
using MaskSource = std::function<std::vector<std::string>(
    int first, std::span<const TokenId> output, std::span<const TokenId> drafts)>;

// What a prefill group has done for a sequence, and has counted already.
struct HandedOff {
  int tokens = 0;
  int cached_tokens = 0;  // How many of those were a hit there.
};

// All that a scheduler needs to start a sequence, or to resume one that ran elsewhere. A copy
// shares the prompt and the lists of the sampling settings, so a request's further choices cost
// little.
struct SequenceSpec {
  int length() const { return static_cast<int>(tokens.size()); }
  int prompt_length() const { return static_cast<int>(tokens.prompt().size()); }
  SequenceId request_id() const { return request.value_or(id); }
  // Returns whether the sequence ends with one vector for its prompt, and samples no token.
  bool is_pooled() const { return sampling.pooling() != rank::NO_POOLING; }
  // Prompt logprobs need the logits of every position, and some poolings need every hidden state.
  // Such a prompt is always computed whole, by the group that answers it.
  bool MayUseCache() const {
    return !sampling.has_prompt_logprobs() &&
           (!is_pooled() || sampling.pooling() == rank::LAST_TOKEN);
  }
  bool StopsAt(TokenId token) const {
    return sampling_lists != nullptr &&
           std::ranges::count(sampling_lists->stop_tokens(), token) > 0;
  }

  SequenceId id{};
  // The first sequence of the client's request, which may have several prompts. A group shares its
  // slots and steps among requests by this. If it is absent, the sequence is a request of its own.
  std::optional<SequenceId> request;
  SequenceTokens tokens;
  // The sequence ends when it has this many tokens, which must be more than it has. If this is
  // absent, the sequence may grow as long as the model and the pools allow. For a pooled sequence
  // it is one more than the prompt has.
  std::optional<int> max_length;
  // The ranks get these two merged. `sampling_lists` has the logit bias and the stop tokens, or is
  // null if there are none, and `sampling` has all other settings.
  rank::Sampling sampling;
  std::shared_ptr<const rank::Sampling> sampling_lists;
  // The LoRA adapter, or null for the base model. Its digest must be in the scope of `tokens`.
  std::shared_ptr<const PackedAdapter> adapter;
  // This is set if `sampling.constrained` is.
  MaskSource masks;
  // Sequences with a lower value run first.
  int priority = 0;
  // An earlier sequence with the same prompt, called the leader. This sequence waits until the
  // leader has computed the prompt, and then shares its pages.
  std::optional<SequenceId> fork_of;
  // Whether the sequence has run before, under another scheduler or another id.
  bool resumed = false;
  // Whether it only computes another sequence's blocks, which another group will fetch.
  bool is_stand_in = false;
  // This is set from when a stand-in has done so for this sequence until the sequence starts.
  std::optional<HandedOff> handed_off;
  // The scheduler calls this when the sequence begins to wait for a restore, starts, gets tokens,
  // or goes back to the queue. It must not call the scheduler.
  std::function<void(Phase)> on_phase = [](Phase) {};
};

// A sequence's priority and its id, by which the rows of a step are ordered.
using QueueOrder = std::pair<int, SequenceId>;
inline QueueOrder QueueOrderOf(const SequenceSpec& spec) { return {spec.priority, spec.id}; }

// How much CPU time a token mask took.
enum class MaskCost : uint8_t {
  kQuick,     // A step could easily have waited for it.
  kModerate,  // It took some milliseconds.
  kSlow,      // It took so long that only other slow masks should queue behind one like it.
};

// One call of a MaskSource, with its arguments, to be made on another thread.
struct MaskQuery {
  SequenceId id{};
  SequenceId request{};
  // This is null if no call is needed: the row has been dropped, or its mask is in hand.
  MaskSource source;
  int first = 0;
  std::vector<TokenId> output;
  std::vector<TokenId> drafts;
  std::optional<std::string> mask_in_hand;
  // This expires when the scheduler forgets the sequence, and the call can then be left out.
  std::weak_ptr<const void> wanted;
  // If the mask is made ahead of any step, this is what the sequence's last one cost.
  std::optional<MaskCost> last_cost;
};

// Why a sequence has ended.
enum class Finish : uint8_t {
  kNone,    // It goes on.
  kStop,    // It generated one of its stop tokens, or has been pooled.
  kLength,  // It reached its maximum length.
  kFailed,  // Its logits allowed no sample, or its pooled vector is not finite.
};

// What one step added to a sequence.
struct SequenceOutput {
  SequenceId id{};
  std::vector<TokenId> tokens;
  std::vector<rank::Logprobs> logprobs;
  // The logprobs of the whole prompt come with the sequence's first output.
  LogprobList prompt_logprobs;
  // The number of prompt tokens that were a cache hit when the sequence first started.
  int cached_tokens = 0;
  // The number of prompt tokens so far whose KV comes from another numerics id. If it is 0, the
  // output is exactly what a run with an empty cache would give.
  int inexact_tokens = 0;
  Finish finish = Finish::kNone;
  // A pooled sequence has one output, with this and no tokens.
  std::vector<float> pooled;
  // The name of the weights that computed it, which is the same in all outputs of a sequence.
  std::string weight_version;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SCHEDULER_SEQUENCE_H_
