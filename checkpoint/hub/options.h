// The settings of downloads, which come from the same environment variables as in Hugging Face's
// own client.
#ifndef SHARDWELL_CHECKPOINT_HUB_OPTIONS_H_
#define SHARDWELL_CHECKPOINT_HUB_OPTIONS_H_

#include <string>

#include "absl/status/statusor.h"

namespace shardwell {

// Says which hub to use, how patiently, and where its files are cached.
struct HubOptions {
  // Reads the variables that docs/models.md lists.
  static absl::StatusOr<HubOptions> FromEnvironment();

  std::string endpoint;
  std::string token;
  std::string cache_directory;
  bool offline = false;  // If this is true, only the cache is used.
  bool use_symlinks = true;
  bool show_progress = true;
  // How many times in a row a request that fails is repeated.
  int retries = 5;
  // A request for a file's metadata, or for its bytes, fails once it has stalled for this long.
  int metadata_stall_seconds = 120;
  int download_stall_seconds = 120;
};

}  // namespace shardwell

#endif  // SHARDWELL_CHECKPOINT_HUB_OPTIONS_H_
