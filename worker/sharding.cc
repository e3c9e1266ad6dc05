#include "worker/sharding.h"

#include <algorithm>

namespace shardwell {
namespace {

// The first `total % size` ranks get one more.
Range ShareOf(int total, int rank, int size) {
  const auto edge = [&](int r) { return r * (total / size) + std::min(r, total % size); };
  return {edge(rank), edge(rank + 1)};
}

}  // namespace

Sharding::Sharding(const ModelConfig& config, int rank, int size)
    : rank(rank),
      size(size),
      query_heads(ShareOf(config.num_heads, rank, size)),
      mlp_units(ShareOf(config.intermediate_size, rank, size)) {
  const int group = config.num_heads / config.num_kv_heads;
  const auto kv_heads_of = [&](int r) {
    const Range queries = ShareOf(config.num_heads, r, size);
    return Range{queries.begin / group, CeilDiv(queries.end, group)};
  };
  kv_heads = kv_heads_of(rank);
  for (int head = kv_heads.begin; head < kv_heads.end; ++head) {
    groups.push_back({std::max(head * group, query_heads.begin) - query_heads.begin,
                      std::min((head + 1) * group, query_heads.end) - query_heads.begin});
  }
  for (int r = 0; r < size; ++r) {
    vocab_by_rank.push_back(ShareOf(config.vocab_size, r, size));
    if (r > 0 && kv_heads_of(r) == kv_heads_of(r - 1)) continue;
    written_kv_heads += kv_heads_of(r).size();
    if (kv_heads_of(r) == kv_heads) kv_writer = r;
  }
}

}  // namespace shardwell
