#include "worker/tiers/host_blocks.h"

#include <algorithm>
#include <string>
#include <utility>

#include "base/limits.h"
#include "base/status.h"
#include "worker/tiers/block_identity.h"

namespace shardwell {

HostBlocks::HostBlocks(ShardKinds::Options kinds, int rank,
                       std::function<void(rank::WorkerMessage)> send)
    : kinds_(std::move(kinds)), rank_(rank), send_(std::move(send)) {}

HostTier& HostBlocks::AddPool(std::vector<int> classes, std::shared_ptr<void> memory,
                              HostTier::Options options) {
  options.on_change = std::bind_front(&HostBlocks::OnChange, this, static_cast<int>(pools_.size()));
  pools_.push_back({std::move(classes), std::move(memory), std::make_unique<HostTier>(options)});
  return *pools_.back().tier;
}

void HostBlocks::OnChange(int pool, const std::string& key, bool present) {
  const BlockTag tag = InPool(TagOf(key), pool);
  const absl::MutexLock lock(mutex_);
  if (present) {
    present_.insert(tag);
  } else {
    present_.erase(tag);
  }
  if (number_) unreported_.insert(tag);
}

rank::WorkerMessage HostBlocks::NewReport() const {
  rank::WorkerMessage message;
  message.mutable_host_tier()->set_tier(number_.value_or(0));
  return message;
}

void HostBlocks::Announce(const std::string& address, uint64_t number) {
  const absl::MutexLock lock(mutex_);
  number_ = number;
  unreported_.clear();
  rank::WorkerMessage message = NewReport();
  rank::HostTierChange& change = *message.mutable_host_tier();
  for (const BlockTag tag : present_) change.add_added(static_cast<uint64_t>(tag));
  rank::BlockSource& source = *change.mutable_source();
  source.set_address(address);
  source.set_tier(number);
  source.set_rank(rank_);
  for (const ShardKinds::StoredClass& stored : kinds_.classes()) {
    source.set_numerics_id(stored.kind.numerics_id);
    source.set_size(stored.kind.writer.tp_size);
    rank::BlockSource::Heads& heads = *source.add_heads();
    heads.set_begin(stored.kind.writer.kv_heads.begin);
    heads.set_end(stored.kind.writer.kv_heads.end);
  }
  send_(std::move(message));
}

// The message is sent under the lock, so that reports arrive in the order of their changes.
void HostBlocks::ReportChanges() {
  const absl::MutexLock lock(mutex_);
  if (unreported_.empty()) return;
  rank::WorkerMessage message = NewReport();
  rank::HostTierChange& change = *message.mutable_host_tier();
  for (const BlockTag tag : unreported_) {
    auto& list = present_.contains(tag) ? *change.mutable_added() : *change.mutable_removed();
    list.Add(static_cast<uint64_t>(tag));
  }
  unreported_.clear();
  send_(std::move(message));
}

void HostBlocks::Close() {
  const absl::MutexLock lock(mutex_);
  rank::WorkerMessage message = NewReport();
  message.mutable_host_tier()->set_closed(true);
  send_(std::move(message));
}

bool HostBlocks::empty() {
  const absl::MutexLock lock(mutex_);
  return present_.empty();
}

absl::StatusOr<rank::FetchedShard> HostBlocks::Serve(uint32_t cache_class,
                                                     const rank::Block& block) {
  if (block.pool() >= pools_.size() ||
      std::ranges::count(pools_[block.pool()].classes, cache_class) == 0 ||
      !HasValidIdentity(block, kMaxContextTokens)) {
    return Invalid("the request names no shard of this model");
  }
  const Pool& pool = pools_[block.pool()];
  const HostBlockPtr bytes = pool.tier->Peek(block.key());
  if (bytes == nullptr || !kinds_.CheckOpen().ok() ||
      (!kinds_.classes()[cache_class].needed_for_hit && bytes->draft_kv_missing.any())) {
    return absl::NotFoundError("the host tier lacks the shard");
  }
  size_t offset = 0;
  for (size_t i = 0; pool.classes[i] != cache_class; ++i) {
    offset += kinds_.kind(pool.classes[i]).PayloadBytes();
  }
  ShardKind kind = kinds_.kind(static_cast<int>(cache_class));
  kind.writer.tp_rank = rank_;
  if (!bytes->exact) kind.numerics_id = kInexactNumerics;
  const std::span<const std::byte> payload = bytes->bytes.subspan(offset, kind.PayloadBytes());
  const BlockIdentity identity = IdentityOf(block);
  const std::span<const std::byte> tokens = std::as_bytes(std::span(identity.tokens));
  rank::FetchedShard shard;
  shard.set_inexact(!bytes->exact);
  std::string& file = *shard.mutable_file() = ShardHeader(kind, identity, payload);
  file.reserve(file.size() + payload.size() + tokens.size());
  for (const std::span<const std::byte> part : {payload, tokens}) {
    file.append(reinterpret_cast<const char*>(part.data()), part.size());
  }
  return shard;
}

}  // namespace shardwell
