// A rank's interface to the store: it saves shards and loads them back.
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

// Saves and loads shards in an ObjectStore. It verifies everything that it reads, and keeps the
// store within its limits of size and age. Thread-safe.
class ShardStore {
 public:
  // One event for the metrics. It is reported even if the call that caused it goes on to fail.
  struct Traffic {
    uint64_t read_bytes = 0;
    uint64_t written_bytes = 0;
    size_t collected_shards = 0;
    absl::Status corrupt;  // If this is an error, it names a damaged shard that Load found.
  };

  struct Options {
    uint64_t max_bytes = 0;  // The limit on the total size of the store's shards.
    // Collection deletes the blocks that have not been used for this long.
    absl::Duration max_age = absl::InfiniteDuration();
    // Receives each event. Several threads may call it at once.
    std::function<void(const Traffic&)> report = [](const Traffic&) {};
  };

  // Says which shards a load may use, or did use.
  enum class Reuse : uint8_t {
    kExact,  // Only the shard with the same writer and numerics id.
    kAny,    // Also the shards of other tensor-parallel sizes and numerics ids.
  };

  ShardStore(std::unique_ptr<ObjectStore> objects, Options options);

  // Reads the KV of `block` into `payload`, which must have kind.PayloadBytes() bytes. Returns
  // kExact if it came from the shard of `kind` itself. If that fails and `reuse` is kAny, it tries
  // other shards that cover the same KV heads, and returns kAny. Fails with NOT_FOUND, or as
  // ReadShard does, and the contents of `payload` are then unspecified.
  absl::StatusOr<Reuse> Load(const ShardKind& kind, const BlockIdentity& block, Reuse reuse,
                             std::span<std::byte> payload);

  // Stores `payload` as the shard of `kind` for `block`, and returns whether it wrote a file. An
  // existing shard is left alone if it is intact or has a newer format, and is replaced if it is
  // damaged.
  absl::StatusOr<bool> Save(const ShardKind& kind, const BlockIdentity& block,
                            std::span<const std::byte> payload);

  // Marks the shard of `kind` as recently used, without reading it, and returns whether it exists.
  // If `kind` is inexact, this applies to all of the block's shards of the same cache class.
  absl::StatusOr<bool> Refresh(const ShardKind& kind, const BlockIdentity& block);
  // Returns the resolution of a shard's time of last use. A read does not update a time that is
  // more recent than this.
  absl::Duration refresh_period() const;

  // Collects until the store is within its limits. Save also collects whenever it needs room.
  absl::Status EnforceLimits();

  // Returns the number of concurrent calls that keep the store busy.
  int parallelism() const { return objects_->parallelism(); }

 private:
  // The shards in one block's folder.
  struct Listing {
    std::vector<ShardAddress> shards;
    absl::Time expires;
  };

  // Reads and verifies exactly the shard of `kind`, and marks it as used.
  absl::Status ReadVerified(const ShardKind& kind, const BlockIdentity& block,
                            std::span<std::byte> payload);
  // Calls ReadVerified, and reports a damaged shard as Traffic.
  absl::Status ReadAndReportDamage(const ShardKind& kind, const BlockIdentity& block,
                                   std::span<std::byte> payload);
  // Removes the folder's listing from `listings_` and returns it. If there is none, or it has
  // expired, this lists the folder.
  absl::StatusOr<Listing> TakeListing(const std::string& folder);
  // Fills `payload` with the KV heads of `kind`, taken from one or more of `shards`. It skips the
  // shard of `kind` itself, which the caller has tried, and any that cannot be read.
  absl::Status AssembleFromOtherShards(const ShardKind& kind, const BlockIdentity& block,
                                       std::vector<ShardAddress> shards,
                                       std::span<std::byte> payload);
  // Collects down to `max_bytes`, applying the age limit too, and reports the shards deleted.
  absl::StatusOr<Collected> CollectTo(uint64_t max_bytes);

  const std::unique_ptr<ObjectStore> objects_;
  const Options options_;
  Quota quota_;
  absl::Mutex mutex_;
  // The listings that recently gave a hit, by folder. They save a second listing when the block's
  // other cache classes are loaded.
  absl::flat_hash_map<std::string, Listing> listings_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace shardwell

#endif  // SHARDWELL_CACHE_STORE_SHARD_STORE_H_
