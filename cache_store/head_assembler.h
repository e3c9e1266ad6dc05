// Joins a range of KV heads from the shards of one block, whichever ranks wrote them.
#ifndef SHARDWELL_CACHE_STORE_HEAD_ASSEMBLER_H_
#define SHARDWELL_CACHE_STORE_HEAD_ASSEMBLER_H_

#include <cstddef>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "cache_store/format/shard.h"

namespace shardwell {

// Every ShardKind in this file is of one cache class of one model. So two of them differ only in
// their writers and numerics ids.

bool IsSameShard(const ShardKind& a, const ShardKind& b);
// Returns those of `shards` that have the numerics id of `kind`.
std::vector<ShardKind> WithNumericsOf(const ShardKind& kind, std::vector<ShardKind> shards);
// Returns whether `shards` has the shard of `kind` itself.
bool ContainsShard(std::span<const ShardKind> shards, const ShardKind& kind);

// Returns the fewest of `shards` that together hold the KV heads of `kind`, in the order of their
// heads. Returns none if some head is in no shard. The result points into `shards`.
std::vector<const ShardKind*> ChooseCover(const ShardKind& kind, std::span<const ShardKind> shards);

// Reads KV heads from the shards of one block. It remembers the shards that could not be read, and
// never tries one of them again. Not thread-safe.
class HeadAssembler {
 public:
  // Reads and verifies one whole shard. It fails as ReadShard does, or with NOT_FOUND.
  using Reader = std::function<absl::Status(const ShardKind& shard, std::span<std::byte> payload)>;

  explicit HeadAssembler(Reader read) : read_(std::move(read)) {}

  // Fills `payload` with the KV heads of `kind`, from one or more of `shards`, and returns whether
  // it could. It stops reading as soon as the shards that are left lack a head. After a failure the
  // contents of `payload` are unspecified.
  bool Assemble(const ShardKind& kind, std::vector<ShardKind> shards, std::span<std::byte> payload);

  // Returns why Assemble failed: the first error of a shard that exists, or else NOT_FOUND.
  const absl::Status& failure() const { return failure_; }
  // Returns the shards that have failed verification.
  const std::vector<ShardKind>& damaged() const { return damaged_; }

 private:
  // Calls `read_`, records any failure, and returns whether it succeeded.
  bool Read(const ShardKind& shard, std::span<std::byte> payload);

  const Reader read_;
  absl::Status failure_ = absl::NotFoundError("no shard has these heads");
  std::vector<ShardKind> failed_;
  std::vector<ShardKind> damaged_;  // These are in `failed_` too.
};

}  // namespace shardwell

#endif  // SHARDWELL_CACHE_STORE_HEAD_ASSEMBLER_H_
