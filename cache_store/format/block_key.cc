// Computes block keys as docs/store-format.md defines them.
#include "cache_store/format/block_key.h"

#include <charconv>

#include "base/sha256.h"

namespace shardwell {

std::string BlockKey(std::string_view parent_key, const PrefixScope& scope,
                     std::span<const TokenId> tokens) {
  Sha256 hash;
  hash.Field("parent", parent_key).Field("salt", scope.salt);
  // The keys of the base model, which version 1 of the store's format fixes, have no such field.
  if (!scope.adapter.empty()) hash.Field("adapter", scope.adapter);
  hash.Field("tokens", {reinterpret_cast<const char*>(tokens.data()), tokens.size_bytes()});
  return ToHex(hash.Finish());
}

BlockTag TagOf(std::string_view key) {
  const std::string_view digits = key.substr(0, 2 * sizeof(BlockTag));
  uint64_t tag = 0;
  std::from_chars(digits.begin(), digits.end(), tag, /*base=*/16);
  return BlockTag{tag};
}

bool IsKey(std::string_view text) {
  return text.size() == 2 * sizeof(Digest) &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace shardwell
