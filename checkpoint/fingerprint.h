// Hashes a checkpoint's file once per host.
#ifndef SHARDWELL_CHECKPOINT_FINGERPRINT_H_
#define SHARDWELL_CHECKPOINT_FINGERPRINT_H_

#include <atomic>
#include <string>

#include "absl/status/statusor.h"
#include "base/file.h"

namespace shardwell {

// The file's device, inode, size, mtime and ctime: any write changes it.
std::string FileStamp(const InputFile& file);

// In hex, the SHA-256 of the SHA-256s of the file's 16 MiB chunks. It is remembered under `stamp`
// in `memo_directory`, where that can be written. Fails if the file no longer has `stamp`, since
// what was read from it since then may not be what is hashed.
absl::StatusOr<std::string> FingerprintFile(const InputFile& file, const std::string& stamp,
                                            const std::string& memo_directory,
                                            const std::atomic<bool>& cancelled);

}  // namespace shardwell

#endif  // SHARDWELL_CHECKPOINT_FINGERPRINT_H_
