// Implements SHA-256 with OpenSSL.
#include "base/sha256.h"

#include <openssl/evp.h>

#include <bit>

#include "absl/log/check.h"
#include "absl/strings/escaping.h"

namespace shardwell {

static_assert(std::endian::native == std::endian::little, "stored formats are little-endian");

std::string ToHex(const Digest& digest) {
  return absl::BytesToHexString({reinterpret_cast<const char*>(digest.data()), digest.size()});
}

Sha256::Sha256() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  CHECK_EQ(EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr), 1);
}

Sha256& Sha256::Update(const void* data, size_t size) {
  CHECK_EQ(EVP_DigestUpdate(context_.get(), data, size), 1);
  return *this;
}

Sha256& Sha256::Field(std::string_view tag, std::string_view value) {
  for (std::string_view part : {tag, value}) {
    const uint64_t size = part.size();
    Update(&size, sizeof(size)).Update(part);
  }
  return *this;
}

Digest Sha256::Finish() {
  Digest digest;
  CHECK_EQ(EVP_DigestFinal_ex(context_.get(), digest.data(), nullptr), 1);
  return digest;
}

}  // namespace shardwell
