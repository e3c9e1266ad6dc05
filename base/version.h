// The version of this release, which `shardwell --version` prints.
#ifndef SHARDWELL_BASE_VERSION_H_
#define SHARDWELL_BASE_VERSION_H_

namespace shardwell {

inline constexpr char kVersion[] = "0.1.0";

}  // namespace shardwell

#endif  // SHARDWELL_BASE_VERSION_H_
