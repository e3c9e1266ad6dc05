// The arguments of every kernel: all that the host and the device share. A kernel is named by its
// struct's kName and, where it is a template, by a variant such as "/bfloat16".
#ifndef SHARDWELL_KERNELS_CUDA_RUNTIME_PARAMS_H_
#define SHARDWELL_KERNELS_CUDA_RUNTIME_PARAMS_H_

#include <cstddef>
#include <cstdint>

#include "base/types.h"
#include "kernels/views.h"
#include "model/mlp.h"

namespace shardwell::cuda {

// Rows of matrices and views are padded with zeros to a multiple of this: 128 bytes or more.
inline constexpr int kRowAlignment = 64;

// The threads of a block, in the kernels that give a thread to each small piece of work.
inline constexpr int kPlainThreads = 256;
// The elements that such a thread takes at once.
inline constexpr int kOctet = 8;

struct UploadPiece {
  const std::byte* from;  // Pinned host memory, aligned to 16 bytes.
  std::byte* to;
  int bytes;
};

// A block for each piece.
struct UploadParams {
  static constexpr char kName[] = "upload";
  const UploadPiece* pieces;
};

// Strides are in 32-bit words. A thread for each word.
struct CopyRowsParams {
  static constexpr char kName[] = "copy_rows";
  const uint32_t* from;
  size_t from_stride;
  uint32_t* to;
  size_t to_stride;
  RowMoves moves;
  int words;
};

// A block for each token.
struct EmbedParams {
  static constexpr char kName[] = "embed";
  const void* table;
  const float* scales;  // By row, for the variant "/int8".
  size_t table_stride;
  Range held;
  const TokenId* tokens;
  View out;
};

// A block for each token.
struct AnglesParams {
  static constexpr char kName[] = "angles";
  const int32_t* positions;
  const float* frequencies;
  float amplitude;
  View out;
};

// A block for each token.
struct NormParams {
  static constexpr char kName[] = "add_and_norm";
  View delta;
  View residual;
  NormStep step;
  View out;
};

// A thread for each octet of `out`.
struct GateParams {
  static constexpr char kName[] = "gate";
  Activation activation;
  View gate_up;
  View out;
};

// A thread for each octet.
struct CapParams {
  static constexpr char kName[] = "cap_logits";
  float cap;
  View logits;
};

// A thread for each octet of `out`.
struct SpreadParams {
  static constexpr char kName[] = "spread_logits";
  View in;
  const int32_t* columns;
  View out;
};

inline constexpr int kSmallGemmRows = 16;
inline constexpr int kSmallGemmOutputs = 16;

// As GemmProblem, for up to kSmallGemmRows rows. A block for each kSmallGemmOutputs outputs.
struct SmallGemmParams {
  static constexpr char kName[] = "small_gemm";
  const void* weights;  // No kernel before this one may still be writing them.
  const void* bias;     // Of the weights' type; null for none.
  View in;
  View out;
};

// out = the sum of `parts` arrays, in fp32 and in order. A thread for each octet.
struct SumParams {
  static constexpr char kName[] = "sum_parts";
  const void* from;  // [part][count]
  void* out;
  int parts;
  int count;
};

// One layer's pages. Each tensor is [page][head][token][padded_dim], and the padding stays zero.
struct LayerPages {
  void* keys;
  void* values;  // The same as `keys` under CacheLayout::kK.
  int heads;
  int head_dim;
  int padded_dim;  // 64, 128, 256 or 512.
};

// padded_dim / 16 threads for each query head and each KV head of each token.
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
};

// Between the pool and the canonical order. A block for each page of each tensor.
struct MovePagesParams {
  static constexpr char kName[] = "move_pages";
  LayerPages pool;       // `keys` is the first tensor of all.
  size_t tensor_stride;  // In elements.
  uint16_t* packed;
  uint32_t pages[kPagesPerBlock];
  int count;
  bool to_pool;
};

// Fills a matrix so that the products in a row of weights times a row of inputs mostly cancel. What
// is left then depends on the order of summation. A block for each row.
struct FillProbeParams {
  static constexpr char kName[] = "fill_probe";
  View out;
  bool is_weights;  // Otherwise all rows are the same.
};

// Sets `differs` if a row is not `expected`, to the bit. A block for each row.
struct CompareRowsParams {
  static constexpr char kName[] = "compare_rows";
  const uint32_t* rows;
  const uint32_t* expected;
  int words;  // Also the stride.
  int* differs;
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_RUNTIME_PARAMS_H_
