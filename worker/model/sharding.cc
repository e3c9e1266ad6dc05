#include "worker/model/sharding.h"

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
      all_query_heads(config.num_heads),
      query_heads(Share(config.num_heads)) {}

Range Sharding::Share(int total) const { return ShareOf(total, rank, size); }

std::vector<Range> Sharding::SharesByRank(int total) const {
  std::vector<Range> shares(size);
  for (int r = 0; r < size; ++r) shares[r] = ShareOf(total, r, size);
  return shares;
}

KvShare Sharding::KvShareOf(int kv_heads) const {
  const int group = all_query_heads / kv_heads;
  const auto heads_of = [&](int r) {
    const Range queries = ShareOf(all_query_heads, r, size);
    return Range{queries.begin / group, CeilDiv(queries.end, group)};
  };
  KvShare share{.heads = heads_of(rank)};
  for (int head = share.heads.begin; head < share.heads.end; ++head) {
    share.groups.push_back({std::max(head * group, query_heads.begin) - query_heads.begin,
                            std::min((head + 1) * group, query_heads.end) - query_heads.begin});
  }
  for (int r = 0; r < size; ++r) {
    if (r > 0 && heads_of(r) == heads_of(r - 1)) continue;
    share.written_heads += heads_of(r).size();
    if (heads_of(r) == share.heads) share.writer = r;
  }
  return share;
}

}  // namespace shardwell
