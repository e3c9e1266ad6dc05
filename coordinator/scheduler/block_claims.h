#ifndef SHARDWELL_COORDINATOR_SCHEDULER_BLOCK_CLAIMS_H_
#define SHARDWELL_COORDINATOR_SCHEDULER_BLOCK_CLAIMS_H_

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "coordinator/scheduler/sequence.h"

namespace shardwell {

// The blocks that are on their way into a pool, by key, and the sequences that wait for each
// instead of getting it again. `Owner` is what brings a block: a restore, or a sequence.
template <typename Owner>
class BlockClaims {
 public:
  // The first claim stands.
  void Claim(const std::string& key, Owner owner) { claims_.try_emplace(key, Entry{owner}); }

  std::optional<Owner> OwnerOf(const std::string& key) const {
    const auto it = claims_.find(key);
    return it == claims_.end() ? std::nullopt : std::optional(it->second.owner);
  }

  void Follow(const std::string& key, SequenceId follower) {
    claims_.at(key).followers.push_back(follower);
  }

  // Ends `owner`'s claim, if it has one, and returns those that waited. Some may have been
  // cancelled.
  std::vector<SequenceId> Release(const std::string& key, Owner owner) {
    if (OwnerOf(key) != owner) return {};
    return std::move(claims_.extract(key).mapped().followers);
  }

  bool empty() const { return claims_.empty(); }

 private:
  struct Entry {
    Owner owner;
    std::vector<SequenceId> followers;
  };

  absl::flat_hash_map<std::string, Entry> claims_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SCHEDULER_BLOCK_CLAIMS_H_
