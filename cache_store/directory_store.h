#ifndef SHARDWELL_CACHE_STORE_DIRECTORY_STORE_H_
#define SHARDWELL_CACHE_STORE_DIRECTORY_STORE_H_

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "cache_store/shard.h"

namespace shardwell {

// Shards in a directory that any number of processes share, with no index and no lock: a file
// appears whole, by a rename. Thread-safe.
class DirectoryStore {
 public:
  struct Options {
    std::string directory;
    uint64_t max_bytes = 0;
  };

  explicit DirectoryStore(Options options) : options_(std::move(options)) {}

  // NOT_FOUND if there is no such shard. After any error, `payload` holds rubbish.
  absl::Status Load(const ShardKind& kind, const BlockIdentity& block,
                    std::span<std::byte> payload) const;

  // Returns whether it wrote: a good shard that is there already, or one of a newer format, is left
  // alone, and a bad one is replaced. RESOURCE_EXHAUSTED if the store is at its cap.
  absl::StatusOr<bool> Save(const ShardKind& kind, const BlockIdentity& block,
                            std::span<const std::byte> payload);

  // Measures the directory. Save does so when it must; calling it before the group writes keeps
  // the other ranks' first shards from being counted twice.
  void Measure();

 private:
  void MeasureLocked() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Charge(const ShardKind& kind, size_t file_bytes);

  const Options options_;
  absl::Mutex mutex_;
  uint64_t used_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t charged_since_measured_ ABSL_GUARDED_BY(mutex_) = 0;
  std::optional<std::chrono::steady_clock::time_point> measured_at_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace shardwell

#endif  // SHARDWELL_CACHE_STORE_DIRECTORY_STORE_H_
