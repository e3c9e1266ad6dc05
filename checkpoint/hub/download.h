#ifndef SHARDWELL_CHECKPOINT_HUB_DOWNLOAD_H_
#define SHARDWELL_CHECKPOINT_HUB_DOWNLOAD_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "checkpoint/hub/http_client.h"

namespace shardwell {

struct Download {
  HttpRequest request;
  std::string label;  // For the progress line.
  std::string path;
  std::optional<uint64_t> size;
  std::string sha256;  // In hex; empty if unknown.
};

// Downloads to PATH.incomplete, resuming what is there, checks the size and hash, and renames it to
// PATH. Retries while it makes progress, which it shows on stderr. The caller holds the file's
// lock.
absl::Status RunDownload(const Download& download);

}  // namespace shardwell

#endif  // SHARDWELL_CHECKPOINT_HUB_DOWNLOAD_H_
