#include "worker/model/sharding.h"

#include <algorithm>

namespace shardwell {
namespace {

// Splits `total` into `size` consecutive ranges. The first `total % size` of them are longer by
// one.
Range ShareOf(int total, int rank, int size) {
  const auto start_of = [&](int r) { return r * (total / size) + std::min(r, total % size); };
  return {start_of(rank), start_of(rank + 1)};
}

}  // namespace

Sharding::Sharding(const ModelConfig& config, int rank, int size)
    : rank(rank),
      size(size),
      all_query_heads(config.num_heads),
      query_heads(Share(config.num_heads)) {}

Range Sharding::Share(int total) const { return ShareOf(total, rank, size); }

std::vector<Range> Sharding::SharesByRank(int total) const {
  std::vector<Range> shares(size);
  for (int r = 0; r < size; ++r) shares[r] = ShareOf(total, r, size);
  return shares;
}

KvShare Sharding::KvShareOf(int kv_heads) const {
  const int queries_per_kv_head = all_query_heads / kv_heads;
  const auto kv_heads_of = [&](int r) {
    const Range queries = ShareOf(all_query_heads, r, size);
    return Range{queries.begin / queries_per_kv_head, CeilDiv(queries.end, queries_per_kv_head)};
  };
  KvShare share{.heads = kv_heads_of(rank)};
  for (int head = share.heads.begin; head < share.heads.end; ++head) {
    share.groups.push_back(
        {std::max(head * queries_per_kv_head, query_heads.begin) - query_heads.begin,
         std::min((head + 1) * queries_per_kv_head, query_heads.end) - query_heads.begin});
  }
  for (int r = 0; r < size; ++r) {
    // A rank with the same KV heads as the rank before it is not a writer.
    if (r > 0 && kv_heads_of(r) == kv_heads_of(r - 1)) continue;
    share.written_heads += kv_heads_of(r).size();
    if (kv_heads_of(r) == share.heads) share.writer = r;
  }
  return share;
}

}  // namespace shardwell
