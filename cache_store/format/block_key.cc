#include "cache_store/format/block_key.h"

#include "base/sha256.h"

namespace shardwell {

std::string BlockKey(std::string_view parent_key, std::string_view salt,
                     std::span<const TokenId> tokens) {
  return ToHex(
      Sha256()
          .Field("parent", parent_key)
          .Field("salt", salt)
          .Field("tokens", {reinterpret_cast<const char*>(tokens.data()), tokens.size_bytes()})
          .Finish());
}

bool IsKey(std::string_view text) {
  return text.size() == 2 * sizeof(Digest) &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace shardwell
