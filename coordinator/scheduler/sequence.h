// What goes into the scheduler and what comes out.
#ifndef SHARDWELL_COORDINATOR_SCHEDULER_SEQUENCE_H_
#define SHARDWELL_COORDINATOR_SCHEDULER_SEQUENCE_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/types.h"
#include "proto/step.pb.h"

namespace shardwell {

// Rising with the time of arrival. A scheduler is never given one twice.
enum class SequenceId : uint64_t {};

// Takes a sequence's output from token `first` on, having been given the earlier ones, and gives
// the token masks for what follows that and each draft. Any thread may call it.
using MaskSource = std::function<std::vector<std::string>(
    int first, std::span<const TokenId> output, std::span<const TokenId> drafts)>;

// One choice of one request.
struct SequenceSpec {
  SequenceId id{};
  std::vector<TokenId> tokens;  // The prompt, and any output that is being resumed.
  int prompt_length = 0;
  // The sequence ends when it has this many tokens; more than it has now. None: as many as fit.
  std::optional<int> max_length;
  rank::Sampling sampling;
  MaskSource masks;  // Set if sampling.constrained.
  std::string salt;
  int priority = 0;
  // An earlier sequence with the same prompt. This one waits for it, and shares its pages.
  std::optional<SequenceId> fork_of;
  bool resumed = false;  // It has run before, under another scheduler or another id.
};

// A call of a MaskSource, which is null if the sequence has ended.
struct MaskQuery {
  MaskSource source;
  int first = 0;
  std::vector<TokenId> output;
  std::vector<TokenId> drafts;
};

enum class Finish : uint8_t { kNone, kStop, kLength, kFailed };

// What one step added to a sequence.
struct SequenceOutput {
  SequenceId id{};
  std::vector<TokenId> tokens;
  std::vector<rank::Logprobs> logprobs;
  std::vector<rank::Logprobs> prompt_logprobs;  // All of them, with the first tokens.
  int cached_tokens = 0;
  int inexact_tokens = 0;  // So far. If it is 0, the tokens are a cold run's.
  Finish finish = Finish::kNone;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SCHEDULER_SEQUENCE_H_
