#include "cache_store/shard_store.h"

#include <algorithm>
#include <cstring>
#include <tuple>
#include <utility>

#include "absl/time/clock.h"
#include "base/status.h"

namespace shardwell {
namespace {

constexpr absl::Duration kTouchEvery = absl::Minutes(1);
constexpr absl::Duration kListingLife = absl::Seconds(5);
constexpr size_t kMaxListings = 4096;

template <typename T>
std::string_view BytesOf(std::span<const T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

// Copies `heads` in every array, from one kind's payload to another's.
void CopyHeads(Range heads, const ShardKind& from_kind, std::span<const std::byte> from,
               const ShardKind& to_kind, std::span<std::byte> to) {
  const size_t head = to_kind.head_dim * SizeOf(to_kind.dtype);
  const Range have = from_kind.writer.kv_heads;
  const Range want = to_kind.writer.kv_heads;
  for (size_t row = 0; row < to.size() / head / want.size(); ++row) {
    std::memcpy(&to[(row * want.size() + heads.begin - want.begin) * head],
                &from[(row * have.size() + heads.begin - have.begin) * head], heads.size() * head);
  }
}

// Of those that hold the first of `heads`: the one that holds most of them, then the least else.
auto BestFor(Range heads, std::vector<ShardAddress>& shards) {
  std::erase_if(shards,
                [&](const auto& shard) { return shard.writer.kv_heads.end <= heads.begin; });
  const auto best = std::ranges::min_element(shards, {}, [&](const ShardAddress& shard) {
    const Range held = shard.writer.kv_heads;
    return std::tuple(held.begin > heads.begin, -std::min(held.end, heads.end), held.size(),
                      shard.numerics_id == kInexactNumerics, shard.writer, shard.numerics_id);
  });
  return best != shards.end() && best->writer.kv_heads.begin <= heads.begin ? best : shards.end();
}

}  // namespace

ShardStore::ShardStore(std::unique_ptr<ObjectStore> objects, Options options)
    : objects_(std::move(objects)),
      options_(std::move(options)),
      quota_(options_.max_bytes, std::bind_front(&ShardStore::CollectTo, this)) {}

absl::Status ShardStore::Read(const ShardKind& kind, const BlockIdentity& block,
                              std::span<std::byte> payload) {
  const std::string path = AddressOf(kind, block).Path();
  const size_t most = kMaxShardHeaderBytes + payload.size() + kBlockTokens * sizeof(TokenId);
  ASSIGN_OR_RETURN(const auto file, objects_->Get(path, most));
  RETURN_IF_ERROR(Annotate(ReadShard(*file, kind, block, payload), path));
  options_.report({.read_bytes = file->info().size});
  if (absl::Now() - file->info().modified > refresh_period()) {
    objects_->Touch(path);
  }
  return absl::OkStatus();
}

absl::Status ShardStore::ReadCounted(const ShardKind& kind, const BlockIdentity& block,
                                     std::span<std::byte> payload) {
  absl::Status status = Read(kind, block, payload);
  if (absl::IsDataLoss(status)) options_.report({.corrupt = status});
  return status;
}

absl::StatusOr<ShardStore::Reuse> ShardStore::Load(const ShardKind& kind,
                                                   const BlockIdentity& block, Reuse reuse,
                                                   std::span<std::byte> payload) {
  absl::Status own = ReadCounted(kind, block, payload);
  if (own.ok()) return Reuse::kExact;
  if (reuse == Reuse::kExact) return own;

  const std::string folder = AddressOf(kind, block).Folder();
  ASSIGN_OR_RETURN(Listing listing, TakeListing(folder));
  const absl::Status others = Assemble(kind, block, listing.shards, payload);
  if (!others.ok()) return absl::IsNotFound(own) ? others : own;
  const absl::MutexLock lock(mutex_);
  if (listings_.size() == kMaxListings) listings_.clear();
  listings_[folder] = std::move(listing);
  return Reuse::kAny;
}

absl::StatusOr<ShardStore::Listing> ShardStore::TakeListing(const std::string& folder) {
  {
    const absl::MutexLock lock(mutex_);
    auto kept = listings_.extract(folder);
    if (!kept.empty() && absl::Now() < kept.mapped().expires) return std::move(kept.mapped());
  }
  Listing listing{.expires = absl::Now() + kListingLife};
  RETURN_IF_ERROR(objects_->List(folder, [&](const ObjectInfo& file) {
    if (auto address = ShardAddress::Parse(file.path)) listing.shards.push_back(*address);
  }));
  return listing;
}

absl::Status ShardStore::Assemble(const ShardKind& kind, const BlockIdentity& block,
                                  std::vector<ShardAddress> shards, std::span<std::byte> payload) {
  std::erase_if(shards, [&](const ShardAddress& shard) {
    const bool tried = shard.writer == kind.writer && shard.numerics_id == kind.numerics_id;
    return tried || shard.shard_class != kind.shard_class ||
           shard.writer.kv_heads.end > kind.model_kv_heads;
  });
  absl::Status failure;
  std::vector<std::byte> whole;
  for (Range left = kind.writer.kv_heads; left.size() > 0;) {
    const auto best = BestFor(left, shards);
    if (best == shards.end()) {
      return failure.ok() ? absl::NotFoundError("no shard has these heads") : failure;
    }
    ShardKind theirs = kind;
    theirs.writer = best->writer;
    theirs.numerics_id = best->numerics_id;
    shards.erase(best);
    const bool same_heads = theirs.writer.kv_heads == left && left == kind.writer.kv_heads;
    whole.resize(same_heads ? 0 : theirs.PayloadBytes());
    const absl::Status status = ReadCounted(theirs, block, same_heads ? payload : whole);
    failure.Update(status);
    if (!status.ok()) continue;
    const Range heads{left.begin, std::min(left.end, theirs.writer.kv_heads.end)};
    if (!same_heads) CopyHeads(heads, theirs, whole, kind, payload);
    left.begin = heads.end;
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> ShardStore::Save(const ShardKind& kind, const BlockIdentity& block,
                                      std::span<const std::byte> payload) {
  {
    // Left as it comes, so that it costs nothing when there is no file.
    const auto room = std::make_unique_for_overwrite<std::byte[]>(payload.size());
    absl::Status found = Read(kind, block, {room.get(), payload.size()});
    if (found.ok() || absl::IsUnimplemented(found)) return false;
    if (!absl::IsNotFound(found) && !absl::IsDataLoss(found)) return found;
  }
  const std::string header = ShardHeader(kind, block, payload);
  const std::string_view parts[] = {header, BytesOf(payload), BytesOf(std::span(block.tokens))};
  const size_t overhead = header.size() + parts[2].size();
  // Other ranks' headers may be a little longer, since their numbers are.
  const uint64_t charge = payload.size() / kind.writer.kv_heads.size() * kind.group_kv_heads +
                          overhead * kind.writer.tp_size * 17 / 16;
  const int depth =
      RetentionOf(kind.shard_class) == Retention::kLastWindow ? 1 : block.start / kBlockTokens + 1;
  RETURN_IF_ERROR(quota_.Spend(
      charge, depth, [&] { return objects_->Put(AddressOf(kind, block).Path(), parts); }));
  options_.report({.written_bytes = payload.size() + overhead});
  return true;
}

absl::StatusOr<bool> ShardStore::Refresh(const ShardKind& kind, const BlockIdentity& block) {
  const ShardAddress own = AddressOf(kind, block);
  bool found = false;
  RETURN_IF_ERROR(objects_->List(own.Folder(), [&](const ObjectInfo& file) {
    const std::optional<ShardAddress> address = ShardAddress::Parse(file.path);
    if (!address || address->shard_class != kind.shard_class) return;
    if (kind.numerics_id != kInexactNumerics && file.path != own.Path()) return;
    found = true;
    objects_->Touch(file.path);
  }));
  return found;
}

absl::Duration ShardStore::refresh_period() const {
  return std::min(kTouchEvery, options_.max_age / 10);
}

absl::StatusOr<Collected> ShardStore::CollectTo(uint64_t max_bytes) {
  ASSIGN_OR_RETURN(Collected collected, Collect(*objects_, {max_bytes, options_.max_age}));
  options_.report({.collected_shards = collected.removed_shards});
  return collected;
}

absl::Status ShardStore::Tidy() {
  ASSIGN_OR_RETURN(const Collected collected, CollectTo(options_.max_bytes));
  return collected.trouble;
}

}  // namespace shardwell
