// A rank's interface to the store: it saves shards and loads them back.
#ifndef SHARDWELL_CACHE_STORE_SHARD_STORE_H_
#define SHARDWELL_CACHE_STORE_SHARD_STORE_H_

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "cache_store/format/shard.h"
#include "cache_store/head_assembler.h"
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

  // Says which shards a load may use.
  enum class Reuse : uint8_t {
    kExact,  // Only those of the same numerics id, whichever size and rank wrote them.
    kAny,    // Also those of other numerics ids.
  };

  // The outcome of a load that succeeded.
  struct Loaded {
    bool exact = true;  // Whether every head came from a shard of the same numerics id.
    // Whether an exact load passed over a damaged shard, which saving the block would replace.
    bool needs_repair = false;
  };

  ShardStore(std::unique_ptr<ObjectStore> objects, Options options);

  // Reads the KV of `block` into `payload`, which must have kind.PayloadBytes() bytes. It joins the
  // KV heads of `kind` from shards of the same numerics id. If those do not cover the heads and
  // `reuse` is kAny, it tries all shards. Fails with NOT_FOUND, or as ReadShard does, and the
  // contents of `payload` are then unspecified.
  absl::StatusOr<Loaded> Load(const ShardKind& kind, const BlockIdentity& block, Reuse reuse,
                              std::span<std::byte> payload);

  // Stores `payload` as the shard of `kind` for `block`, and returns whether it wrote a file. An
  // existing shard is left alone if it is intact or has a newer format, and is replaced if it is
  // damaged. No new shard is written if other tensor-parallel sizes have stored all of its heads
  // under the same numerics id. Their shards are verified first, and a damaged one is replaced if
  // the store has its heads elsewhere.
  absl::StatusOr<bool> Save(const ShardKind& kind, const BlockIdentity& block,
                            std::span<const std::byte> payload);

  // Marks the block's shards of the cache class and numerics id of `kind` as recently used, without
  // reading them, and returns whether they cover its heads. If `kind` is inexact, this applies to
  // the shards of every numerics id.
  absl::StatusOr<bool> Refresh(const ShardKind& kind, const BlockIdentity& block);
  // Returns the resolution of a shard's time of last use. A read does not update a time that is
  // more recent than this.
  absl::Duration refresh_period() const;

  // Collects until the store is within its limits. Save also collects whenever it needs room.
  absl::Status EnforceLimits();

  // Returns the number of concurrent calls that keep the store busy.
  int parallelism() const { return objects_->parallelism(); }

 private:
  // Returns the block's shards of the same cache class as `kind`, under every numerics id.
  absl::StatusOr<std::vector<ShardKind>> ListShards(const ShardKind& kind,
                                                    const BlockIdentity& block);
  // Reads and verifies exactly the shard of `kind`, and marks it as used.
  absl::Status ReadVerified(const ShardKind& kind, const BlockIdentity& block,
                            std::span<std::byte> payload);
  // Creates or replaces exactly the shard of `kind`, within the quota.
  absl::Status Write(const ShardKind& kind, const BlockIdentity& block,
                     std::span<const std::byte> payload);
  // Replaces each shard that `assembler` has found damaged, if other shards of its numerics id hold
  // its heads. Returns whether it wrote a file.
  absl::StatusOr<bool> RepairDamaged(HeadAssembler& assembler, const BlockIdentity& block);
  // Collects down to `max_bytes`, applying the age limit too, and reports the shards deleted.
  absl::StatusOr<Collected> CollectTo(uint64_t max_bytes);

  const std::unique_ptr<ObjectStore> objects_;
  const Options options_;
  Quota quota_;
  // For each cache class, whether the last block that was loaded lacked this rank's own shard. The
  // next one probably does too, so its load starts with a listing and does not ask for that shard.
  // In a run of misses, or of hits on the rank's own shards, each block thus takes one request.
  std::array<std::atomic<bool>, std::size(kShardClasses)> list_first_{};
};

}  // namespace shardwell

#endif  // SHARDWELL_CACHE_STORE_SHARD_STORE_H_
