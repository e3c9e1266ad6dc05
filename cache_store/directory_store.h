#ifndef SHARDWELL_CACHE_STORE_DIRECTORY_STORE_H_
#define SHARDWELL_CACHE_STORE_DIRECTORY_STORE_H_

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "cache_store/shard.h"

namespace shardwell {

// Shards in a directory that any number of processes share, with no index and no lock: a file
// appears whole, by a rename. Any thread may load; one at a time saves.
class DirectoryStore {
 public:
  struct Options {
    std::string directory;
    uint64_t max_bytes = 0;
    // The KV heads that the whole group stores per block. Ranks cannot see each other's writes in
    // time, so each charges the cap for all the shards of a block when it writes its own.
    int group_kv_heads = 0;
  };

  DirectoryStore(Options options, ShardKind kind)
      : options_(std::move(options)), kind_(std::move(kind)) {}

  // NOT_FOUND if there is no such shard. After any error, `payload` holds rubbish.
  absl::Status Load(const BlockIdentity& block, std::span<std::byte> payload) const;

  // Returns whether it wrote: a good shard that is there already, or one of a newer format, is left
  // alone, and a bad one is replaced. RESOURCE_EXHAUSTED if the store is at its cap.
  absl::StatusOr<bool> Save(const BlockIdentity& block, std::span<const std::byte> payload);

  // Measures the directory. Save does so when it must; calling it before the group writes keeps
  // the other ranks' first shards from being counted twice.
  void Measure();

 private:
  absl::Status Charge(size_t file_bytes);

  const Options options_;
  const ShardKind kind_;
  uint64_t used_bytes_ = 0;
  uint64_t charged_since_measured_ = 0;
  std::optional<std::chrono::steady_clock::time_point> measured_at_;
};

}  // namespace shardwell

#endif  // SHARDWELL_CACHE_STORE_DIRECTORY_STORE_H_
