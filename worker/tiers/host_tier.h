#ifndef SHARDWELL_WORKER_TIERS_HOST_TIER_H_
#define SHARDWELL_WORKER_TIERS_HOST_TIER_H_

#include <bitset>
#include <cstddef>
#include <list>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "base/types.h"

namespace shardwell {

// One block's KV, in the canonical order.
struct HostBlock {
  std::span<std::byte> bytes;
  bool exact = true;
  // KvCache::draft_kv_missing, for each page of the block.
  std::bitset<kPagesPerBlock> draft_kv_missing;
};

// Holds its memory. It must not outlive the tier, and does not change once it is shared.
using HostBlockPtr = std::shared_ptr<const HostBlock>;

// Blocks in host memory, by key: a cache between the pool and the store, and the buffers of all
// that moves between them. The least recently used go first, and a chain's tail before its head.
// Thread-safe.
class HostTier {
 public:
  struct Options {
    std::byte* memory = nullptr;  // For `slots` blocks.
    size_t block_bytes = 0;
    size_t slots = 0;
    size_t kept = 0;  // How many may stay for no other reason than that they could be hit.
  };

  struct Found {
    HostBlockPtr block;  // Null if there is none.
    bool prefetched = false;
  };

  explicit HostTier(const Options& options);

  // Null only if every slot is held.
  std::shared_ptr<HostBlock> Allocate();

  // Replaces any block of that key. `parent` is the block that a hit on this one needs, or empty.
  void Keep(const std::string& key, const std::string& parent, HostBlockPtr block);
  // The same for a prefetched block, which stays until it is used, or for a minute.
  void KeepUntilUsed(const std::string& key, const std::string& parent, HostBlockPtr block);
  // Those may fill half the slots.
  bool HasRoomToPrefetch();

  bool Contains(const std::string& key);
  Found Use(const std::string& key);

 private:
  struct Entry {
    std::string key;
    std::string parent;
    HostBlockPtr block;
    absl::Time awaited_until = absl::InfinitePast();

    bool awaited() const { return awaited_until != absl::InfinitePast(); }
  };
  using Entries = std::list<Entry>;  // The first is the next to go.

  Entries& ListOf(const Entry& entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return entry.awaited() ? awaited_ : recent_;
  }
  void Insert(Entry entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Erase(Entries::iterator entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Refresh(Entries::iterator entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Trim() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::byte* TakeFree();

  const Options options_;
  absl::Mutex free_mutex_ ABSL_ACQUIRED_AFTER(mutex_);
  // The last one freed is the next one used, so a tier that keeps nothing touches little memory.
  std::vector<std::byte*> free_ ABSL_GUARDED_BY(free_mutex_);
  absl::Mutex mutex_;
  Entries recent_ ABSL_GUARDED_BY(mutex_);
  Entries awaited_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<std::string, Entries::iterator> by_key_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_TIERS_HOST_TIER_H_
