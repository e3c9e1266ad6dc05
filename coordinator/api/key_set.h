// The secret keys with which clients prove that they may make a kind of call.
#ifndef SHARDWELL_COORDINATOR_API_KEY_SET_H_
#define SHARDWELL_COORDINATOR_API_KEY_SET_H_

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/sha256.h"

namespace shardwell {

// The environment variables that hold a key if its flag is not given. The first that is set counts.
inline constexpr const char* kApiKeyVariables[] = {"SHARDWELL_API_KEY", "VLLM_API_KEY"};
inline constexpr const char* kAdminKeyVariables[] = {"SHARDWELL_ADMIN_API_KEY"};

// Keys are kept and compared as digests, so that the time taken reveals nothing of them. The class
// is thread-safe.
class KeySet {
 public:
  // Takes `keys`, which are the values of `flag`, or if there are none the key in `variables`. An
  // error names the flag or the variable, and never shows a key.
  static absl::StatusOr<KeySet> Load(std::vector<std::string> keys, const char* flag,
                                     std::span<const char* const> variables);

  bool empty() const { return digests_.empty(); }
  // Returns whether the value of the header Authorization or X-Api-Key holds one of the keys.
  bool IsPresented(std::string_view authorization, std::string_view x_api_key) const;
  bool SharesKeyWith(const KeySet& other) const;

 private:
  bool Contains(std::string_view key) const;

  std::vector<Digest> digests_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_KEY_SET_H_
