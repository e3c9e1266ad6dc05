// The host tier: a cache of KV blocks in a rank's host memory.
#ifndef SHARDWELL_WORKER_TIERS_HOST_TIER_H_
#define SHARDWELL_WORKER_TIERS_HOST_TIER_H_

#include <bitset>
#include <cstddef>
#include <functional>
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

// This rank's share of one block's KV, laid out as in the payloads of its shards.
struct HostBlock {
  std::span<std::byte> bytes;
  bool exact = true;       // False if the KV is inexact: it stems from another numerics id.
  bool from_peer = false;  // Whether it was fetched from another rank's host tier.
  // The value of KvCache::draft_kv_missing for each page of the block.
  std::bitset<kPagesPerBlock> draft_kv_missing;
};

// A block keeps its slot of the tier's memory while any pointer to it exists. It must not outlive
// the tier, and must not change once it is shared.
using HostBlockPtr = std::shared_ptr<const HostBlock>;

// Holds blocks by key in a fixed number of slots. It is a cache between the pool and the store, and
// also supplies the buffers for all transfers between them. Eviction takes the least recently used
// block, and takes a prefix's later blocks before its earlier ones. Thread-safe.
class HostTier {
 public:
  struct Options {
    std::byte* memory = nullptr;  // Room for `slots` blocks, which the caller owns.
    size_t block_bytes = 0;
    size_t slots = 0;
    // The most blocks that stay cached for later hits. Prefetched blocks do not count until they
    // are used.
    size_t max_cached_blocks = 0;
    // Is told of each block that comes or goes. It must not call the tier.
    std::function<void(const std::string& key, bool present)> on_change = [](const auto&, bool) {};
  };

  struct Found {
    HostBlockPtr block;       // Null if the tier lacks the block.
    bool prefetched = false;  // Whether this is the first use of a prefetched block.
  };

  explicit HostTier(const Options& options);

  // Returns a block to fill, and evicts one if no slot is free. Returns null only if callers hold
  // every slot.
  std::shared_ptr<HostBlock> Allocate();

  // Caches `block`, in place of any block of that key. `parent` is the key of the block that a hit
  // on this one also needs, or empty.
  void Keep(const std::string& key, const std::string& parent, HostBlockPtr block);
  // Is like Keep for a prefetched block, which stays until its first use, or for a minute.
  void KeepUntilUsed(const std::string& key, const std::string& parent, HostBlockPtr block);
  // Returns whether unused prefetched blocks fill less than half of the slots.
  bool HasRoomToPrefetch();

  // Returns a block, or null, without counting that as a use.
  HostBlockPtr Peek(const std::string& key);
  // Looks a block up, and marks it as the most recently used.
  Found Use(const std::string& key);

 private:
  struct Entry {
    std::string key;
    std::string parent;
    HostBlockPtr block;
    // When a prefetched block expires if it is not used. Other blocks have the infinite past.
    absl::Time prefetch_expiry = absl::InfinitePast();

    bool is_prefetched() const { return prefetch_expiry != absl::InfinitePast(); }
  };
  using Entries = std::list<Entry>;  // The first entry is the next to be evicted.

  Entries& ListOf(const Entry& entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return entry.is_prefetched() ? prefetched_ : recent_;
  }
  void Insert(Entry entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Erase(Entries::iterator entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Moves the entry to the end of recent_, and then its cached ancestors after it.
  void MarkUsed(Entries::iterator entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Evicts expired prefetches, and cached blocks beyond the limit.
  void Trim() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Returns a free slot, or null if there is none.
  std::byte* TakeFree();

  const Options options_;
  // The free list has a lock of its own, because a block's last pointer may be dropped with or
  // without mutex_ held.
  absl::Mutex free_mutex_ ABSL_ACQUIRED_AFTER(mutex_);
  // The last slot freed is the next one used, so a tier that caches nothing touches little memory.
  std::vector<std::byte*> free_ ABSL_GUARDED_BY(free_mutex_);
  absl::Mutex mutex_;
  Entries recent_ ABSL_GUARDED_BY(mutex_);      // The cached blocks, least recently used first.
  Entries prefetched_ ABSL_GUARDED_BY(mutex_);  // The unused prefetched blocks, oldest first.
  absl::flat_hash_map<std::string, Entries::iterator> by_key_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_TIERS_HOST_TIER_H_
