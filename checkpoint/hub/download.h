// Downloads one file, with resumption, verification and a progress line.
#ifndef SHARDWELL_CHECKPOINT_HUB_DOWNLOAD_H_
#define SHARDWELL_CHECKPOINT_HUB_DOWNLOAD_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "checkpoint/hub/http_client.h"

namespace shardwell {

// Says what to download, and how.
struct Download {
  HttpRequest request;
  std::string label;             // The file's name in the progress line and in errors.
  std::optional<uint64_t> size;  // The expected size.
  std::string sha256;            // The expected digest in hex, or empty if it is unknown.
  std::string moved_path;        // Where another process may have moved the finished file.
  int retries = 0;               // How many attempts in a row may follow one without progress.
  bool show_progress = true;
};

// Makes sure that `path`, or else `moved_path`, holds the file. It downloads to a partial file of
// its own, PATH.RANDOM.incomplete, checks the size and digest, and renames that to PATH. So it
// needs no lock, which on Lustre, GPFS and some NFS mounts would hold only within one host.
//
// Of the partial files that no process is writing, it takes over the longest if the size and digest
// are known, and removes the rest. Progress is shown on stderr.
absl::Status RunDownload(const Download& download, const std::string& path);

}  // namespace shardwell

#endif  // SHARDWELL_CHECKPOINT_HUB_DOWNLOAD_H_
