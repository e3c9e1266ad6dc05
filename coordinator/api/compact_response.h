// A response as the coordinator holds it until it is sent.
#ifndef SHARDWELL_COORDINATOR_API_COMPACT_RESPONSE_H_
#define SHARDWELL_COORDINATOR_API_COMPACT_RESPONSE_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/types.h"
#include "proto/shardwell.pb.h"

namespace shardwell {

struct Logprob {
  TokenId token;
  float value;
};

// The logprobs of consecutive positions, at 8 bytes each. A v1::Logprob takes twenty times that,
// and JSON more still, so the front ends make those only as they send them.
class LogprobTable {
 public:
  struct Position {
    // The token that the prompt or the output has here.
    Logprob chosen;
    // The likeliest tokens, in descending order.
    std::span<const Logprob> top;
  };

  // Begins a new position. AddTop then adds the likeliest tokens to it.
  void AddPosition(Logprob chosen);
  void AddTop(Logprob entry) { entries_.push_back(entry); }
  // Adds all the positions of `later`.
  void Append(const LogprobTable& later);

  // Returns the number of positions.
  size_t size() const { return starts_.size(); }
  // Returns the number of logprobs over all positions.
  size_t entries() const { return entries_.size(); }
  Position operator[](size_t position) const;

 private:
  std::vector<Logprob> entries_;
  // For each position, the index of its chosen token in `entries_`.
  std::vector<uint32_t> starts_;
};

// One message of a stream, or a whole response, with its logprobs beside it.
struct CompactResponse {
  // It has no logprobs.
  v1::GenerateResponse message;
  // There is a table for each of `message.choices`.
  std::vector<LogprobTable> choice_logprobs;
  // There is a table for each of `message.prompts` or, if the message begins the answer to a single
  // prompt, one for that prompt.
  std::vector<LogprobTable> prompt_logprobs;
};

// Adds `later`, which is the next piece of the same choice, to `choice`.
void MergeChoice(v1::Choice later, v1::Choice& choice);

// These add the next message of a stream to `whole`, which holds the earlier ones. After the last,
// `whole` is the response that the request would have had without streaming.
void MergeResponse(const v1::GenerateResponse& later, v1::GenerateResponse& whole);
void MergeResponse(CompactResponse later, CompactResponse& whole);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_COMPACT_RESPONSE_H_
