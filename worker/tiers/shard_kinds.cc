#include "worker/tiers/shard_kinds.h"

#include <algorithm>

#include "absl/log/log.h"
#include "base/status.h"

namespace shardwell {
namespace {

// Hashing so many bytes takes a few seconds, which is worth waiting for if a store may have blocks.
// Without one, the hash gives only the blocks of other ranks, and an update leaves none of those.
constexpr uint64_t kMaxAwaitedWeightBytes = uint64_t{4} << 30;
constexpr uint64_t kMaxAwaitedWithoutStore = uint64_t{512} << 20;
constexpr absl::Duration kMaxOpenWait = absl::Seconds(20);

}  // namespace

BlockIdentity IdentityOf(const rank::Block& block) {
  return {block.key(),
          block.parent_key(),
          block.start(),
          {block.tokens().begin(), block.tokens().end()}};
}

void ShardKinds::Open(const WeightSource& weights, const WeightSource* mtp_weights,
                      bool has_store) {
  thread_ = std::jthread([this, &weights, mtp_weights] {
    const absl::Status status = NameNamespaces(weights, mtp_weights);
    LOG_IF(WARNING, !status.ok() && !stopping_)
        << "the cache store is not used, nor the blocks of other ranks: " << status.message();
    tried_.Notify();
  });
  if (weights.StoredBytes() > (has_store ? kMaxAwaitedWeightBytes : kMaxAwaitedWithoutStore) ||
      !tried_.WaitForNotificationWithTimeout(kMaxOpenWait)) {
    LOG(INFO) << "fingerprinting the weights; the cache store is not used until that is done, nor "
                 "the blocks of other ranks";
  }
}

void ShardKinds::StopOpening() {
  stopping_ = true;
  thread_ = {};
}

// An MTP module with a checkpoint of its own has a namespace of its own. So the model's shards can
// be used with any such module, or with none.
absl::Status ShardKinds::NameNamespaces(const WeightSource& weights,
                                        const WeightSource* mtp_weights) {
  NamespaceInputs identity = options_.identity;
  ASSIGN_OR_RETURN(identity.weights, weights.Fingerprint(stopping_));
  NamespaceInputs mtp_identity = identity;
  if (mtp_weights != nullptr) {
    ASSIGN_OR_RETURN(const Digest own, mtp_weights->Fingerprint(stopping_));
    mtp_identity.weights = JointFingerprint(identity.weights, own);
    mtp_identity.quantization += options_.mtp_quantization;
  }
  for (const StoredClass& stored : options_.classes) {
    kinds_.push_back(stored.kind);
    kinds_.back().namespace_id = NamespaceId(stored.belongs_to_mtp ? mtp_identity : identity);
  }
  open_ = true;
  return absl::OkStatus();
}

absl::Status ShardKinds::CheckOpen() const {
  if (open_) return absl::OkStatus();
  return absl::DeadlineExceededError("the weights have no fingerprint yet");
}

absl::StatusOr<ShardStore::Loaded> ShardKinds::ReadBlock(std::span<const int> classes, Loader load,
                                                         HostBlock& out) const {
  RETURN_IF_ERROR(CheckOpen());
  std::span<std::byte> rest = out.bytes;
  ShardStore::Reuse reuse = options_.reuse;
  ShardStore::Loaded whole;
  out.draft_kv_missing.reset();
  for (const int c : classes) {
    const std::span<std::byte> own = rest.first(kinds_[c].PayloadBytes());
    rest = rest.subspan(own.size());
    const absl::StatusOr<ShardStore::Loaded> loaded = load(c, reuse, own);
    if (loaded.ok()) {
      whole.exact &= loaded->exact;
      whole.needs_repair |= loaded->needs_repair;
      // Once a class is exact, only exact ones are taken beside it.
      if (whole.exact) reuse = ShardStore::Reuse::kExact;
    } else if (options_.classes[c].needed_for_hit) {
      return loaded.status();
    } else {
      // The MTP module reads these pages all the same, so they must hold finite values, and the
      // same ones every time. Its drafts get worse, but its KV for later tokens is unaffected.
      std::ranges::fill(own, std::byte{0});
      out.draft_kv_missing.set();
    }
  }
  out.exact = whole.exact;
  // An inexact block is saved under another numerics id, and so can repair nothing.
  whole.needs_repair &= whole.exact;
  return whole;
}

}  // namespace shardwell
