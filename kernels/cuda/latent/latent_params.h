// The arguments of the kernels of latent attention. kernels/latent_attention.h has their
// arithmetic. Every width is a multiple of kOctet, so rows move in whole chunks.
#ifndef SHARDWELL_KERNELS_CUDA_LATENT_LATENT_PARAMS_H_
#define SHARDWELL_KERNELS_CUDA_LATENT_LATENT_PARAMS_H_

#include <cstddef>
#include <cstdint>

#include "kernels/latent_layout.h"
#include "kernels/views.h"

namespace shardwell::cuda {

// The widest latent and rotated part that a tile in shared memory holds.
inline constexpr int kMaxLatentDim = 512;
inline constexpr int kMaxLatentRope = 64;
// A thread block of attention takes a *tile* of one token's heads, and its keys this many at a
// time.
inline constexpr int kLatentTileHeads = 16;
inline constexpr int kLatentTileKeys = 32;

// A query's keys are cut into *parts*, which are attended to separately and merged in order. The
// cuts depend only on the number of keys. So the bits are the same whether one thread block takes
// all parts, or each has its own.
inline constexpr int kMaxLatentParts = 32;
inline constexpr int kMinLatentPartKeys = 128;
constexpr int LatentPartKeys(int keys) {
  const int even = RoundUp(CeilDiv(keys, kMaxLatentParts), kLatentTileKeys);
  return even > kMinLatentPartKeys ? even : kMinLatentPartKeys;
}

// What the kernels that read or write the cache are given.
struct LatentWork {
  LatentShape shape;
  BatchView batch;
  const int32_t* sequences;  // Each token's sequence, even if the token writes nothing.
  int32_t* chosen;           // Each token has shape.top_groups entries.
  CachedRows cache;
};

// The launch has a warp for each row.
struct LatentNormParams {
  static constexpr char kName[] = "latent_norm";
  View in;
  RowNorm norm;
  View out;
};

// The launch has a thread for each pair of each head of each row.
struct LatentRotateParams {
  static constexpr char kName[] = "latent_rotate";
  View angles;
  bool interleaved;
  int heads;
  View rows;
};

// The launch has a thread for each octet of each token's two rows.
struct LatentStoreParams {
  static constexpr char kName[] = "latent_store";
  LatentWork work;
  View first;
  View second;
  // Whether a number in `first` that is not finite is stored as zero, with NaN in `second` instead.
  // FlashInfer's kernel would spread such a latent to the rows that have it masked.
  bool moves_nans;
};

// A warp of MatMulHeads computes this many rows, by this many outputs of one head.
inline constexpr int kHeadProductRows = 16;
inline constexpr int kHeadProductOutputs = 32;

// The launch has a warp for each such piece of `out`.
struct MultiplyHeadsParams {
  static constexpr char kName[] = "multiply_heads";
  const void* weights;  // This is [head][padded_outputs][padded_inputs].
  int padded_outputs;
  int padded_inputs;
  int heads;
  View in;
  View out;
};

// The launch has a thread for each dimension of each token's key.
struct PoolKeysParams {
  static constexpr char kName[] = "pool_keys";
  LatentWork work;
  const float* offsets;
};

// A thread loads this many orders at once.
inline constexpr int kChunkOrders = 4;

// The tokens from `first_token` on, which choose together. Each has a row of `orders`.
struct IndexerWave {
  int first_token;
  uint32_t* orders;  // This has OrderOfScore for each group.
  size_t stride;     // This is a multiple of kChunkOrders.
};

// A thread block scores this many groups at a time.
inline constexpr int kScoredBlockGroups = 128;

// The launch has `token_blocks` thread blocks for each token of the wave.
struct ScoreGroupsParams {
  static constexpr char kName[] = "score_groups";
  LatentWork work;
  IndexerWave wave;
  int token_blocks;
  View queries;
  View weights;
};

// Fills in work.chosen. The launch has a thread block for each token of the wave.
struct ChooseGroupsParams {
  static constexpr char kName[] = "choose_groups";
  LatentWork work;
  IndexerWave wave;
};

// Lists the tokens whose KV is *split*: each of their parts has its own thread block. Each such
// token has a *slot* for the results of its parts.
struct LatentSplits {
  static constexpr int32_t kNone = -1;

  int slots;                   // If this is zero, no token is split, and the arrays are not read.
  int parts;                   // The most that any query has.
  const int32_t* slot_tokens;  // Each slot's token, or kNone.
  const int32_t* token_slots;  // Each token's slot, or kNone. Padding has no entry.
  // The results, as [slot][head][part][floats()]. A result has the outputs before their division,
  // then the highest score, and then the sum of the weights.
  float* partials;

  static constexpr int floats(const LatentShape& shape) { return shape.latent_dim + 2; }
};

// The launch has a thread block for each tile of each token, which does nothing if the token is
// split. It then has one for each part of each tile of each slot.
struct LatentAttendParams {
  static constexpr char kName[] = "latent_attend";
  LatentWork work;
  View rotated;
  View queries;
  LatentSplits splits;
};

// Merges the partials into `out`. The launch has a thread for each column of `out`, for each slot.
struct LatentMergeParams {
  static constexpr char kName[] = "latent_merge";
  LatentWork work;
  LatentSplits splits;
  View out;
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_LATENT_LATENT_PARAMS_H_
