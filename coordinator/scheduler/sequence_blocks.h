// A sequence's tokens seen as the blocks of the store.
#ifndef SHARDWELL_COORDINATOR_SCHEDULER_SEQUENCE_BLOCKS_H_
#define SHARDWELL_COORDINATOR_SCHEDULER_SEQUENCE_BLOCKS_H_

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "base/types.h"
#include "coordinator/scheduler/sequence.h"
#include "proto/step.pb.h"

namespace shardwell {

// Names the whole blocks of one sequence. Each key is hashed once, when it is first needed.
class SequenceBlocks {
 public:
  // `spec` must outlive this object. Tokens may be appended to it, but not changed.
  explicit SequenceBlocks(const SequenceSpec& spec) : spec_(spec) {}

  // Returns the number of whole blocks that the sequence has.
  size_t size() const { return spec_.tokens.size() / kBlockTokens; }

  // Returns the key of block `index`. The reference is valid until the next call.
  const std::string& Key(size_t index);

  // Returns the message that describes block `index`, without its pages.
  rank::Block Describe(size_t index);

 private:
  std::span<const TokenId> TokensOf(size_t index) const;

  const SequenceSpec& spec_;
  std::vector<std::string> keys_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SCHEDULER_SEQUENCE_BLOCKS_H_
