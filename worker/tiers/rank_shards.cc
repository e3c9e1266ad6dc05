#include "worker/tiers/rank_shards.h"

#include <algorithm>
#include <utility>

#include "absl/log/log.h"
#include "absl/time/clock.h"
#include "base/status.h"

namespace shardwell {
namespace {

// Returns `limits` with a callback that reports the store's traffic to `counters`.
ShardStore::Options WithCounters(ShardStore::Options limits, StoreCounters& counters) {
  limits.report = std::bind_front(&StoreCounters::OnTraffic, &counters);
  return limits;
}

}  // namespace

RankShards::RankShards(int rank, const ShardKinds& kinds, std::unique_ptr<ObjectStore> objects,
                       const ShardStore::Options& limits, StoreCounters& counters)
    : rank_(rank),
      kinds_(kinds),
      counters_(counters),
      store_(std::move(objects), WithCounters(limits, counters)) {
  if (rank == 0) collector_ = std::jthread(&RankShards::CollectPeriodically, this, limits.max_age);
}

// Saves collect the store as they go. This enforces the age limit and removes abandoned files when
// little is saved. The first round also shows at once if the store cannot be reached.
void RankShards::CollectPeriodically(absl::Duration max_age) {
  const absl::Duration period = std::clamp(max_age / 10, absl::Seconds(1), absl::Hours(1));
  do {
    const absl::Status status = store_.EnforceLimits();
    LOG_IF_EVERY_N_SEC(WARNING, !status.ok(), kWarnEverySeconds)
        << "the cache store cannot be collected: " << status.message();
  } while (!closed_.WaitForNotificationWithTimeout(period));
}

absl::StatusOr<ShardStore::Loaded> RankShards::Read(std::span<const int> classes,
                                                    const rank::Block& block, HostBlock& out) {
  const auto load = [&](int cache_class, ShardStore::Reuse reuse, std::span<std::byte> payload) {
    return store_.Load(kinds_.kind(cache_class).ForBlock(block.start()), IdentityOf(block), reuse,
                       payload);
  };
  return kinds_.ReadBlock(classes, load, out);
}

bool RankShards::Write(std::span<const int> classes, const rank::Block& block,
                       const HostBlock& bytes) {
  std::span<const std::byte> rest = bytes.bytes;
  for (const int c : classes) {
    const std::span<const std::byte> own = rest.first(kinds_.classes()[c].kind.PayloadBytes());
    rest = rest.subspan(own.size());
    if (const absl::Status status = WriteShard(c, block, bytes, own); !status.ok()) {
      LOG_IF_EVERY_N_SEC(WARNING, kinds_.CheckOpen().ok(), kWarnEverySeconds)
          << "not saving a block: " << status.message();
      return false;
    }
  }
  return true;
}

bool RankShards::Refresh(std::span<const int> classes, const rank::Block& block) {
  return !kinds_.CheckOpen().ok() || std::ranges::all_of(classes, [&](int c) {
    ShardKind kind = kinds_.kind(c).ForBlock(block.start());
    if (block.inexact()) kind.numerics_id = kInexactNumerics;
    return !Writes(c, block) || store_.Refresh(kind, IdentityOf(block)).value_or(true) ||
           !kinds_.classes()[c].needed_for_hit;
  });
}

absl::Status RankShards::WriteShard(int cache_class, const rank::Block& block,
                                    const HostBlock& bytes, std::span<const std::byte> payload) {
  if (!Writes(cache_class, block)) return absl::OkStatus();
  RETURN_IF_ERROR(kinds_.CheckOpen());
  // After a prefix hit, a block can start with pages that were restored without this class.
  if (!kinds_.classes()[cache_class].needed_for_hit && bytes.draft_kv_missing.any()) {
    return absl::OkStatus();
  }
  ShardKind kind = kinds_.kind(cache_class).ForBlock(block.start());
  if (!bytes.exact) kind.numerics_id = kInexactNumerics;
  const absl::Time start = absl::Now();
  ASSIGN_OR_RETURN(const bool wrote, store_.Save(kind, IdentityOf(block), payload));
  if (wrote) counters_.OnSaved(absl::Now() - start);
  return absl::OkStatus();
}

}  // namespace shardwell
