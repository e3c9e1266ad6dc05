// Runs VerifyShard on all of a store's shards in parallel.
#include "cache_store/upkeep/verifier.h"

#include <algorithm>

#include "absl/synchronization/mutex.h"
#include "base/status.h"
#include "base/task_queue.h"
#include "cache_store/format/shard.h"

namespace shardwell {
namespace {

absl::Status FetchAndVerify(ObjectStore& store, const ObjectInfo& shard) {
  // A file above the size limit cannot be a valid shard, so only its header is fetched.
  const uint64_t max_bytes = shard.size > kMaxShardBytes ? kMaxShardHeaderBytes : kMaxShardBytes;
  ASSIGN_OR_RETURN(const auto file, store.Get(shard.path, max_bytes));
  return VerifyShard(*file);
}

}  // namespace

absl::StatusOr<Verified> VerifyStore(ObjectStore& store, bool remove, const Progress& progress) {
  ASSIGN_OR_RETURN(const Inventory inventory, TakeInventory(store, progress));
  Verified verified;
  size_t done = 0;
  absl::Mutex mutex;
  TaskQueue threads(store.parallelism());
  for (const ObjectInfo& shard : inventory.shards) {
    threads.Post([&] {
      const absl::Status status = FetchAndVerify(store, shard);
      Verified::Finding finding{shard.path, std::string(status.message())};
      if (remove && absl::IsDataLoss(status)) {
        const absl::Status deleted = store.Delete(shard.path);
        finding.removed = deleted.ok();
        if (!deleted.ok()) absl::StrAppend(&finding.reason, "; not removed: ", deleted.message());
      }
      const absl::MutexLock lock(mutex);
      if (status.ok()) {
        ++verified.good;
        verified.good_bytes += shard.size;
      } else if (absl::IsUnimplemented(status)) {
        ++verified.newer;
      } else if (absl::IsDataLoss(status)) {
        verified.bad.push_back(finding);
      } else if (!absl::IsNotFound(status)) {
        verified.unreadable.push_back(finding);
      }
      if (progress) progress("verifying", ++done, inventory.shards.size());
    });
  }
  threads.Drain();
  std::ranges::sort(verified.bad, {}, &Verified::Finding::path);
  std::ranges::sort(verified.unreadable, {}, &Verified::Finding::path);
  return verified;
}

}  // namespace shardwell
