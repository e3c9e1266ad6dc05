// Lists a store, and deletes its least recently used shards in parallel batches.
#include "cache_store/upkeep/collector.h"

#include <span>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "base/task_queue.h"
#include "cache_store/format/shard.h"
#include "cache_store/upkeep/eviction_order.h"

namespace shardwell {
namespace {

// This many bytes hold the header of a shard with up to 150 layers.
constexpr uint64_t kUsualHeaderBytes = uint64_t{128} << 10;
// A collection stops after this many store errors in a row.
constexpr size_t kMaxConsecutiveFailures = 32;
constexpr int kBatchShardsPerThread = 4;

// Succeeds if the file is empty or has a shard's header. Fails with ABORTED if it has been used
// since it was listed, and otherwise as Get or RecogniseShard does.
absl::Status CheckDeletable(ObjectStore& store, const ObjectInfo& listed) {
  ASSIGN_OR_RETURN(auto file, store.Get(listed.path, kUsualHeaderBytes));
  // The second of slack allows for S3, whose GET gives the time in whole seconds.
  if (file->info().modified > listed.modified + absl::Seconds(1)) return absl::AbortedError("");
  if (file->info().size == 0 || RecogniseShard(*file).ok()) return absl::OkStatus();
  // The header may be longer than the part that was fetched.
  ASSIGN_OR_RETURN(file, store.Get(listed.path, kMaxShardHeaderBytes));
  return RecogniseShard(*file);
}

// The state of one call of Collect.
class Collection {
 public:
  Collection(ObjectStore& store, const CollectOptions& options, const Inventory& inventory)
      : store_(store),
        options_(options),
        result_{.remaining_shards = inventory.shards.size(),
                .remaining_bytes = inventory.shard_bytes} {}

  // Deletes the temporary files that are at least kAbandonedAfter old.
  void RemoveAbandoned(std::span<const ObjectInfo> temporaries) {
    for (const ObjectInfo& file : temporaries) {
      if (now_ - file.modified < kAbandonedAfter) continue;
      const absl::Status status = Delete(file);
      result_.first_error.Update(status);
      result_.removed_temporaries += status.ok() ? 1 : 0;
    }
  }

  // Deletes shards from the front of `order` until the store is within its limits. It works in
  // small batches, because for each shard that turns out to be kept, another must be deleted.
  void Evict(std::span<const ShardSet> order) {
    TaskQueue threads(store_.parallelism());
    const int max_batch_size = kBatchShardsPerThread * store_.parallelism();
    while (consecutive_failures_ < kMaxConsecutiveFailures) {
      std::vector<const ObjectInfo*> batch;
      uint64_t bytes_after_batch = result_.remaining_bytes;
      for (; !order.empty() && batch.size() < max_batch_size; order = order.subspan(1)) {
        if (bytes_after_batch <= options_.max_bytes && now_ - order[0].used <= options_.max_age)
          break;
        for (const ObjectInfo* shard : order[0].shards) {
          batch.push_back(shard);
          bytes_after_batch -= shard->size;
        }
      }
      if (batch.empty()) return;
      for (const ObjectInfo* shard : batch) threads.Post([this, shard] { Remove(*shard); });
      threads.Drain();
      if (options_.progress) options_.progress("removing", result_.removed_shards, 0);
    }
  }

  const Collected& result() const { return result_; }

 private:
  absl::Status Delete(const ObjectInfo& file) {
    return options_.dry_run ? absl::OkStatus() : store_.Delete(file.path);
  }

  // Deletes one shard if that is safe, and counts the outcome. Several threads call it at once.
  void Remove(const ObjectInfo& shard) {
    absl::Status status = CheckDeletable(store_, shard);
    if (status.ok()) status = Delete(shard);
    const absl::MutexLock lock(mutex_);
    if (status.ok() || absl::IsNotFound(status)) {
      --result_.remaining_shards;
      result_.remaining_bytes -= shard.size;
    } else if (absl::IsDataLoss(status) || absl::IsUnimplemented(status)) {
      ++result_.left_alone;
    } else if (!absl::IsAborted(status)) {
      result_.first_error.Update(status);
      ++consecutive_failures_;
    }
    if (!status.ok()) return;
    consecutive_failures_ = 0;
    ++result_.removed_shards;
    result_.removed_bytes += shard.size;
  }

  ObjectStore& store_;
  const CollectOptions& options_;
  const absl::Time now_ = absl::Now();
  // Guards the two members below while a batch is running.
  absl::Mutex mutex_;
  Collected result_;
  size_t consecutive_failures_ = 0;
};

}  // namespace

absl::StatusOr<Collected> Collect(ObjectStore& store, const CollectOptions& options) {
  ASSIGN_OR_RETURN(const Inventory inventory, TakeInventory(store, options.progress));
  Collection collection(store, options, inventory);
  collection.RemoveAbandoned(inventory.temporaries);
  collection.Evict(EvictionOrder(inventory.shards));
  return collection.result();
}

}  // namespace shardwell
