#ifndef SHARDWELL_BASE_SHA256_EACH_H_
#define SHARDWELL_BASE_SHA256_EACH_H_

#include <cstddef>
#include <span>
#include <vector>

#include "base/sha256.h"

namespace shardwell {

// The SHA-256 of each of `count` equal parts of `bytes`. With AVX-512 it hashes 16 at once, which
// is several times faster than the SHA instructions are at one. OpenSSL has no such interface.
std::vector<Digest> Sha256Each(std::span<const std::byte> bytes, size_t count);

}  // namespace shardwell

#endif  // SHARDWELL_BASE_SHA256_EACH_H_
