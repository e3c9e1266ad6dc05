#include "coordinator/cluster/memory_forecast.h"

#include <algorithm>
#include <vector>

#include "base/status.h"
#include "base/types.h"
#include "base/units.h"
#include "coordinator/cluster/rank_pools.h"
#include "model/pool_pages.h"

namespace shardwell {
namespace {

// A pool is usable if it holds the model's whole context, or else this many tokens. Less is asked
// of a pool whose size the user has chosen.
constexpr int kMinPoolTokens = 2048;
constexpr int kMinGivenPoolTokens = kBlockTokens;

// No size that a worker reports is believed beyond this, so that no arithmetic overflows.
constexpr int64_t kMaxBytes = int64_t{1} << 48;
constexpr int64_t kMaxPageBytes = int64_t{1} << 32;

int64_t Believable(int64_t bytes) { return std::clamp<int64_t>(bytes, 0, kMaxBytes); }

// Returns whether the footprints are ones that the arithmetic of pools can take.
bool HasSoundFootprints(const rank::Loaded& loaded) {
  const auto is_page_size = [](int64_t bytes) { return bytes >= 1 && bytes <= kMaxPageBytes; };
  return loaded.pools_size() <= 2 &&
         std::ranges::all_of(loaded.footprints(), [&](const rank::Footprint& footprint) {
           return footprint.bytes() == Believable(footprint.bytes()) &&
                  footprint.page_bytes_size() == loaded.pools_size() &&
                  std::ranges::all_of(footprint.page_bytes(), is_page_size);
         });
}

PoolDemand DemandOf(const rank::Loaded& loaded, const rank::Footprint& footprint,
                    const rank::Assign& assign) {
  PoolDemand demand{.sequences = loaded.max_sequences(),
                    .step_tokens = loaded.max_batched_tokens(),
                    .length = assign.max_model_len(),
                    .state_fraction = assign.state_memory_fraction()};
  for (const RankPool& pool : PoolsOf(loaded)) {
    const int64_t page_bytes = footprint.page_bytes(static_cast<int>(demand.pools.size()));
    demand.pools.push_back({pool.options.retention, pool.options.window, page_bytes});
  }
  return demand;
}

// Returns the most tokens of one sequence that pools of `bytes` hold.
int64_t SequenceTokensIn(const PoolDemand& demand, int64_t bytes) {
  if (bytes < demand.MinBytes()) return 0;
  const std::vector<int> pages = DivideAmongPools(demand, bytes);
  if (demand.has_states()) return int64_t{pages[kPrefixPool]} * kPageTokens;
  const int64_t last_pool_tokens = int64_t{pages.back()} * kPageTokens;
  // A window pool limits a sequence only if it cannot hold a window that begins late in a block.
  const bool holds_window = last_pool_tokens >= demand.pools.back().window + kBlockTokens - 1;
  return holds_window ? int64_t{pages[kPrefixPool]} * kPageTokens : last_pool_tokens;
}

}  // namespace

void MemoryForecast::Learn(const Member& member) {
  if (HasSoundFootprints(*member.loaded)) by_platform_[member.Platform()] = *member.loaded;
}

void MemoryForecast::ReviewMemory(Member& member, bool is_lent) {
  rank::Prepared& prepared = *member.prepared;
  if (!prepared.accelerated()) return;
  int64_t& usual = gpu_memory_[member.Platform()];
  const int64_t most = std::max(usual, prepared.memory_bytes());
  if (is_lent) {
    prepared.set_memory_bytes(most);
  } else {
    usual = most;
  }
}

absl::StatusOr<RankForecast> MemoryForecast::For(const Member& member, Sizes sizes) const {
  if (member.LacksMemoryFor(sizes.ranks, clock_.now)) return member.shortage->why;
  const auto known = by_platform_.find(member.Platform());
  if (known == by_platform_.end() || sizes.ranks > known->second.footprints_size()) {
    return RankForecast{};
  }
  const rank::Assign& assign = options_.assignment;
  const rank::Footprint& footprint = known->second.footprints(sizes.ranks - 1);
  const PoolDemand demand = DemandOf(known->second, footprint, assign);
  const int64_t memory = Believable(member.prepared->memory_bytes());
  const int64_t given = Believable(assign.kv_cache_bytes());
  int64_t pool_bytes = given;
  if (given == 0 && member.prepared->accelerated()) {
    pool_bytes = std::max<int64_t>(memory - footprint.bytes(), 0);
  } else if (given == 0) {
    const int64_t share =
        Believable(member.prepared->host_memory_bytes()) / options_.HostRanks(sizes);
    pool_bytes = DefaultHostPoolBytes(demand, std::min(share, memory), footprint.bytes());
  }
  const RankForecast forecast{footprint.bytes() + pool_bytes, SequenceTokensIn(demand, pool_bytes)};
  const int usable =
      std::min(assign.max_model_len() - 1, given > 0 ? kMinGivenPoolTokens : kMinPoolTokens);
  if (forecast.bytes <= memory && forecast.pool_tokens >= usable) return forecast;
  const std::string needs =
      absl::StrCat("at size ", sizes.ranks, " a rank takes ", FormatBytes(footprint.bytes()),
                   " without its KV pool, and ", member.Name(), " has ", FormatBytes(memory));
  const std::string pool = absl::StrCat("a pool of ", FormatBytes(pool_bytes),
                                        given > 0 ? " (--kv-cache-memory-bytes)" : "");
  if (forecast.bytes <= memory) {
    return absl::ResourceExhaustedError(absl::StrCat(needs, "; ", pool, " would hold ",
                                                     forecast.pool_tokens,
                                                     " tokens, and must hold ", usable));
  }
  return absl::ResourceExhaustedError(
      pool_bytes > 0 ? absl::StrCat(needs, ", which leaves no room for ", pool) : needs);
}

}  // namespace shardwell
