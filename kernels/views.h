// Non-owning views of a backend's memory. Only the backend may read through their pointers.
#ifndef SHARDWELL_KERNELS_VIEWS_H_
#define SHARDWELL_KERNELS_VIEWS_H_

#include <cstddef>
#include <cstdint>

#include "base/types.h"

namespace shardwell {

// A matrix of activations, with a row per token.
struct View {
  float* data = nullptr;
  int rows = 0;
  int cols = 0;
  size_t stride = 0;  // Floats from one row to the next.

  float* Row(int row) const { return data + row * stride; }
  View Rows(Range range) const { return {Row(range.begin), range.size(), cols, stride}; }
  View Columns(Range range) const { return {data + range.begin, rows, range.size(), stride}; }
};

// The sequences of one forward pass. Each is a run of consecutive positions.
struct BatchView {
  int sequences = 0;
  int tokens = 0;
  const TokenId* token_ids = nullptr;        // By token.
  const int32_t* positions = nullptr;        // By token.
  const int32_t* token_sequences = nullptr;  // By token.
  const int32_t* sequence_starts = nullptr;  // Each sequence's first token, and then `tokens`.
  const uint32_t* page_tables = nullptr;     // By sequence, then by position / kPageTokens.
  size_t table_stride = 0;

  const uint32_t* PagesOf(int sequence) const { return page_tables + sequence * table_stride; }
};

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_VIEWS_H_
