// Downloads one file, with resumption, verification and a progress line.
#ifndef SHARDWELL_CHECKPOINT_HUB_DOWNLOAD_H_
#define SHARDWELL_CHECKPOINT_HUB_DOWNLOAD_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "checkpoint/hub/http_client.h"

namespace shardwell {

// Says what to download and where to put it.
struct Download {
  HttpRequest request;
  std::string label;             // The file's name in the progress line and in errors.
  std::string path;              // The local path of the finished file.
  std::optional<uint64_t> size;  // The expected size. Without it, an earlier run is not resumed.
  std::string sha256;            // The expected digest in hex, or empty if it is unknown.
};

// Downloads to PATH.incomplete, resuming from what that file holds, checks the size and digest, and
// renames the file to PATH. It retries network errors for as long as the attempts make progress,
// which it shows on stderr. The caller must hold the file's lock.
absl::Status RunDownload(const Download& download);

}  // namespace shardwell

#endif  // SHARDWELL_CHECKPOINT_HUB_DOWNLOAD_H_
