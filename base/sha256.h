// SHA-256 digests, which identify checkpoints and blocks and protect stored bytes.
#ifndef SHARDWELL_BASE_SHA256_H_
#define SHARDWELL_BASE_SHA256_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace shardwell {

using Digest = std::array<uint8_t, 32>;

// Returns the digest as 64 lower-case hex digits.
std::string ToHex(const Digest& digest);

// Computes a SHA-256 digest incrementally. It is not thread-safe.
class Sha256 {
 public:
  Sha256();

  Sha256& Update(const void* data, size_t size);
  Sha256& Update(std::string_view bytes) { return Update(bytes.data(), bytes.size()); }

  // Adds `tag` and `value`, each after its length as a little-endian uint64, so that two
  // different lists of fields never give the same bytes.
  Sha256& Field(std::string_view tag, std::string_view value);

  // Returns the digest. The object must not be used afterwards.
  Digest Finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

}  // namespace shardwell

#endif  // SHARDWELL_BASE_SHA256_H_
