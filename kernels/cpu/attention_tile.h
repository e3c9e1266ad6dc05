// The arithmetic of attention on the CPU, as in FlashDecoding. A context is cut into "splits" at
// fixed absolute positions. Each split gives each query a partial softmax, called a "partial", and
// a query's partials are merged in order. So the bits do not depend on which thread computes which
// split, and the caller is free to choose.
#ifndef SHARDWELL_KERNELS_CPU_ATTENTION_TILE_H_
#define SHARDWELL_KERNELS_CPU_ATTENTION_TILE_H_

#include <cstdint>
#include <span>

#include "base/types.h"
#include "kernels/cpu/paged_kv.h"

namespace shardwell::cpu {

// The number of positions in a split. At this size, a split's scores for a tile of queries fit in
// the L1 cache, and its keys and values fit in the L2.
inline constexpr int kSplitTokens = 256;

// One query head of one token.
struct Query {
  // The query's head_dim values, after RoPE.
  const float* vector;
  // The positions that the query attends to.
  Range visible;
  // Where the head_dim values of the result go.
  float* out;
  // The sink of the query's head, or null if it has none.
  const float* sink;
};

// Locates the keys and values of one KV head of one sequence, in one layer.
struct KvHead {
  const PagedKv* pool;
  // The sequence's page table.
  const uint32_t* pages;
  const AttentionLayer* layer;
  int head;
};

// One split of one KV head, and the queries that read it, in order of position.
struct SplitWork {
  const KvHead* kv;
  std::span<const Query> queries;
  // The split starts at position split * kSplitTokens.
  int split;
};

// Returns the size of one partial. A partial holds the weighted sum of values in padded_dim floats,
// then the highest score, and then the sum of the softmax weights, which is 0 if the query saw no
// position. It is padded to whole vectors.
inline int PartialFloats(const PagedKv& pool) { return pool.padded_dim() + PagedKv::kMaxLanes; }

// Returns the number of floats that AttendSplit needs as scratch memory for a layer: room for a
// split's keys if it derives them, and for its keys and values if it widens them from FP8.
inline size_t ScratchFloats(const PagedKv& pool, int layer) {
  const size_t tensor = size_t{kSplitTokens} * pool.padded_dim();
  if (pool.shape().dtype == DType::kFp8) return 2 * tensor;
  return pool.HasKeys(layer) ? 0 : tensor;
}

// Writes a partial for each query of `work`. Meanwhile it prefetches the keys of `next`, the work
// that will probably follow.
void AttendSplit(const SplitWork& work, const SplitWork& next, float* partials, float* scratch);

// Works likewise with bfloat16 dot products, which requires HasFastBf16() and a pool that
// TakesBf16Attention.
void AttendSplitInBf16(const SplitWork& work, const SplitWork& next, float* partials,
                       float* scratch);

inline constexpr int kBf16HeadGranule = 32;
inline constexpr int kMaxBf16HeadDim = 512;

// Returns whether bfloat16 holds the pool's numbers exactly, and its heads fill whole vectors.
inline bool TakesBf16Attention(const KvShape& shape) {
  return (shape.dtype == DType::kBF16 || shape.dtype == DType::kFp8) &&
         shape.head_dim % kBf16HeadGranule == 0 && shape.head_dim <= kMaxBf16HeadDim;
}

// Merges the partials of the next split, `incoming`, into those of the earlier splits, `merged`.
// Each array has one partial for each of `queries` queries.
void MergePartials(const PagedKv& pool, int queries, const float* incoming, float* merged);

// Divides each query's weighted sum by its sum of weights, applies the scale of the values, and
// writes the result to Query::out.
void FinishPartials(const KvHead& kv, std::span<const Query> queries, const float* partials);

}  // namespace shardwell::cpu

#endif  // SHARDWELL_KERNELS_CPU_ATTENTION_TILE_H_
