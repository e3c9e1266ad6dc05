// Reads the profile in ~/.aws. The SDK's own reader ends a value at `#` or `;`, and takes a line
// with an IPv6 address for a section's header. AWS's other tools do neither.
#ifndef SHARDWELL_CACHE_STORE_OBJECTS_AWS_PROFILE_H_
#define SHARDWELL_CACHE_STORE_OBJECTS_AWS_PROFILE_H_

#include <map>
#include <string>

#include "absl/status/statusor.h"

namespace shardwell {

// The keys and values of one profile, as they were when it was read.
class AwsProfile {
 public:
  // Reads the profile that AWS_PROFILE names. The credentials file overrides the config file, and
  // neither need exist.
  static absl::StatusOr<AwsProfile> Read();

  bool empty() const { return values_.empty(); }
  // Returns the value of a key, or an empty string.
  std::string Value(const std::string& key) const;
  // Returns the environment's `variable` if that is set, and otherwise the value of `key`.
  std::string Setting(const char* variable, const std::string& key) const;

 private:
  std::map<std::string, std::string> values_;
};

}  // namespace shardwell

#endif  // SHARDWELL_CACHE_STORE_OBJECTS_AWS_PROFILE_H_
