// Decides which of a block's shards to read, write and refresh, and makes the requests to do so.
#include "cache_store/shard_store.h"

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/time/clock.h"
#include "base/status.h"

namespace shardwell {
namespace {

constexpr absl::Duration kMaxRefreshPeriod = absl::Minutes(1);
// A shard that is in use is refreshed at least this many times within the age limit.
constexpr int kRefreshesPerMaxAge = 10;

template <typename T>
std::string_view BytesOf(std::span<const T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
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

absl::StatusOr<std::vector<ShardKind>> ShardStore::ListShards(const ShardKind& kind,
                                                              const BlockIdentity& block) {
  std::vector<ShardKind> shards;
  RETURN_IF_ERROR(objects_->List(AddressOf(kind, block).Folder(), [&](const ObjectInfo& file) {
    const std::optional<ShardAddress> address = ShardAddress::Parse(file.path);
    if (!address || address->shard_class != kind.shard_class ||
        address->writer.kv_heads.end > kind.model_kv_heads) {
      return;
    }
    ShardKind& shard = shards.emplace_back(kind);
    shard.writer = address->writer;
    shard.numerics_id = address->numerics_id;
  }));
  return shards;
}

absl::StatusOr<ShardStore::Loaded> ShardStore::Load(const ShardKind& kind,
                                                    const BlockIdentity& block, Reuse reuse,
                                                    std::span<std::byte> payload) {
  HeadAssembler assembler([&](const ShardKind& shard, std::span<std::byte> out) {
    absl::Status status = ReadVerified(shard, block, out);
    if (absl::IsDataLoss(status)) options_.report({.corrupt = status});
    return status;
  });
  std::atomic<bool>& list_first = list_first_[static_cast<int>(kind.shard_class)];
  if (!list_first && assembler.Assemble(kind, {kind}, payload)) return Loaded();

  const absl::StatusOr<std::vector<ShardKind>> shards = ListShards(kind, block);
  list_first = shards.ok() && !ContainsShard(*shards, kind);
  RETURN_IF_ERROR(shards.status());
  if (assembler.Assemble(kind, WithNumericsOf(kind, *shards), payload)) {
    return Loaded{.needs_repair = !assembler.damaged().empty()};
  }
  if (reuse == Reuse::kAny && assembler.Assemble(kind, *shards, payload)) {
    return Loaded{.exact = false};
  }
  return assembler.failure();
}

absl::StatusOr<bool> ShardStore::Save(const ShardKind& kind, const BlockIdentity& block,
                                      std::span<const std::byte> payload) {
  ASSIGN_OR_RETURN(std::vector<ShardKind> shards, ListShards(kind, block));
  // The buffer is not initialised, so it costs nothing when there is no file to read.
  const auto buffer = std::make_unique_for_overwrite<std::byte[]>(payload.size());
  const std::span<std::byte> scratch(buffer.get(), payload.size());
  if (ContainsShard(shards, kind)) {
    absl::Status found = ReadVerified(kind, block, scratch);
    if (found.ok() || absl::IsUnimplemented(found)) return false;
    if (!absl::IsNotFound(found) && !absl::IsDataLoss(found)) return found;
    RETURN_IF_ERROR(Write(kind, block, payload));
    return true;
  }

  // The overlapping shards of this size's other ranks do not count. So what a group writes does not
  // depend on which rank is first, and each rank finds a shard of its own with one request.
  std::erase_if(shards, [&](const ShardKind& shard) {
    return shard.numerics_id != kind.numerics_id || shard.writer.tp_size == kind.writer.tp_size;
  });
  HeadAssembler assembler([&](const ShardKind& shard, std::span<std::byte> out) {
    return ReadVerified(shard, block, out);
  });
  const bool covered = assembler.Assemble(kind, std::move(shards), scratch);
  if (!covered) RETURN_IF_ERROR(Write(kind, block, payload));
  ASSIGN_OR_RETURN(const bool repaired, RepairDamaged(assembler, block));
  return !covered || repaired;
}

// A damaged shard may span the heads of several ranks. Each of them lists the block after its own
// write, so the last to write finds all the heads.
absl::StatusOr<bool> ShardStore::RepairDamaged(HeadAssembler& assembler,
                                               const BlockIdentity& block) {
  bool wrote = false;
  // The loop is over a copy, because assembling may find more damage.
  for (const ShardKind& damaged : std::vector(assembler.damaged())) {
    ASSIGN_OR_RETURN(std::vector<ShardKind> shards, ListShards(damaged, block));
    std::vector<std::byte> payload(damaged.PayloadBytes());
    if (!assembler.Assemble(damaged, WithNumericsOf(damaged, std::move(shards)), payload)) continue;
    RETURN_IF_ERROR(Write(damaged, block, payload));
    wrote = true;
  }
  return wrote;
}

absl::Status ShardStore::Write(const ShardKind& kind, const BlockIdentity& block,
                               std::span<const std::byte> payload) {
  const std::string header = ShardHeader(kind, block, payload);
  const std::string_view parts[] = {header, BytesOf(payload), BytesOf(std::span(block.tokens))};
  const size_t overhead = header.size() + parts[2].size();
  // The quota counts the shards of the whole group, for a whole round if its ranks take turns.
  // Other ranks' headers may hold longer numbers, so a sixteenth is added for them.
  const uint64_t group_bytes =
      payload.size() / kind.writer.kv_heads.size() * kind.group_kv_heads * kind.turns() +
      overhead * kind.writer.tp_size * 17 / 16;
  // A hit needs all earlier blocks too, but only in a class that keeps the whole prefix.
  const int blocks_needed = RetentionOf(kind.shard_class) == Retention::kWholePrefix
                                ? block.start / kBlockTokens / kind.turns() + 1
                                : 1;
  RETURN_IF_ERROR(quota_.Spend(group_bytes, blocks_needed, [&] {
    return objects_->Put(AddressOf(kind, block).Path(), parts);
  }));
  options_.report({.written_bytes = payload.size() + overhead});
  return absl::OkStatus();
}

absl::StatusOr<bool> ShardStore::Refresh(const ShardKind& kind, const BlockIdentity& block) {
  ASSIGN_OR_RETURN(std::vector<ShardKind> shards, ListShards(kind, block));
  if (kind.numerics_id != kInexactNumerics) shards = WithNumericsOf(kind, std::move(shards));
  for (const ShardKind& shard : shards) objects_->Touch(AddressOf(shard, block).Path());
  return !ChooseCover(kind, shards).empty();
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
