// Computes the fingerprint of a checkpoint's file, and caches it so that a host hashes each file
// once.
#ifndef SHARDWELL_CHECKPOINT_FINGERPRINT_H_
#define SHARDWELL_CHECKPOINT_FINGERPRINT_H_

#include <atomic>
#include <string>

#include "absl/status/statusor.h"
#include "base/file.h"

namespace shardwell {

// Returns the file's device, inode, size, mtime and ctime as a string. A write changes the stamp.
std::string FileStamp(const InputFile& file);

// Returns, in hex, the SHA-256 of the SHA-256s of the file's 16 MiB chunks. The result is cached
// under `stamp` in `memo_directory`, if that can be written. Fails if the file's stamp differs from
// `stamp`, because the weights that were read from it may then not be the bytes that were hashed.
// Fails with CANCELLED once `cancelled` is true.
absl::StatusOr<std::string> FingerprintFile(const InputFile& file, const std::string& stamp,
                                            const std::string& memo_directory,
                                            const std::atomic<bool>& cancelled);

}  // namespace shardwell

#endif  // SHARDWELL_CHECKPOINT_FINGERPRINT_H_
