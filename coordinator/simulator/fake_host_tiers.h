// A fake worker's host tiers: that of its rank, and that of the rank before.
#ifndef SHARDWELL_COORDINATOR_SIMULATOR_FAKE_HOST_TIERS_H_
#define SHARDWELL_COORDINATOR_SIMULATOR_FAKE_HOST_TIERS_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <vector>

#include "coordinator/scheduler/fake_ranks.h"
#include "proto/rank.pb.h"

namespace shardwell {

// Holds blocks of the fake model, and reports them as a real worker does. A full tier evicts the
// block that it got first.
class FakeHostTiers {
 public:
  using Pages = std::vector<FakeRanks::Page>;

  // Reports go to `outbox`, which must outlive this.
  FakeHostTiers(size_t capacity, std::deque<rank::WorkerMessage>& outbox)
      : capacity_(capacity), outbox_(outbox) {}

  // Begins the tier of a new rank, and closes all but the last of the others. This numbers
  // `source`.
  void Open(rank::BlockSource source);
  void CloseAll();
  // Reports every tier whole, as on a new stream.
  void Announce() const;

  // Returns the number of blocks in the present tier.
  size_t size() const { return tiers_.empty() ? 0 : tiers_.rbegin()->second.order.size(); }
  void Keep(const rank::Block& block, Pages pages);
  // These return a block of the present tier, and of the tier with some number, or null.
  const Pages* Find(const rank::Block& block) const { return Find(last_number_, block); }
  const Pages* Find(uint64_t number, const rank::Block& block) const;

 private:
  struct Tier {
    rank::BlockSource source;
    FakeRanks::Store blocks;
    std::deque<FakeRanks::Store::key_type> order;
  };

  rank::HostTierChange& Report(uint64_t number) const;

  const size_t capacity_;
  std::deque<rank::WorkerMessage>& outbox_;
  std::map<uint64_t, Tier> tiers_;
  uint64_t last_number_ = 0;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_SIMULATOR_FAKE_HOST_TIERS_H_
