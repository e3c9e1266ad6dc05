// Saves and loads shards, and assembles a rank's KV heads from shards that were written at another
// tensor-parallel size.
#include "cache_store/shard_store.h"

#include <algorithm>
#include <cstring>
#include <tuple>
#include <utility>

#include "absl/time/clock.h"
#include "base/status.h"

namespace shardwell {
namespace {

constexpr absl::Duration kMaxRefreshPeriod = absl::Minutes(1);
// A shard that is in use is refreshed at least this many times within the age limit.
constexpr int kRefreshesPerMaxAge = 10;
constexpr absl::Duration kListingLifetime = absl::Seconds(5);
constexpr size_t kMaxListings = 4096;

template <typename T>
std::string_view BytesOf(std::span<const T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

// Copies the KV heads `heads` of every token and array from one payload to another. Both kinds must
// hold those heads, and must have the same layers, dtype and head size.
void CopyHeads(Range heads, const ShardKind& from_kind, std::span<const std::byte> from,
               const ShardKind& to_kind, std::span<std::byte> to) {
  const size_t head_bytes = to_kind.head_dim * SizeOf(to_kind.dtype);
  const Range from_heads = from_kind.writer.kv_heads;
  const Range to_heads = to_kind.writer.kv_heads;
  for (size_t row = 0; row < to.size() / head_bytes / to_heads.size(); ++row) {
    std::memcpy(&to[(row * to_heads.size() + heads.begin - to_heads.begin) * head_bytes],
                &from[(row * from_heads.size() + heads.begin - from_heads.begin) * head_bytes],
                heads.size() * head_bytes);
  }
}

// Returns the shard to read the first of `heads` from, or shards.end() if none holds that head. It
// prefers the shard that holds the most of `heads`, then the smallest, and then one that is not
// inexact. It also erases the shards whose heads all come before `heads`.
auto FindBestShard(Range heads, std::vector<ShardAddress>& shards) {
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

absl::Status ShardStore::ReadVerified(const ShardKind& kind, const BlockIdentity& block,
                                      std::span<std::byte> payload) {
  const std::string path = AddressOf(kind, block).Path();
  const size_t max_bytes = kMaxShardHeaderBytes + payload.size() + kBlockTokens * sizeof(TokenId);
  ASSIGN_OR_RETURN(const auto file, objects_->Get(path, max_bytes));
  RETURN_IF_ERROR(Annotate(ReadShard(*file, kind, block, payload), path));
  options_.report({.read_bytes = file->info().size});
  if (absl::Now() - file->info().modified > refresh_period()) {
    objects_->Touch(path);
  }
  return absl::OkStatus();
}

absl::Status ShardStore::ReadAndReportDamage(const ShardKind& kind, const BlockIdentity& block,
                                             std::span<std::byte> payload) {
  absl::Status status = ReadVerified(kind, block, payload);
  if (absl::IsDataLoss(status)) options_.report({.corrupt = status});
  return status;
}

absl::StatusOr<ShardStore::Reuse> ShardStore::Load(const ShardKind& kind,
                                                   const BlockIdentity& block, Reuse reuse,
                                                   std::span<std::byte> payload) {
  absl::Status own = ReadAndReportDamage(kind, block, payload);
  if (own.ok()) return Reuse::kExact;
  if (reuse == Reuse::kExact) return own;

  const std::string folder = AddressOf(kind, block).Folder();
  ASSIGN_OR_RETURN(Listing listing, TakeListing(folder));
  const absl::Status others = AssembleFromOtherShards(kind, block, listing.shards, payload);
  if (!others.ok()) return absl::IsNotFound(own) ? others : own;
  const absl::MutexLock lock(mutex_);
  if (listings_.size() == kMaxListings) listings_.clear();
  listings_[folder] = std::move(listing);
  return Reuse::kAny;
}

absl::StatusOr<ShardStore::Listing> ShardStore::TakeListing(const std::string& folder) {
  {
    const absl::MutexLock lock(mutex_);
    auto cached = listings_.extract(folder);
    if (!cached.empty() && absl::Now() < cached.mapped().expires) return std::move(cached.mapped());
  }
  Listing listing{.expires = absl::Now() + kListingLifetime};
  RETURN_IF_ERROR(objects_->List(folder, [&](const ObjectInfo& file) {
    if (auto address = ShardAddress::Parse(file.path)) listing.shards.push_back(*address);
  }));
  return listing;
}

absl::Status ShardStore::AssembleFromOtherShards(const ShardKind& kind, const BlockIdentity& block,
                                                 std::vector<ShardAddress> shards,
                                                 std::span<std::byte> payload) {
  std::erase_if(shards, [&](const ShardAddress& shard) {
    const bool already_tried = shard.writer == kind.writer && shard.numerics_id == kind.numerics_id;
    return already_tried || shard.shard_class != kind.shard_class ||
           shard.writer.kv_heads.end > kind.model_kv_heads;
  });
  absl::Status failure;
  std::vector<std::byte> source_payload;
  for (Range missing = kind.writer.kv_heads; missing.size() > 0;) {
    const auto best = FindBestShard(missing, shards);
    if (best == shards.end()) {
      return failure.ok() ? absl::NotFoundError("no shard has these heads") : failure;
    }
    ShardKind source = kind;
    source.writer = best->writer;
    source.numerics_id = best->numerics_id;
    shards.erase(best);
    const bool same_heads = source.writer.kv_heads == missing && missing == kind.writer.kv_heads;
    source_payload.resize(same_heads ? 0 : source.PayloadBytes());
    const absl::Status status =
        ReadAndReportDamage(source, block, same_heads ? payload : source_payload);
    failure.Update(status);
    if (!status.ok()) continue;
    const Range heads{missing.begin, std::min(missing.end, source.writer.kv_heads.end)};
    if (!same_heads) CopyHeads(heads, source, source_payload, kind, payload);
    missing.begin = heads.end;
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> ShardStore::Save(const ShardKind& kind, const BlockIdentity& block,
                                      std::span<const std::byte> payload) {
  {
    // The buffer is not initialised, so it costs nothing when there is no file to read.
    const auto scratch = std::make_unique_for_overwrite<std::byte[]>(payload.size());
    absl::Status found = ReadVerified(kind, block, {scratch.get(), payload.size()});
    if (found.ok() || absl::IsUnimplemented(found)) return false;
    if (!absl::IsNotFound(found) && !absl::IsDataLoss(found)) return found;
  }
  const std::string header = ShardHeader(kind, block, payload);
  const std::string_view parts[] = {header, BytesOf(payload), BytesOf(std::span(block.tokens))};
  const size_t overhead = header.size() + parts[2].size();
  // The quota counts the shards of the whole group. Other ranks' headers may hold longer numbers,
  // so a sixteenth is added for them.
  const uint64_t group_bytes = payload.size() / kind.writer.kv_heads.size() * kind.group_kv_heads +
                               overhead * kind.writer.tp_size * 17 / 16;
  // A hit needs all earlier blocks too, except in a class that keeps only the last window.
  const int blocks_needed =
      RetentionOf(kind.shard_class) == Retention::kLastWindow ? 1 : block.start / kBlockTokens + 1;
  RETURN_IF_ERROR(quota_.Spend(group_bytes, blocks_needed, [&] {
    return objects_->Put(AddressOf(kind, block).Path(), parts);
  }));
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
  return std::min(kMaxRefreshPeriod, options_.max_age / kRefreshesPerMaxAge);
}

absl::StatusOr<Collected> ShardStore::CollectTo(uint64_t max_bytes) {
  ASSIGN_OR_RETURN(Collected collected, Collect(*objects_, {max_bytes, options_.max_age}));
  options_.report({.collected_shards = collected.removed_shards});
  return collected;
}

absl::Status ShardStore::EnforceLimits() {
  ASSIGN_OR_RETURN(const Collected collected, CollectTo(options_.max_bytes));
  return collected.first_error;
}

}  // namespace shardwell
