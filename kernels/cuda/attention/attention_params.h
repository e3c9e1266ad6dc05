// What the attention planner and the attention kernels share.
//
// A KV head's query heads are packed as rows: row r of a sequence is head r % group of token
// r / group. A *strip* is as many consecutive rows as one block takes, and a *tile* is as many keys
// as it takes at once. Tiles start at multiples of their size, in every kernel.
#ifndef SHARDWELL_KERNELS_CUDA_ATTENTION_ATTENTION_PARAMS_H_
#define SHARDWELL_KERNELS_CUDA_ATTENTION_ATTENTION_PARAMS_H_

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/runtime/params.h"

namespace shardwell::cuda {

inline constexpr int kAttentionThreads = 128;

// With these, a block's queries and two stages of keys and values take at most 96 KiB, which every
// GPU from sm_80 on can give it.
constexpr int TileKeys(int padded_dim) { return padded_dim <= 128 ? 64 : 8192 / padded_dim; }
constexpr int StripRows(int padded_dim, bool wide) { return wide ? 2 * TileKeys(padded_dim) : 16; }

// When deterministic, every row's context is cut at multiples of this, and the parts are folded in
// order: by the block itself, or by the merge kernel, with the same bits.
inline constexpr int kSplitKeys = 512;
// What a block that folds keeps in global memory between two splits.
inline constexpr int kCarryFloats = (128 + 8) * kAttentionThreads;

// More than any context: the window of a layer that has none, and the split that never ends.
inline constexpr int kUnbounded = 1 << 30;

// One strip against some of its keys. Each KV head makes one piece of work of it.
struct alignas(16) AttentionItem {
  int sequence;
  // The first row: its token's index in the batch, that token's position, and its head.
  int token;
  int position;
  int head;
  int rows;
  Range keys;   // Not empty. No other key or page-table entry is read.
  int partial;  // Where its rows go among the partial results, by KV head and row; -1 if whole.
};

// A row whose parts are to be folded, for each KV head.
struct MergeItem {
  int token;
  int head;
  int partial;  // Of its first part and first KV head.
  int rows;     // Of its strip.
  int parts;
};

// The start of a plan. The arrays are indexed by `wide`.
struct PlanHeader {
  int items[2];
  int taken[2];  // Work handed out beyond each block's first. The merge kernel zeroes it.
  int merges;
};

// A softmax that is not yet normalised: its highest score (in powers of two), and its sum.
struct alignas(8) RowStats {
  float top;
  float sum;
};

struct Partials {
  float* values;  // [row][padded_dim]
  RowStats* stats;
};

// Any number of blocks: they share out the work.
struct AttentionParams {
  static constexpr char kName[] = "attend";
  PlanHeader* header;
  const AttentionItem* items;
  const Range* groups;
  int group;  // The largest.
  const uint32_t* page_tables;
  size_t table_stride;
  LayerPages pages;
  View queries;
  View out;
  float scale;  // Times log2(e).
  int window;
  int first_key;
  // How a kK layer's keys follow from its values. No pairs for any other layer.
  Rotation rotation;
  const float* key_norm;
  View key_angles;
  int split_keys;  // A power of two.
  Partials partials;
  float* carry;  // kCarryFloats for each block, unless split_keys is kUnbounded.
};

// Any number of blocks.
struct MergeParams {
  static constexpr char kName[] = "merge";
  PlanHeader* header;
  const MergeItem* merges;
  const Range* groups;
  LayerPages pages;
  Partials partials;
  View out;
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_ATTENTION_ATTENTION_PARAMS_H_
