#include "worker/tiers/peer_shards.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "base/status.h"
#include "cache_store/head_assembler.h"

namespace shardwell {
namespace {

// A fetch gets this long, and the time that its bytes take at this rate.
constexpr absl::Duration kFetchTimeout = absl::Seconds(5);
constexpr double kSlowestBytesPerSecond = 20e6;

// Returns the kind of the shards that `source` serves, where this rank's is `own`. Returns nothing
// if it serves none, or describes heads that the model lacks.
std::optional<ShardKind> KindOf(const rank::BlockSource& source, int cache_class, ShardKind own) {
  if (source.address().empty() || cache_class >= source.heads_size()) return std::nullopt;
  const Range heads{source.heads(cache_class).begin(), source.heads(cache_class).end()};
  if (heads.begin < 0 || heads.begin >= heads.end || heads.end > own.model_kv_heads) {
    return std::nullopt;
  }
  own.writer = {source.rank(), source.size(), heads};
  own.numerics_id = source.numerics_id();
  return own;
}

}  // namespace

absl::Status PeerShards::Read(std::span<const int> classes, const rank::Restore& restore,
                              const rank::Block& block, HostBlock& out) {
  const auto load = [&](int cache_class, ShardStore::Reuse reuse, std::span<std::byte> payload) {
    return Load(restore, block, cache_class, reuse, payload);
  };
  return kinds_.ReadBlock(classes, load, out).status();
}

absl::StatusOr<ShardStore::Loaded> PeerShards::Load(const rank::Restore& restore,
                                                    const rank::Block& block, int cache_class,
                                                    ShardStore::Reuse reuse,
                                                    std::span<std::byte> payload) {
  const ShardKind& own = kinds_.kind(cache_class);
  std::vector<ShardKind> shards;
  std::vector<const rank::BlockSource*> sources;
  for (const uint32_t index : block.sources()) {
    const rank::BlockSource& source = restore.sources(static_cast<int>(index));
    if (std::optional<ShardKind> kind = KindOf(source, cache_class, own)) {
      shards.push_back(*std::move(kind));
      sources.push_back(&source);
    }
  }
  ShardStore::Loaded loaded;
  HeadAssembler assembler([&](const ShardKind& shard, std::span<std::byte> out) -> absl::Status {
    const auto is_it = [&](const ShardKind& other) { return IsSameShard(other, shard); };
    const rank::BlockSource& source =
        *sources[std::ranges::find_if(shards, is_it) - shards.begin()];
    ASSIGN_OR_RETURN(const bool exact, FetchVerified(source, block, cache_class, shard, out));
    if (!exact && reuse == ShardStore::Reuse::kExact) return absl::NotFoundError("it is inexact");
    loaded.exact &= exact && shard.numerics_id == own.numerics_id;
    return absl::OkStatus();
  });
  if (assembler.Assemble(own, WithNumericsOf(own, shards), payload)) return loaded;
  if (reuse == ShardStore::Reuse::kAny && assembler.Assemble(own, shards, payload)) return loaded;
  return assembler.failure();
}

// Reads the shard of `kind` into `payload`, and returns whether its KV is that of its numerics id.
absl::StatusOr<bool> PeerShards::FetchVerified(const rank::BlockSource& source,
                                               const rank::Block& block, int cache_class,
                                               ShardKind kind, std::span<std::byte> payload) {
  rank::FetchShard request;
  request.set_tier(source.tier());
  request.set_cache_class(cache_class);
  *request.mutable_block() = block;
  request.mutable_block()->clear_pages();
  request.mutable_block()->clear_sources();
  const absl::Duration timeout =
      kFetchTimeout + absl::Seconds(static_cast<double>(payload.size()) / kSlowestBytesPerSecond);
  absl::StatusOr<rank::FetchedShard> shard =
      network_.Fetch(source.address(), std::move(request), timeout);
  absl::Status status = shard.status();
  size_t bytes = 0;
  if (shard.ok()) {
    if (shard->inexact()) kind.numerics_id = kInexactNumerics;
    bytes = shard->file().size();
    const auto file = ObjectInMemory({.size = bytes}, std::move(*shard->mutable_file()));
    status = ReadShard(*file, kind, IdentityOf(block), payload);
  }
  status = Annotate(status, absl::StrCat("the worker at ", source.address()));
  counters_.OnFetched(status, bytes);
  RETURN_IF_ERROR(status);
  return !shard->inexact();
}

}  // namespace shardwell
