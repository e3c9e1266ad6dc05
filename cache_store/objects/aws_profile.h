// Reads the profile in ~/.aws. The SDK's own reader ends a value at `#` or `;`, and takes a line
// with an IPv6 address for a section's header. AWS's other tools do neither.
#ifndef SHARDWELL_CACHE_STORE_OBJECTS_AWS_PROFILE_H_
#define SHARDWELL_CACHE_STORE_OBJECTS_AWS_PROFILE_H_

#include <map>
#include <string>

#include "absl/status/statusor.h"

namespace shardwell {

using AwsProfile = std::map<std::string, std::string>;

// Returns the keys and values of the profile that AWS_PROFILE names. The credentials file overrides
// the config file, and neither need exist.
absl::StatusOr<AwsProfile> ReadAwsProfile();

// Returns the value of a key in that profile, or an empty string.
std::string AwsProfileValue(const std::string& key);

// Returns the environment's `variable` if that is set, and otherwise the profile's `key`.
std::string AwsSetting(const char* variable, const std::string& key);

}  // namespace shardwell

#endif  // SHARDWELL_CACHE_STORE_OBJECTS_AWS_PROFILE_H_
