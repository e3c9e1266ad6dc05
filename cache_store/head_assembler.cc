// Chooses the shards that cover a range of KV heads, and copies the heads out of them.
#include "cache_store/head_assembler.h"

#include <algorithm>
#include <cstring>
#include <string_view>
#include <tuple>

namespace shardwell {
namespace {

// Returns the shard to read `head` from, or null if none holds it. It prefers the shard that holds
// the most of the later heads of `kind`, then the smallest, then the shard of `kind` itself, and
// then one that is not inexact.
const ShardKind* FindBestShard(int head, const ShardKind& kind, std::span<const ShardKind> shards) {
  const auto best = std::ranges::min_element(shards, {}, [&](const ShardKind& shard) {
    const Range held = shard.writer.kv_heads;
    return std::tuple(held.begin > head, -std::min(held.end, kind.writer.kv_heads.end), held.size(),
                      !IsSameShard(shard, kind), shard.numerics_id == kInexactNumerics,
                      shard.writer, std::string_view(shard.numerics_id));
  });
  if (best == shards.end()) return nullptr;
  const Range held = best->writer.kv_heads;
  return held.begin <= head && head < held.end ? &*best : nullptr;
}

// Copies the KV heads that both kinds hold, in every array, from one payload to another.
void CopySharedHeads(const ShardKind& from_kind, std::span<const std::byte> from,
                     const ShardKind& to_kind, std::span<std::byte> to) {
  const Range from_heads = from_kind.writer.kv_heads;
  const Range to_heads = to_kind.writer.kv_heads;
  const Range heads{std::max(from_heads.begin, to_heads.begin),
                    std::min(from_heads.end, to_heads.end)};
  const std::vector<ShardArray> arrays = to_kind.Arrays();
  for (size_t i = 0; i < to_kind.layers.size() * arrays.size(); ++i) {
    const ShardArray& array = arrays[i % arrays.size()];
    for (int row = 0; row < array.rows_of_heads; ++row) {
      std::memcpy(&to[(heads.begin - to_heads.begin) * array.head_bytes],
                  &from[(heads.begin - from_heads.begin) * array.head_bytes],
                  heads.size() * array.head_bytes);
      to = to.subspan(to_heads.size() * array.head_bytes);
      from = from.subspan(from_heads.size() * array.head_bytes);
    }
  }
}

}  // namespace

bool IsSameShard(const ShardKind& a, const ShardKind& b) {
  return a.writer == b.writer && a.numerics_id == b.numerics_id;
}

std::vector<ShardKind> WithNumericsOf(const ShardKind& kind, std::vector<ShardKind> shards) {
  std::erase_if(shards, [&](const auto& shard) { return shard.numerics_id != kind.numerics_id; });
  return shards;
}

bool ContainsShard(std::span<const ShardKind> shards, const ShardKind& kind) {
  return std::ranges::any_of(shards, [&](const auto& shard) { return IsSameShard(shard, kind); });
}

std::vector<const ShardKind*> ChooseCover(const ShardKind& kind,
                                          std::span<const ShardKind> shards) {
  std::vector<const ShardKind*> cover;
  for (int head = kind.writer.kv_heads.begin; head < kind.writer.kv_heads.end;) {
    const ShardKind* best = FindBestShard(head, kind, shards);
    if (best == nullptr) return {};
    cover.push_back(best);
    head = best->writer.kv_heads.end;
  }
  return cover;
}

bool HeadAssembler::Assemble(const ShardKind& kind, std::vector<ShardKind> shards,
                             std::span<std::byte> payload) {
  std::erase_if(shards, [&](const ShardKind& shard) { return ContainsShard(failed_, shard); });
  std::vector<std::byte> source_payload;
  // The heads of `missing` are those that are yet to be read.
  for (ShardKind missing = kind; missing.writer.kv_heads.size() > 0;) {
    const std::vector<const ShardKind*> cover = ChooseCover(missing, shards);
    if (cover.empty()) return false;
    const ShardKind& source = *cover.front();
    // A shard is read whole, since each of its checksums covers all of its heads. It is read in
    // place only while `payload` holds nothing that a failure would spoil.
    const Range heads = kind.writer.kv_heads;
    const bool in_place = source.writer.kv_heads == heads && missing.writer.kv_heads == heads;
    source_payload.resize(in_place ? 0 : source.PayloadBytes());
    if (Read(source, in_place ? payload : source_payload)) {
      if (!in_place) CopySharedHeads(source, source_payload, kind, payload);
      missing.writer.kv_heads.begin = source.writer.kv_heads.end;
    }
    shards.erase(shards.begin() + (&source - shards.data()));
  }
  return true;
}

bool HeadAssembler::Read(const ShardKind& shard, std::span<std::byte> payload) {
  absl::Status status = read_(shard, payload);
  if (status.ok()) return true;
  failed_.push_back(shard);
  if (absl::IsDataLoss(status)) damaged_.push_back(shard);
  if (absl::IsNotFound(failure_)) failure_ = std::move(status);
  return false;
}

}  // namespace shardwell
