#include "worker/tiers/host_tier.h"

#include <iterator>
#include <utility>

#include "absl/time/clock.h"

namespace shardwell {

HostTier::HostTier(const Options& options) : options_(options) {
  for (size_t slot = options.slots; slot > 0; --slot) {
    free_.push_back(options.memory + (slot - 1) * options.block_bytes);
  }
}

std::byte* HostTier::TakeFree() {
  const absl::MutexLock lock(free_mutex_);
  if (free_.empty()) return nullptr;
  std::byte* slot = free_.back();
  free_.pop_back();
  return slot;
}

std::shared_ptr<HostBlock> HostTier::Allocate() {
  const absl::MutexLock lock(mutex_);
  std::byte* slot = TakeFree();
  for (Entries* entries : {&recent_, &prefetched_}) {
    for (auto it = entries->begin(); slot == nullptr && it != entries->end();) {
      const auto entry = it++;
      // Evicting a block that a caller still holds would free no slot.
      if (entry->block.use_count() == 1) Erase(entry);
      slot = TakeFree();
    }
  }
  if (slot == nullptr) return nullptr;
  return {new HostBlock{{slot, options_.block_bytes}}, [this](const HostBlock* block) {
            const absl::MutexLock freeing(free_mutex_);
            free_.push_back(block->bytes.data());
            delete block;
          }};
}

void HostTier::Keep(const std::string& key, const std::string& parent, HostBlockPtr block) {
  const absl::MutexLock lock(mutex_);
  Insert({key, parent, std::move(block)});
  MarkUsed(by_key_.at(key));
  Trim();
}

void HostTier::KeepUntilUsed(const std::string& key, const std::string& parent,
                             HostBlockPtr block) {
  const absl::MutexLock lock(mutex_);
  Insert({key, parent, std::move(block), absl::Now() + absl::Minutes(1)});
}

bool HostTier::HasRoomToPrefetch() {
  const absl::MutexLock lock(mutex_);
  Trim();
  return prefetched_.size() < options_.slots / 2;
}

HostBlockPtr HostTier::Peek(const std::string& key) {
  const absl::MutexLock lock(mutex_);
  const auto it = by_key_.find(key);
  return it == by_key_.end() ? nullptr : it->second->block;
}

HostTier::Found HostTier::Use(const std::string& key) {
  const absl::MutexLock lock(mutex_);
  const auto it = by_key_.find(key);
  if (it == by_key_.end()) return {};
  Found found{it->second->block, it->second->is_prefetched()};
  MarkUsed(it->second);
  Trim();
  return found;
}

void HostTier::Insert(Entry entry) {
  if (const auto old = by_key_.find(entry.key); old != by_key_.end()) Erase(old->second);
  Entries& entries = ListOf(entry);
  entries.push_back(std::move(entry));
  by_key_[entries.back().key] = std::prev(entries.end());
  options_.on_change(entries.back().key, /*present=*/true);
}

void HostTier::Erase(Entries::iterator entry) {
  options_.on_change(entry->key, /*present=*/false);
  by_key_.erase(entry->key);
  ListOf(*entry).erase(entry);
}

// The ancestors become newer than the entry, so that they are evicted after it. The walk ends
// because keys form a hash chain, which has no cycle.
void HostTier::MarkUsed(Entries::iterator entry) {
  recent_.splice(recent_.end(), ListOf(*entry), entry);
  entry->prefetch_expiry = absl::InfinitePast();
  for (auto it = by_key_.find(entry->parent); it != by_key_.end();
       it = by_key_.find(it->second->parent)) {
    if (!it->second->is_prefetched()) recent_.splice(recent_.end(), recent_, it->second);
  }
}

void HostTier::Trim() {
  while (!prefetched_.empty() && prefetched_.front().prefetch_expiry < absl::Now()) {
    Erase(prefetched_.begin());
  }
  while (recent_.size() > options_.max_cached_blocks) Erase(recent_.begin());
}

}  // namespace shardwell
