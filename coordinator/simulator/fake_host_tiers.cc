#include "coordinator/simulator/fake_host_tiers.h"

#include <utility>

#include "cache_store/format/block_key.h"

namespace shardwell {
namespace {

uint64_t NumberOf(const FakeRanks::Store::key_type& block) {
  return static_cast<uint64_t>(InPool(TagOf(block.first), block.second));
}

}  // namespace

rank::HostTierChange& FakeHostTiers::Report(uint64_t number) const {
  rank::HostTierChange& change = *outbox_.emplace_back().mutable_host_tier();
  change.set_tier(number);
  return change;
}

void FakeHostTiers::Open(rank::BlockSource source) {
  if (tiers_.size() == 2) {
    const auto gone = tiers_.at(last_number_).blocks.empty() ? --tiers_.end() : tiers_.begin();
    Report(gone->first).set_closed(true);
    tiers_.erase(gone);
  }
  source.set_tier(++last_number_);
  *Report(last_number_).mutable_source() = source;
  tiers_[last_number_].source = std::move(source);
}

void FakeHostTiers::CloseAll() {
  for (const auto& [number, tier] : tiers_) Report(number).set_closed(true);
  tiers_.clear();
}

void FakeHostTiers::Announce() const {
  for (const auto& [number, tier] : tiers_) {
    rank::HostTierChange& change = Report(number);
    *change.mutable_source() = tier.source;
    for (const auto& block : tier.order) change.add_added(NumberOf(block));
  }
}

void FakeHostTiers::Keep(const rank::Block& block, Pages pages) {
  Tier& tier = tiers_.at(last_number_);
  const FakeRanks::Store::key_type key{block.key(), block.pool()};
  if (!tier.blocks.emplace(key, std::move(pages)).second) return;
  tier.order.push_back(key);
  rank::HostTierChange& change = Report(last_number_);
  change.add_added(NumberOf(key));
  if (tier.order.size() <= capacity_) return;
  change.add_removed(NumberOf(tier.order.front()));
  tier.blocks.erase(tier.order.front());
  tier.order.pop_front();
}

const FakeHostTiers::Pages* FakeHostTiers::Find(uint64_t number, const rank::Block& block) const {
  const auto tier = tiers_.find(number);
  if (tier == tiers_.end()) return nullptr;
  const auto found = tier->second.blocks.find({block.key(), block.pool()});
  return found == tier->second.blocks.end() ? nullptr : &found->second;
}

}  // namespace shardwell
