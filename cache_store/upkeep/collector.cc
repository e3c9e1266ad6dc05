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

// Holds the header of a model of up to 150 layers.
constexpr uint64_t kUsualHeaderBytes = uint64_t{128} << 10;
// A store that fails this often in a row is given up on.
constexpr size_t kMaxFailures = 32;

// OK if it is provably ours. ABORTED if it has been used since it was listed.
absl::Status MayDelete(ObjectStore& store, const ObjectInfo& listed) {
  ASSIGN_OR_RETURN(auto file, store.Get(listed.path, kUsualHeaderBytes));
  if (file->info().modified > listed.modified + absl::Seconds(1)) return absl::AbortedError("");
  if (file->info().size == 0 || RecogniseShard(*file).ok()) return absl::OkStatus();
  ASSIGN_OR_RETURN(file, store.Get(listed.path, kMaxShardHeaderBytes));
  return RecogniseShard(*file);
}

class Collection {
 public:
  Collection(ObjectStore& store, const CollectOptions& options, const Inventory& inventory)
      : store_(store),
        options_(options),
        result_{.remaining_shards = inventory.shards.size(),
                .remaining_bytes = inventory.shard_bytes} {}

  void Sweep(std::span<const ObjectInfo> temporaries) {
    for (const ObjectInfo& file : temporaries) {
      if (now_ - file.modified < kAbandonedAfter) continue;
      const absl::Status status = Delete(file);
      result_.trouble.Update(status);
      result_.removed_temporaries += status.ok() ? 1 : 0;
    }
  }

  // In small waves, since a shard that has to stay means that another must go.
  void Evict(std::span<const ShardSet> order) {
    TaskQueue threads(store_.parallelism());
    while (failures_ < kMaxFailures) {
      std::vector<const ObjectInfo*> wave;
      uint64_t bytes = result_.remaining_bytes;
      for (; !order.empty() && wave.size() < 4 * store_.parallelism(); order = order.subspan(1)) {
        if (bytes <= options_.max_bytes && now_ - order[0].used <= options_.max_age) break;
        for (const ObjectInfo* shard : order[0].shards) {
          wave.push_back(shard);
          bytes -= shard->size;
        }
      }
      if (wave.empty()) return;
      for (const ObjectInfo* shard : wave) threads.Post([this, shard] { Remove(*shard); });
      threads.Drain();
      if (options_.progress) options_.progress("removing", result_.removed_shards, 0);
    }
  }

  const Collected& result() const { return result_; }

 private:
  absl::Status Delete(const ObjectInfo& file) {
    return options_.dry_run ? absl::OkStatus() : store_.Delete(file.path);
  }

  void Remove(const ObjectInfo& shard) {
    absl::Status status = MayDelete(store_, shard);
    if (status.ok()) status = Delete(shard);
    const absl::MutexLock lock(mutex_);
    if (status.ok() || absl::IsNotFound(status)) {
      --result_.remaining_shards;
      result_.remaining_bytes -= shard.size;
    } else if (absl::IsDataLoss(status) || absl::IsUnimplemented(status)) {
      ++result_.left_alone;
    } else if (!absl::IsAborted(status)) {
      result_.trouble.Update(status);
      ++failures_;
    }
    if (!status.ok()) return;
    failures_ = 0;
    ++result_.removed_shards;
    result_.removed_bytes += shard.size;
  }

  ObjectStore& store_;
  const CollectOptions& options_;
  const absl::Time now_ = absl::Now();
  absl::Mutex mutex_;  // For the next two, during a wave.
  Collected result_;
  size_t failures_ = 0;
};

}  // namespace

absl::StatusOr<Collected> Collect(ObjectStore& store, const CollectOptions& options) {
  ASSIGN_OR_RETURN(const Inventory inventory, TakeInventory(store, options.progress));
  Collection collection(store, options, inventory);
  collection.Sweep(inventory.temporaries);
  collection.Evict(EvictionOrder(inventory.shards));
  return collection.result();
}

}  // namespace shardwell
