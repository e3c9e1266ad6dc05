// Hashes many buffers of one size at once, as the layers of a shard are. OpenSSL has no interface
// for that. docs/performance.md gives what it gains.
#ifndef SHARDWELL_BASE_SHA256_EACH_H_
#define SHARDWELL_BASE_SHA256_EACH_H_

#include <cstddef>
#include <span>
#include <vector>

#include "base/sha256.h"

namespace shardwell {

// Divides `bytes` into `count` equal parts, and returns the SHA-256 of each. With AVX-512 it hashes
// up to 16 parts side by side. Otherwise it hashes one after another with OpenSSL.
std::vector<Digest> Sha256Each(std::span<const std::byte> bytes, size_t count);

}  // namespace shardwell

#endif  // SHARDWELL_BASE_SHA256_EACH_H_
