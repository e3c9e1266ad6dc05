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

// The sequence of a token that only fills a graph's bucket. It reads and writes no page.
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
  bool single_tokens = false;  // No sequence has more than one.

  const uint32_t* PagesOf(int sequence) const { return page_tables + sequence * table_stride; }
};

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_VIEWS_H_
