// What each rank holds of a model, Megatron style. Splits may be uneven.
#ifndef SHARDWELL_WORKER_MODEL_SHARDING_H_
#define SHARDWELL_WORKER_MODEL_SHARDING_H_

#include <vector>

#include "base/types.h"
#include "model/model_config.h"

namespace shardwell {

// A rank's part of one class's KV heads.
struct KvShare {
  Range heads;  // Every head that its query heads read; other ranks may hold some too.
  // For each of them, the query heads here that read it, counted from the rank's first.
  std::vector<Range> groups;
  int writer = 0;         // The lowest rank with these very heads: it saves them.
  int written_heads = 0;  // Summed over all the ranks that save.
};

struct Sharding {
  // `size` has passed CheckTensorParallelSize.
  Sharding(const ModelConfig& config, int rank, int size);

  // Of `total` units or tokens.
  Range Share(int total) const;
  std::vector<Range> SharesByRank(int total) const;
  KvShare KvShareOf(int kv_heads) const;

  int rank;
  int size;
  int all_query_heads;
  Range query_heads;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_MODEL_SHARDING_H_
