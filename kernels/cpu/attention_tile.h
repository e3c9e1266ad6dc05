// The arithmetic of attention. A context is cut into splits at fixed absolute positions; each gives
// a partial softmax, and the partials are merged in order. Who computes which is up to the caller.
#ifndef SHARDWELL_KERNELS_CPU_ATTENTION_TILE_H_
#define SHARDWELL_KERNELS_CPU_ATTENTION_TILE_H_

#include <cstdint>
#include <span>

#include "base/types.h"
#include "kernels/cpu/paged_kv.h"

namespace shardwell::cpu {

// A split's scores for a tile of queries fit the L1 cache, and its keys and values the L2.
inline constexpr int kSplitTokens = 256;

struct Query {
  const float* vector;
  Range visible;  // Positions.
  float* out;
};

// One KV head of one sequence.
struct KvHead {
  const PagedKv* pool;
  const uint32_t* pages;
  const AttentionLayer* layer;
  int head;
};

// One split of a head, for queries that come in order of position.
struct SplitWork {
  const KvHead* kv;
  std::span<const Query> queries;
  int split;
};

// A partial is a row of floats: the weighted sum of values, then the highest score and the sum of
// weights. The sum is 0 if the query saw nothing.
inline int PartialFloats(const PagedKv& pool) { return pool.padded_dim() + 16; }

// Writes a partial per query, and meanwhile fetches the keys of what will likely come `next`.
// `scratch` holds kSplitTokens * padded_dim floats.
void AttendSplit(const SplitWork& work, const SplitWork& next, float* partials, float* scratch);

// Merges each query's partial of a later split into its running one.
void MergePartials(const PagedKv& pool, int queries, const float* later, float* running);

// Divides out the sum of weights.
void FinishPartials(const PagedKv& pool, std::span<const Query> queries, const float* partials);

}  // namespace shardwell::cpu

#endif  // SHARDWELL_KERNELS_CPU_ATTENTION_TILE_H_
