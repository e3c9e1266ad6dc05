// The arguments of the Hopper kernels that come from FlashInfer and CUTLASS. Our planners fill
// them, native/ passes them on unchanged, and the emulator's stand-ins read them as the libraries
// do. Names are the libraries' own where they have one. All pointers are to device memory, strides
// count elements, and activations and KV are bfloat16.
//
// None of these kernels waits for the one before it, so none is launched early.
#ifndef SHARDWELL_KERNELS_CUDA_RUNTIME_LIBRARY_CALLS_H_
#define SHARDWELL_KERNELS_CUDA_RUNTIME_LIBRARY_CALLS_H_

#include <cstddef>
#include <cstdint>

namespace shardwell::cuda {

// The work of FlashInfer's paged prefill kernel. It has a thread block for each multiprocessor, and
// block b does the items from work_indptr[b] up to work_indptr[b + 1]. The other arrays have an
// entry for each item, which is one query head of one tile of a request's tokens.
struct PrefillWork {
  const int32_t* work_indptr;
  const int32_t* qo_tile_indices;
  const int32_t* head_indices;
  const int32_t* batch_indices;  // The kernel loads these, but standard attention ignores them.
  const int32_t* qo_indptr;      // The request's first token in the batch.
  const int32_t* qo_lens;        // Its number of tokens, which are the last of its context.
  const int32_t* kv_indptr;      // Its first entry in PrefillCall::kv_indices.
  const int32_t* kv_lens;        // The length of its context.
};

// Causal attention by BatchPrefillWithPagedKVCacheDispatched, in its variant with a window.
//
// The kernel multiplies masked values by zero, so every value in an item's context must be finite.
// It also has a fault: when an item's window lets it skip the first tiles of the context, it still
// takes tile 0's values for the first tile that it does not skip. So an item's context must start
// less than two tiles before its window does.
struct PrefillCall {
  static constexpr int kTileTokens = 128;
  // The kernel is compiled for these sizes of head.
  static constexpr bool HasHeadDim(int dim) { return dim == 128 || dim == 256; }
  static constexpr int TileKeys(int head_dim) { return head_dim == 128 ? 96 : 32; }

  int head_dim;
  int tokens;  // The rows of `queries` and of `out`.
  int query_heads;
  int kv_heads;  // This must divide query_heads.
  const void* queries;
  int64_t query_stride;  // From one token to the next. A token's heads lie side by side.
  void* out;
  int64_t out_stride;
  // These two are [page][KV head][token][dimension], with kPageTokens tokens in a page.
  const void* keys;
  const void* values;
  const int32_t* kv_indices;  // Page numbers.
  float sm_scale;             // It does not include log2(e).
  int window_left;            // A query sees this many keys before its own.
  PrefillWork work;
};

// The work of FlashInfer's MLA kernel. A token's heads are *packed* as rows: row r is head r %
// heads of token r / heads. A *cluster* of thread blocks takes kTileRows rows for each of its
// blocks. Cluster c does the items from work_indptr[c] up to work_indptr[c + 1].
struct MlaWork {
  const int32_t* work_indptr;
  // These have an entry for each item. The first four describe its request, as in PrefillWork.
  const int32_t* q_indptr;
  const int32_t* q_len;
  const int32_t* kv_indptr;
  const int32_t* kv_len;
  const int32_t* q_start;   // The item's first packed row in the request.
  const int32_t* kv_start;  // Its keys start at a multiple of kTileKeys.
  const int32_t* kv_end;
  // Its first row in the partial results, or -1 if it writes the output itself.
  const int32_t* partial_indptr;
  // These have an entry for each thread block. When all items are done, it merges the batch's
  // packed rows from merge_start up to merge_end. The first of them has its parts in the partial
  // results at merge_partial_start and then at every merge_partial_stride, up to merge_partial_end.
  const int32_t* merge_start;
  const int32_t* merge_end;
  const int32_t* merge_partial_start;
  const int32_t* merge_partial_end;
  const int32_t* merge_partial_stride;
};

// Causal latent attention by BatchMLAPageAttentionHopper. It is a cooperative launch, so it may
// have no more thread blocks than the GPU has multiprocessors.
//
// Every latent in an item's context must be finite. The kernel rounds down when it counts the
// tokens that a cluster's rows reach, so it may lose the last key of a token whose heads are cut by
// the end of those rows. Offsets other than a page's have 32 bits.
struct MlaCall {
  static constexpr int kLatentDim = 512;
  static constexpr int kRopeDim = 64;
  static constexpr int kTileRows = 64;
  static constexpr int kTileKeys = 64;

  int cluster_blocks;
  int clusters;
  int heads;
  // The absorbed queries, whose heads lie side by side. The outputs replace them: a thread block
  // writes only the rows that it has loaded, and merges only after all loads.
  void* queries;
  uint32_t query_stride;
  const void* rotated_queries;
  uint32_t rotated_stride;
  // These two are [page][token][dimension], with kPageTokens tokens in a page.
  const void* latents;
  const void* rotated_keys;
  uint32_t page_stride;
  const int32_t* kv_indices;
  float sm_scale;
  void* partial_out;   // [row][kLatentDim]
  float* partial_lse;  // For each row, the base-2 logarithm of its softmax's denominator.
  MlaWork work;
};

// With block scales, this many inputs share a scale, and in the weights so do this many outputs.
inline constexpr int kScaleBlock = 128;

// The sizes of one product of a grouped GEMM: out [m, n] = in [m, k] * transpose(weights [n, k]).
struct GroupShape {
  int32_t m;
  int32_t n;
  int32_t k;
};

// The arrays of a grouped GEMM, which have an entry for each group. Rows are contiguous, and are
// aligned to 16 bytes. Only FP8 uses the last two.
struct GroupArrays {
  GroupShape* shapes;
  const void** in;
  int64_t* in_strides;
  const void** weights;
  int64_t* weight_strides;
  void** out;
  int64_t* out_strides;
  // A group's scales are [k / kScaleBlock][m] and [k / kScaleBlock][n / kScaleBlock], with no
  // padding. CUTLASS also takes arrays of layouts, but ignores them and derives these from
  // `shapes`.
  const float** in_scales;
  const float** weight_scales;
};

// CUTLASS's grouped GEMM, with tiles of 128 by 128 and no split sums. The host does not know the
// shapes, so a CUDA graph of it is valid for any. A group may have no rows.
struct GroupedGemmCall {
  // The kernel keeps four TMA descriptors for each multiprocessor in its workspace.
  static constexpr size_t kWorkspaceBytes = size_t{256} << 10;

  bool is_fp8;  // Whether `in` and `weights` are FP8 with block scales. k is then whole blocks.
  int groups;
  int multiprocessors;
  GroupArrays arrays;
  void* workspace;
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_RUNTIME_LIBRARY_CALLS_H_
