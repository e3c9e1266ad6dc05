// Checks the identity of a block that another process has named.
#ifndef SHARDWELL_WORKER_TIERS_BLOCK_IDENTITY_H_
#define SHARDWELL_WORKER_TIERS_BLOCK_IDENTITY_H_

#include "base/types.h"
#include "cache_store/format/block_key.h"
#include "proto/step.pb.h"

namespace shardwell {

// Returns whether `block` has well-formed keys and a whole block's tokens, and starts no later than
// `max_start`. The form of the keys matters because they become paths in the store.
inline bool HasValidIdentity(const rank::Block& block, int max_start) {
  return IsKey(block.key()) && (block.parent_key().empty() || IsKey(block.parent_key())) &&
         block.tokens_size() == kBlockTokens && block.start() >= 0 && block.start() <= max_start;
}

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_TIERS_BLOCK_IDENTITY_H_
