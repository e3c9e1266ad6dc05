#include "worker/model/sharding.h"

#include <algorithm>

namespace shardwell {

Sharding::Sharding(const ModelConfig& config, int rank, int size, bool expert_parallel,
                   bool cuts_between_groups)
    : rank(rank),
      size(size),
      all_query_heads(config.num_heads),
      query_heads(Share(config.num_heads)),
      whole_experts(expert_parallel && config.expert_size > 0),
      cuts_between_groups(cuts_between_groups) {}

// A cut inside a group makes the groups smaller, and their scales more numerous. So the shares are
// made of the largest pieces that leave them nearly even.
Shares Sharding::MlpSharesOf(int total) const {
  if (!cuts_between_groups || total < kMinGroupSize * size) return SharesOf(total);
  const Shares finest = SharesOf(total / kMinGroupSize, kMinGroupSize);
  const int tolerable = finest.widest() + finest.widest() / 32;
  for (int width = kMaxGroupSize; width > kMinGroupSize; width /= 2) {
    const Shares shares = SharesOf(total / width, width);
    if (shares.total() == total && shares.units >= size && shares.widest() <= tolerable)
      return shares;
  }
  return finest;
}

KvShare Sharding::KvShareOf(int kv_heads) const {
  const int queries_per_kv_head = all_query_heads / kv_heads;
  const auto kv_heads_of = [&](int r) {
    const Range queries = SharesOf(all_query_heads).Of(r);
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

KvShare Sharding::ShareOf(const CacheClass& cache_class) const {
  const int heads = cache_class.arrays[0].heads;
  if (IsPaged(cache_class.retention)) return KvShareOf(heads);
  return {.heads = Share(heads), .writer = rank, .written_heads = heads};
}

}  // namespace shardwell
