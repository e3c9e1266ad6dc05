// What each rank holds of a model, Megatron style. Splits may be uneven.
#ifndef SHARDWELL_WORKER_SHARDING_H_
#define SHARDWELL_WORKER_SHARDING_H_

#include <vector>

#include "base/types.h"
#include "checkpoint/model_config.h"

namespace shardwell {

struct Sharding {
  // `size` has passed CheckTensorParallelSize.
  Sharding(const ModelConfig& config, int rank, int size);

  int rank;
  int size;
  Range query_heads;
  Range kv_heads;  // Every head that those query heads read; other ranks may hold some too.
  // For each of kv_heads, the query heads here that read it, counted from query_heads.begin.
  std::vector<Range> groups;
  Range mlp_units;
  std::vector<Range> vocab_by_rank;

  int kv_writer = 0;         // The lowest rank with these very kv_heads: it saves them.
  int written_kv_heads = 0;  // Summed over all the ranks that save.

  Range vocab() const { return vocab_by_rank[rank]; }
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_SHARDING_H_
