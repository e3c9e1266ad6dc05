// Lets a sequence wait for a block that is already on its way into a pool, so that the block is not
// computed or restored twice.
#ifndef SHARDWELL_COORDINATOR_SCHEDULER_BLOCK_CLAIMS_H_
#define SHARDWELL_COORDINATOR_SCHEDULER_BLOCK_CLAIMS_H_

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "coordinator/scheduler/sequence.h"

namespace shardwell {

// Records, by block key, who is bringing each block and which sequences wait for it. `Owner`
// identifies a restore, or a sequence that is computing the block.
template <typename Owner>
class BlockClaims {
 public:
  // Records that `owner` is bringing the block, unless the block has an owner already.
  void Claim(const std::string& key, Owner owner) { claims_.try_emplace(key, Entry{owner}); }

  // Returns who is bringing the block, if anyone is.
  std::optional<Owner> OwnerOf(const std::string& key) const {
    const auto it = claims_.find(key);
    return it == claims_.end() ? std::nullopt : std::optional(it->second.owner);
  }

  bool HasWaiters(const std::string& key) const {
    const auto it = claims_.find(key);
    return it != claims_.end() && !it->second.waiters.empty();
  }

  // Makes a sequence wait for a block that has an owner.
  void AddWaiter(const std::string& key, SequenceId waiter) {
    claims_.at(key).waiters.push_back(waiter);
  }

  // Ends `owner`'s claim, if it has one, and appends the block's waiters to `woken`. Some of them
  // may have been cancelled meanwhile.
  void Release(const std::string& key, Owner owner, std::vector<SequenceId>& woken) {
    if (OwnerOf(key) != owner) return;
    const std::vector<SequenceId> waiters = std::move(claims_.extract(key).mapped().waiters);
    woken.insert(woken.end(), waiters.begin(), waiters.end());
  }

  bool empty() const { return claims_.empty(); }

 private:
  struct Entry {
    Owner owner;
    std::vector<SequenceId> waiters;
  };

  absl::flat_hash_map<std::string, Entry> claims_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SCHEDULER_BLOCK_CLAIMS_H_
