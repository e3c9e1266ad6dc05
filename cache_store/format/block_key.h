#ifndef SHARDWELL_CACHE_STORE_FORMAT_BLOCK_KEY_H_
#define SHARDWELL_CACHE_STORE_FORMAT_BLOCK_KEY_H_

#include <span>
#include <string>
#include <string_view>

#include "base/types.h"

namespace shardwell {

// Names a block by all the tokens up to its end, and the tenant's salt: 64 hex digits.
// `parent_key` is the key of the block before it, or empty for the first.
std::string BlockKey(std::string_view parent_key, std::string_view salt,
                     std::span<const TokenId> tokens);

// Whether `text` has the form of a key, or of a namespace.
bool IsKey(std::string_view text);

}  // namespace shardwell

#endif  // SHARDWELL_CACHE_STORE_FORMAT_BLOCK_KEY_H_
