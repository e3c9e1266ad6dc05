// A sequence's tokens seen as the blocks of the store.
#ifndef SHARDWELL_COORDINATOR_SCHEDULER_SEQUENCE_BLOCKS_H_
#define SHARDWELL_COORDINATOR_SCHEDULER_SEQUENCE_BLOCKS_H_

#include <cstddef>
#include <string>
#include <vector>

#include "base/types.h"
#include "coordinator/scheduler/sequence_tokens.h"
#include "proto/step.pb.h"

namespace shardwell {

// Names the whole blocks of one sequence. Each key is hashed once, when it is first needed.
class SequenceBlocks {
 public:
  // `tokens` must outlive this object. Tokens may be appended to it, but not changed.
  explicit SequenceBlocks(const SequenceTokens& tokens) : tokens_(tokens) {}

  // Returns the number of whole blocks that the sequence has.
  size_t size() const { return tokens_.size() / kBlockTokens; }

  // Returns the key of block `index`. The reference is valid until the next call.
  const std::string& Key(size_t index);

  // Returns the message that describes block `index`, without its pages.
  rank::Block Describe(size_t index);

 private:
  const SequenceTokens& tokens_;
  // The keys of the blocks after the prompt's whole blocks, whose keys tokens_ has.
  std::vector<std::string> later_keys_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SCHEDULER_SEQUENCE_BLOCKS_H_
