// The plan that the attention planner makes, and the arguments of the attention kernels.
//
// The query heads that read one KV head are packed as rows: row r of a sequence is query head r %
// group_size, within the group, of token r / group_size. A *strip* is as many consecutive rows as
// one thread block takes (FlashInfer's query tile), and a *tile* is as many keys as it takes at
// once (FlashInfer's KV tile). Tiles start at multiples of their size, in every kernel.
//
// The *wide* kernel has long strips, for prefill. The *narrow* kernel has strips of 16 rows, for
// decode and for verifying drafts. A long context may be split into *parts* for different thread
// blocks (split-KV). In the narrow kernel, the thread block that finishes a strip's last part
// merges the partial results, so a decode step takes one launch. The wide kernel has too many rows
// for that, and leaves them to the merge kernel.
#ifndef SHARDWELL_KERNELS_CUDA_ATTENTION_ATTENTION_PARAMS_H_
#define SHARDWELL_KERNELS_CUDA_ATTENTION_ATTENTION_PARAMS_H_

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/pages/page_params.h"
#include "kernels/cuda/runtime/params.h"

namespace shardwell::cuda {

inline constexpr int kAttentionThreads = 128;

// These return the keys in a tile and the rows in a strip. With these sizes, a thread block's
// queries and two stages of keys and values take at most 96 KiB, which every GPU from sm_80 on can
// give it.
constexpr int TileKeys(int padded_dim) { return padded_dim <= 128 ? 64 : 8192 / padded_dim; }
constexpr int StripRows(int padded_dim, bool wide) { return wide ? 2 * TileKeys(padded_dim) : 16; }

// In deterministic mode, every row's context is split at multiples of this many keys, and the parts
// are merged in order. The bits are the same whether one thread block does that as it goes or the
// parts are merged afterwards.
inline constexpr int kSplitKeys = 512;
// The floats in which a thread block that merges as it goes keeps its total, in global memory. Each
// thread has up to 128 outputs, and the RowStats of up to four rows.
inline constexpr int kCarryFloats = (128 + 8) * kAttentionThreads;

// A length greater than any context. It is the window of a full layer, and the value of
// `split_keys` when there are no fixed splits.
inline constexpr int kUnbounded = 1 << 30;

// Returns a KV head's entry of `scales`, which may be null.
constexpr float ScaleOfHead(const float* scales, int kv_head) {
  return scales != nullptr ? scales[kv_head] : 1;
}

// One strip and a range of its keys. An item makes one piece of work for each KV head.
struct alignas(16) AttentionItem {
  int sequence;
  // These three describe the strip's first row: its token's index in the batch, that token's
  // position, and its query head within the group.
  int token;
  int position;
  int head_in_group;
  int rows;
  // The positions to attend to, of which there is at least one. No other key or page-table entry is
  // read.
  Range keys;
  // The index of the item's first row in Partials, where its results go by KV head and then by row.
  // It is -1 if the item has the strip's whole context, and so writes the output itself.
  int partial;
  int first_merge;  // If the item is a part, this is the index of its first row's MergeItem.
};

// A row whose parts are to be merged, once for each KV head.
struct MergeItem {
  int token;
  int head_in_group;
  int partial;  // The row's index in Partials, for its first part and the first KV head.
  int rows;     // The number of rows in the row's strip.
  int parts;
};

// The counts of a plan, in device memory. Index 0 of each array is for the narrow kernel, and index
// 1 for the wide one.
struct PlanHeader {
  int items[2];
  // Counts the pieces of work that thread blocks have claimed after their first. The last claim
  // resets it to zero.
  int taken[2];
  Range wide_merges;  // The MergeItems that are left to the merge kernel.
};

// The state of a row's online softmax: its highest scaled score so far, and the sum of exp2(score -
// max_score). FlashAttention calls these m and l.
struct alignas(8) RowStats {
  float max_score;
  float sum;
};

// The results of the parts of split rows. The values are not yet divided by their sums.
struct Partials {
  float* values;  // [row][padded_dim]
  RowStats* stats;
};

// The arguments of AttentionKernels::RotateAndStore. The launch has padded_dim / 16 threads for
// each query head and each KV head of each token.
struct RotateParams {
  static constexpr char kName[] = "rotate_and_store";
  BatchView batch;
  View angles;
  View qkv;
  LayerPages pages;
  int query_heads;
  const float* query_norm;
  const float* key_norm;
  bool norms_values;
  float epsilon;
  Rotation rotation;
  // Here and below, these have the scale of each KV head of an FP8 pool. Null means scales of 1.
  const float* key_scales;
  const float* value_scales;
};

// Says how the parts of split rows are merged. These are also the arguments of the merge kernel,
// which may be launched with any number of thread blocks.
struct MergeParams {
  static constexpr char kName[] = "merge";
  PlanHeader* header;
  const MergeItem* merges;
  const Range* groups;  // For each KV head, the query heads that read it.
  LayerPages pages;
  Partials partials;
  View out;
  const float* value_scales;
  const float* sinks;  // As in AttentionLayer.
};

// The arguments of the narrow and the wide kernel. They are persistent kernels: any number of
// thread blocks may be launched, and each claims work until none is left.
struct AttentionParams : MergeParams {
  static constexpr char kName[] = "attend";
  const AttentionItem* items;
  int group_size;  // The size of the largest of `groups`.
  const uint32_t* page_tables;
  size_t table_stride;
  View queries;
  float scale;  // The layer's softmax scale times log2(e).
  const float* key_scales;
  int window;
  int first_key;
  // Under CacheLayout::kK, these three say how the keys are computed from the values. For any
  // other layer, rotation.pairs is 0.
  Rotation rotation;
  const float* key_norm;
  View key_angles;
  int split_keys;  // This is kSplitKeys or kUnbounded. It must be a power of two.
  // Scratch space of kCarryFloats for each thread block. It is unused if split_keys is kUnbounded.
  float* carry;
  // For each MergeItem that starts a narrow strip, and each KV head, the number of parts that have
  // finished. It is zero between launches.
  int* finished_parts;
};

// One page of a sequence's context.
struct ContextPage {
  int sequence;
  int entry;  // Its index in the sequence's page table.
};

// Finds where the contexts of a library's items start in the page tables, whose stride the planners
// do not know. The launch has a thread for each item that there may be.
struct LocateContextsParams {
  static constexpr char kName[] = "locate_contexts";
  const int32_t* count;
  const ContextPage* first_pages;
  size_t table_stride;
  int32_t* kv_indptr;
};

// Copies some pages of an FP8 pool to the pages of a bfloat16 one, in order, and multiplies them by
// their scales. A NaN becomes a finite number, and makes its token's key NaN. The launch has a
// thread for each octet of the copied keys.
struct WidenPagesParams {
  static constexpr char kName[] = "widen_pages";
  const ContextPage* pages;
  int count;
  const uint32_t* page_tables;
  size_t table_stride;
  LayerPages from;
  LayerPages to;
  const float* key_scales;
  const float* value_scales;
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_ATTENTION_ATTENTION_PARAMS_H_
