#include "coordinator/cluster/block_directory.h"

#include <algorithm>
#include <ranges>
#include <string_view>
#include <tuple>
#include <utility>

#include "base/status.h"

namespace shardwell {
namespace {

// A worker has the tier of its rank, and that of the rank before.
constexpr size_t kMaxTiersOfWorker = 2;
// A source is repeated in other workers' messages. A real one takes about a hundred bytes.
constexpr size_t kMaxSourceBytes = 1024;

// Returns whether `rank` can fetch from `source`, and would use what it got.
bool IsUsable(const Member& rank, const rank::BlockSource& source) {
  return !source.address().empty() && MayReuse(rank, source.numerics_id());
}

}  // namespace

absl::Status BlockDirectory::Apply(WorkerId worker, const rank::HostTierChange& change) {
  std::map<uint64_t, Tier>& own = tiers_[worker];
  if (change.has_source() && !own.contains(change.tier())) {
    if (own.size() == kMaxTiersOfWorker || change.source().ByteSizeLong() > kMaxSourceBytes) {
      return Invalid("it reported more host tiers than a worker has");
    }
    own[change.tier()].source = change.source();
  }
  const auto it = own.find(change.tier());
  if (it == own.end()) return absl::OkStatus();
  Tier& tier = it->second;
  for (const uint64_t removed : change.removed()) {
    if (tier.blocks.erase(BlockTag{removed}) > 0) RemoveHolder(tier, BlockTag{removed});
  }
  for (const uint64_t added : change.added()) {
    if (tier.blocks.size() < kMaxBlocksOfTier && tier.blocks.insert(BlockTag{added}).second) {
      holders_[BlockTag{added}].push_back(&tier);
    }
  }
  if (change.closed()) {
    for (const BlockTag tag : tier.blocks) RemoveHolder(tier, tag);
    own.erase(it);
  }
  return absl::OkStatus();
}

void BlockDirectory::RemoveHolder(const Tier& tier, BlockTag tag) {
  const auto entry = holders_.find(tag);
  entry->second.erase(std::ranges::find(entry->second, &tier));
  if (entry->second.empty()) holders_.erase(entry);
}

void BlockDirectory::Forget(WorkerId worker) {
  for (const auto& [number, tier] : tiers_[worker]) {
    for (const BlockTag tag : tier.blocks) RemoveHolder(tier, tag);
  }
  tiers_.erase(worker);
}

bool BlockDirectory::HasBlocksOf(WorkerId worker) const {
  const auto own = tiers_.find(worker);
  const auto has_blocks = [](const auto& entry) { return !entry.second.blocks.empty(); };
  return own != tiers_.end() && std::ranges::any_of(own->second, has_blocks);
}

const BlockDirectory::Tier* BlockDirectory::OwnTier(const Member& rank) const {
  const auto own = tiers_.find(rank.id);
  return own == tiers_.end() || own->second.empty() ? nullptr : &own->second.rbegin()->second;
}

std::span<const BlockDirectory::Tier* const> BlockDirectory::HoldersOf(BlockTag tag) const {
  const auto entry = holders_.find(tag);
  if (entry == holders_.end()) return {};
  return entry->second;
}

bool BlockDirectory::Holds(const Member& rank, BlockTag tag) const {
  const Tier* tier = OwnTier(rank);
  return tier != nullptr && tier->blocks.contains(tag);
}

bool BlockDirectory::Serves(const Member& rank) const {
  const Tier* tier = OwnTier(rank);
  return tier != nullptr && !tier->source.address().empty();
}

size_t BlockDirectory::OwnBlocks(const Member& rank, std::span<const BlockTag> prefix) const {
  const Tier* tier = OwnTier(rank);
  if (tier == nullptr) return 0;
  const auto has = [tier](BlockTag tag) { return tier->blocks.contains(tag); };
  return std::ranges::find_if_not(prefix, has) - prefix.begin();
}

// Returns whether tiers that `rank` may use have the block's slice of every rank of some size.
// After a rank is lost, the others of its group still have theirs.
bool BlockDirectory::IsWhole(const Member& rank, BlockTag tag) const {
  absl::InlinedVector<std::pair<int, int>, 8> slices;
  for (const Tier* tier : HoldersOf(tag)) {
    const rank::BlockSource& source = tier->source;
    const std::pair slice(source.size(), source.rank());
    if (!IsUsable(rank, source) || std::ranges::count(slices, slice) > 0) continue;
    slices.push_back(slice);
    if (std::ranges::count(std::views::keys(slices), source.size()) == source.size()) return true;
  }
  return false;
}

// Besides the whole prefix, a hit needs the window or the snapshot at its end.
size_t BlockDirectory::ReachableBlocks(const Member& rank, std::span<const BlockTag> prefix) const {
  const auto has = [&](BlockTag tag) { return IsWhole(rank, tag); };
  size_t blocks = std::ranges::find_if_not(prefix, has) - prefix.begin();
  for (int pool = 1; pool < rank.loaded->pools_size(); ++pool) {
    while (blocks > 0 && !has(InPool(prefix[blocks - 1], pool))) --blocks;
  }
  return blocks;
}

// Of the tiers that have the same slice, the last to get it is chosen. So a prefix that every group
// wants is not fetched from one and the same.
void BlockDirectory::AddSources(std::span<const Member* const> ranks,
                                rank::Restore& restore) const {
  if (empty()) return;
  absl::flat_hash_set<const Tier*> own_tiers;
  for (const Member* rank : ranks) own_tiers.insert(OwnTier(*rank));
  absl::flat_hash_map<const Tier*, uint32_t> indexes;
  absl::flat_hash_set<std::tuple<std::string_view, int, int>> slices;
  for (rank::Block& block : *restore.mutable_blocks()) {
    slices.clear();
    const BlockTag tag = InPool(TagOf(block.key()), static_cast<int>(block.pool()));
    for (const Tier* tier : std::views::reverse(HoldersOf(tag))) {
      const rank::BlockSource& source = tier->source;
      if (own_tiers.contains(tier) || !IsUsable(*ranks[0], source)) continue;
      if (!slices.emplace(source.numerics_id(), source.size(), source.rank()).second) continue;
      const auto [entry, is_new] = indexes.emplace(tier, restore.sources_size());
      if (is_new) *restore.add_sources() = source;
      block.add_sources(entry->second);
    }
  }
}

}  // namespace shardwell
