// A response as the coordinator holds it until it is sent.
#ifndef SHARDWELL_COORDINATOR_API_COMPACT_RESPONSE_H_
#define SHARDWELL_COORDINATOR_API_COMPACT_RESPONSE_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/types.h"
#include "coordinator/api/pooled_vectors.h"
#include "coordinator/scheduler/logprob_list.h"
#include "proto/shardwell.pb.h"

namespace shardwell {

using TokenLogprob = LogprobList::TopToken;

// A view of tokens and of their logprobs.
struct ScoredTokens {
  struct Position {
    TokenLogprob chosen;
    // The likeliest tokens, in descending order.
    std::span<const TokenLogprob> top;
  };

  // Returns the view for a prompt, whose first token has no logprob.
  static ScoredTokens OfPrompt(std::span<const TokenId> prompt, const LogprobList& logprobs) {
    return {prompt.subspan(prompt.empty() ? 0 : 1), logprobs};
  }

  // It is 0 if logprobs were not asked for.
  size_t size() const { return std::min(tokens.size(), logprobs.size()); }
  Position operator[](size_t i) const { return {{tokens[i], logprobs.chosen(i)}, logprobs.top(i)}; }

  std::span<const TokenId> tokens;
  const LogprobList& logprobs;
};

// What a stretch of an answer is.
enum class BlockKind : uint8_t { kReasoning, kText, kCall };

// One message of a stream, or a whole response, with its logprobs beside it at 8 bytes each. A
// v1::Logprob takes twenty times that, so the front ends make those, or JSON, only as they send
// them.
struct CompactResponse {
  ScoredTokens scored_choice(int i) const {
    return {message.choices(i).token_ids(), choice_logprobs[i]};
  }
  // Returns the number of logprobs over all choices and prompts.
  size_t logprob_entries() const;

  // It has no logprobs.
  v1::GenerateResponse message;
  // There is a list for each of `message.choices`.
  std::vector<LogprobList> choice_logprobs;
  // There is a list for each of `message.prompts` or, if the message begins the answer to a single
  // prompt, one for that prompt.
  std::vector<LogprobList> prompt_logprobs;
  // In the message that has the usage, this is what the model wrote last, if anything. A v1::Choice
  // does not show the order of its parts.
  std::optional<BlockKind> last_block;
  // In the message that has the usage, these are the embeddings or the scores of a request to pool.
  PooledVectors pooled;
};

// Appends `piece` to the choice's last tool call if it continues that call, and otherwise adds it
// as a new one.
void MergeToolCall(const v1::ToolCall& piece, v1::Choice& choice);

// Adds `later`, which is the next piece of the same choice, to `choice`.
void MergeChoice(v1::Choice later, v1::Choice& choice);

// These add the next message of a stream to `whole`, which holds the earlier ones. After the last,
// `whole` is the response that the request would have had without streaming.
void MergeResponse(const v1::GenerateResponse& later, v1::GenerateResponse& whole);
void MergeResponse(CompactResponse later, CompactResponse& whole);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_COMPACT_RESPONSE_H_
