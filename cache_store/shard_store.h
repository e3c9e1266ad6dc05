#ifndef SHARDWELL_CACHE_STORE_SHARD_STORE_H_
#define SHARDWELL_CACHE_STORE_SHARD_STORE_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "cache_store/format/shard.h"
#include "cache_store/objects/object_store.h"
#include "cache_store/quota.h"

namespace shardwell {

// Verified blocks, in and out of a store that stays within its limits. Thread-safe.
class ShardStore {
 public:
  // What has happened to the store's files, whatever came of the call.
  struct Traffic {
    uint64_t read_bytes = 0;
    uint64_t written_bytes = 0;
    size_t collected_shards = 0;
    absl::Status corrupt;  // Names a shard that Load found bad.
  };

  struct Options {
    uint64_t max_bytes = 0;
    absl::Duration max_age = absl::InfiniteDuration();
    std::function<void(const Traffic&)> report = [](const Traffic&) {};
  };

  enum class Reuse : uint8_t { kExact, kAny };

  ShardStore(std::unique_ptr<ObjectStore> objects, Options options);

  // Takes the shard of `kind` itself, or else, with kAny, any that cover its heads; it returns
  // which. Fails as ReadShard does, or with NOT_FOUND, and `payload` then holds rubbish.
  absl::StatusOr<Reuse> Load(const ShardKind& kind, const BlockIdentity& block, Reuse reuse,
                             std::span<std::byte> payload);

  // Returns whether it wrote: a good shard that is there already, or one of a newer format, is left
  // alone, and a bad one is replaced.
  absl::StatusOr<bool> Save(const ShardKind& kind, const BlockIdentity& block,
                            std::span<const std::byte> payload);

  // Marks a block as used, without reading it. Returns whether it is there: as the shard of `kind`,
  // or, if that is inexact, as any of its class.
  absl::StatusOr<bool> Refresh(const ShardKind& kind, const BlockIdentity& block);
  // Uses of a block that lie closer than this are not told apart.
  absl::Duration refresh_period() const;

  // Applies the limits now. Save does so too, whenever it needs room.
  absl::Status Tidy();

  int parallelism() const { return objects_->parallelism(); }

 private:
  struct Listing {
    std::vector<ShardAddress> shards;
    absl::Time expires;
  };

  absl::Status Read(const ShardKind& kind, const BlockIdentity& block,
                    std::span<std::byte> payload);
  absl::Status ReadCounted(const ShardKind& kind, const BlockIdentity& block,
                           std::span<std::byte> payload);
  absl::StatusOr<Listing> TakeListing(const std::string& folder);
  absl::Status Assemble(const ShardKind& kind, const BlockIdentity& block,
                        std::vector<ShardAddress> shards, std::span<std::byte> payload);
  absl::StatusOr<Collected> CollectTo(uint64_t max_bytes);

  const std::unique_ptr<ObjectStore> objects_;
  const Options options_;
  Quota quota_;
  absl::Mutex mutex_;
  // By folder: those that have just given a hit, and may give the block's other classes.
  absl::flat_hash_map<std::string, Listing> listings_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace shardwell

#endif  // SHARDWELL_CACHE_STORE_SHARD_STORE_H_
