// Non-owning views of a backend's memory. Only the backend may read through their pointers.
#ifndef SHARDWELL_KERNELS_VIEWS_H_
#define SHARDWELL_KERNELS_VIEWS_H_

#include <cstddef>
#include <cstdint>

#include "base/dtype.h"
#include "base/types.h"

namespace shardwell {

// A matrix of activations, with a row per token.
struct View {
  void* data = nullptr;
  int rows = 0;
  int cols = 0;
  size_t stride = 0;  // Elements from one row to the next.
  DType dtype = DType::kF32;

  void* At(int row, int col) const {
    return static_cast<std::byte*>(data) + (row * stride + col) * SizeOf(dtype);
  }
  // Of a float32 view.
  float* Row(int row) const { return static_cast<float*>(data) + row * stride; }

  View Rows(Range range) const { return {At(range.begin, 0), range.size(), cols, stride, dtype}; }
  View Columns(Range range) const {
    return {At(0, range.begin), rows, range.size(), stride, dtype};
  }
};

struct BatchLimits {
  int sequences = 0;
  int tokens = 0;
  int length = 0;  // Of one sequence.
};

// The sequence of a token that writes no KV: it only fills a graph's bucket, or its KV is there.
inline constexpr int32_t kNoSequence = -1;

// The sequences of one forward pass. Each is a run of consecutive positions.
struct BatchView {
  int sequences = 0;  // An accelerator does not read this: a graph would freeze it.
  int tokens = 0;
  const TokenId* token_ids = nullptr;        // By token.
  const int32_t* positions = nullptr;        // By token.
  const int32_t* token_sequences = nullptr;  // By token.
  const int32_t* sequence_starts = nullptr;  // Each sequence's first token, and then their total.
  const uint32_t* page_tables = nullptr;     // By sequence, then by position / kPageTokens.
  size_t table_stride = 0;
  bool single_tokens = false;            // No sequence has more than one.
  const int32_t* real_tokens = nullptr;  // How many do not merely fill a graph's bucket.

  const uint32_t* PagesOf(int sequence) const { return page_tables + sequence * table_stride; }
};

// Dimension i of a head, for i below `pairs`, turns with dimension i + distance. Others stay.
struct Rotation {
  int pairs = 0;
  int distance = 0;
};

struct NormStep {
  const float* weight = nullptr;
  float epsilon = 0;
  const float* delta_weight = nullptr;  // If given, the delta is normed with it first.
  bool replaces = false;                // The old residual counts as zero.
  float scale = 1;                      // Of the sum.
};

// A logit that is never sampled, yet is finite under any penalty.
inline constexpr float kAbsentLogit = -1e6F;

// Row to[i] of one view becomes row from[i] of another. A null list counts from 0.
struct RowMoves {
  int count = 0;
  const int32_t* from = nullptr;
  const int32_t* to = nullptr;
};

// Consecutive rows of one expert.
struct ExpertTile {
  int expert = 0;
  int first_row = 0;
  int rows = 0;
};
inline constexpr int kMinExpertTileRows = 16;

// A batch's choices of experts, `per_token` for each token. Each choice has a row in the experts'
// products, and an expert's rows lie together.
struct Routes {
  int tokens = 0;
  int per_token = 0;
  int experts = 0;
  int32_t* choices = nullptr;  // By choice, like the next two.
  float* weights = nullptr;
  int32_t* choice_rows = nullptr;
  int32_t* row_tokens = nullptr;
  // Where the experts' rows are. A backend writes the one that it reads.
  int32_t* starts = nullptr;
  ExpertTile* tiles = nullptr;
  // BatchView's, or null. The other tokens go where the first does, so no weights are read for
  // them.
  const int32_t* real_tokens = nullptr;

  constexpr int rows() const { return tokens * per_token; }
};

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_VIEWS_H_
