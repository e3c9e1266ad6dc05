// Reads keys from a flag or the environment, and looks for them in a request's headers.
#include "coordinator/api/key_set.h"

#include <openssl/crypto.h>

#include <algorithm>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "base/status.h"

namespace shardwell {

// An empty key is an error: it is most likely a secret that was not set, and must not leave the
// server open.
absl::StatusOr<KeySet> KeySet::Load(std::vector<std::string> keys, const char* flag,
                                    std::span<const char* const> variables) {
  const char* source = flag;
  for (const char* variable : variables) {
    if (const char* key = std::getenv(variable); keys.empty() && key != nullptr) {
      keys.emplace_back(key);
      source = variable;
    }
  }
  KeySet set;
  for (std::string& key : keys) {
    absl::StripAsciiWhitespace(&key);
    if (key.empty() || !std::ranges::all_of(key, absl::ascii_isprint)) {
      return Invalid(source, ": a key must be printable ASCII, and not empty");
    }
    set.digests_.push_back(Sha256().Update(key).Finish());
  }
  return set;
}

bool KeySet::Contains(std::string_view key) const {
  const Digest given = Sha256().Update(absl::StripAsciiWhitespace(key)).Finish();
  return std::ranges::any_of(digests_, [&given](const Digest& digest) {
    return CRYPTO_memcmp(given.data(), digest.data(), digest.size()) == 0;
  });
}

bool KeySet::IsPresented(std::string_view authorization, std::string_view x_api_key) const {
  constexpr std::string_view kScheme = "Bearer ";
  return Contains(x_api_key) || (absl::StartsWithIgnoreCase(authorization, kScheme) &&
                                 Contains(authorization.substr(kScheme.size())));
}

bool KeySet::SharesKeyWith(const KeySet& other) const {
  return std::ranges::find_first_of(digests_, other.digests_) != digests_.end();
}

}  // namespace shardwell
