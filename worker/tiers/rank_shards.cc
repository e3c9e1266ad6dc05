#include "worker/tiers/rank_shards.h"

#include <algorithm>
#include <utility>

#include "absl/log/log.h"
#include "absl/time/clock.h"
#include "base/status.h"

namespace shardwell {
namespace {

// A few seconds of hashing.
constexpr uint64_t kMaxAwaitedWeightBytes = uint64_t{4} << 30;
constexpr absl::Duration kMaxOpenWait = absl::Seconds(20);

absl::Status NotOpen() {
  return absl::DeadlineExceededError("the weights have no fingerprint yet");
}

ShardStore::Options Counted(ShardStore::Options limits, StoreCounters& counters) {
  limits.report = std::bind_front(&StoreCounters::OnTraffic, &counters);
  return limits;
}

// Whether a head's block has a token that was restored without its KV. Pages of such a block can
// start another, through a prefix hit. The first token of all has none of its own.
bool HasBlanks(const ShardKind& kind, const rank::Block& block,
               std::span<const std::byte> payload) {
  const size_t row = kind.ArrayBytes() / kBlockTokens;
  for (size_t token = block.start() == 0 ? 1 : 0; token < kBlockTokens; ++token) {
    if (std::ranges::count(payload.subspan(token * row, row), std::byte{0}) == row) return true;
  }
  return false;
}

BlockIdentity IdentityOf(const rank::Block& block) {
  return {block.key(),
          block.parent_key(),
          block.start(),
          {block.tokens().begin(), block.tokens().end()}};
}

}  // namespace

RankShards::RankShards(Options options, std::unique_ptr<ObjectStore> objects,
                       const WeightSource& weights, const WeightSource* head,
                       StoreCounters& counters)
    : options_(std::move(options)),
      counters_(counters),
      store_(std::move(objects), Counted(options_.limits, counters)),
      keeper_([this, &weights, head] {
        const absl::Status status = Open(weights, head);
        LOG_IF(WARNING, !status.ok() && !closing_)
            << "the cache store is not used: " << status.message();
        opened_.Notify();
        if (options_.rank == 0) KeepTidy();
      }) {
  if (weights.StoredBytes() > kMaxAwaitedWeightBytes ||
      !opened_.WaitForNotificationWithTimeout(kMaxOpenWait)) {
    LOG(INFO) << "fingerprinting the weights; the cache store is not used until that is done";
  }
}

RankShards::~RankShards() {
  closing_ = true;
  closed_.Notify();
}

// A head from elsewhere has a namespace to itself, so the model's shards serve with any head or
// none.
absl::Status RankShards::Open(const WeightSource& weights, const WeightSource* head) {
  NamespaceInputs identity = options_.identity;
  ASSIGN_OR_RETURN(identity.weights, weights.Fingerprint(closing_));
  kinds_ = options_.kinds;
  for (ShardKind& kind : kinds_.values) kind.namespace_id = NamespaceId(identity);
  if (head != nullptr) {
    ASSIGN_OR_RETURN(const Digest own, head->Fingerprint(closing_));
    identity.weights =
        Sha256().Field("model", ToHex(identity.weights)).Field("head", ToHex(own)).Finish();
    kinds_[LayerClass::kDraft].namespace_id = NamespaceId(identity);
  }
  open_ = true;
  return absl::OkStatus();
}

// For the age limit and abandoned files, when too little is written for saves to see to them. The
// first round also shows at once if the store cannot be reached.
void RankShards::KeepTidy() {
  const absl::Duration period =
      std::clamp(options_.limits.max_age / 10, absl::Seconds(1), absl::Hours(1));
  do {
    const absl::Status status = store_.Tidy();
    LOG_IF_EVERY_N_SEC(WARNING, !status.ok(), kWarnEverySeconds)
        << "the cache store cannot be collected: " << status.message();
  } while (!closed_.WaitForNotificationWithTimeout(period));
}

absl::Status RankShards::Read(std::span<const LayerClass> classes, const rank::Block& block,
                              HostBlock& out) {
  if (!open_) return NotOpen();
  std::span<std::byte> rest = out.bytes;
  ShardStore::Reuse reuse = options_.reuse;
  for (const LayerClass c : classes) {
    const std::span<std::byte> own = rest.first(kinds_[c].PayloadBytes());
    rest = rest.subspan(own.size());
    const absl::StatusOr<ShardStore::Reuse> loaded =
        store_.Load(kinds_[c], IdentityOf(block), reuse, own);
    if (c != LayerClass::kDraft) {
      // An exact block stays so: it takes no draft shard that is not.
      ASSIGN_OR_RETURN(reuse, loaded);
    } else if (!loaded.ok()) {
      // The head then guesses less well. Its later KV does not depend on this.
      std::ranges::fill(own, std::byte{0});
    }
  }
  out.exact = reuse == ShardStore::Reuse::kExact;
  return absl::OkStatus();
}

bool RankShards::Write(std::span<const LayerClass> classes, const rank::Block& block,
                       const HostBlock& bytes) {
  std::span<const std::byte> rest = bytes.bytes;
  for (const LayerClass c : classes) {
    const std::span<const std::byte> own = rest.first(options_.kinds[c].PayloadBytes());
    rest = rest.subspan(own.size());
    if (const absl::Status status = WriteShard(c, block, bytes.exact, own); !status.ok()) {
      LOG_IF_EVERY_N_SEC(WARNING, open_, kWarnEverySeconds)
          << "not saving a block: " << status.message();
      return false;
    }
  }
  return true;
}

bool RankShards::Refresh(std::span<const LayerClass> classes, const rank::Block& block) {
  return !open_ || std::ranges::all_of(classes, [&](LayerClass c) {
    ShardKind kind = kinds_[c];
    if (block.inexact()) kind.numerics_id = kInexactNumerics;
    return !Writes(c) || store_.Refresh(kind, IdentityOf(block)).value_or(true) ||
           c == LayerClass::kDraft;
  });
}

absl::Status RankShards::WriteShard(LayerClass c, const rank::Block& block, bool exact,
                                    std::span<const std::byte> payload) {
  if (!Writes(c)) return absl::OkStatus();
  if (!open_) return NotOpen();
  ShardKind kind = kinds_[c];
  if (c == LayerClass::kDraft && HasBlanks(kind, block, payload)) return absl::OkStatus();
  if (!exact) kind.numerics_id = kInexactNumerics;
  const absl::Time start = absl::Now();
  ASSIGN_OR_RETURN(const bool wrote, store_.Save(kind, IdentityOf(block), payload));
  if (wrote) counters_.OnSaved(absl::Now() - start);
  return absl::OkStatus();
}

}  // namespace shardwell
