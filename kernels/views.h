// The plain structs that a backend's operations take as arguments. They do not own what they point
// at. Their pointers refer to the backend's memory, so only the backend may dereference them.
#ifndef SHARDWELL_KERNELS_VIEWS_H_
#define SHARDWELL_KERNELS_VIEWS_H_

#include <cstddef>
#include <cstdint>

#include "base/dtype.h"
#include "base/types.h"

namespace shardwell {

// A row-major matrix of activations, usually with a row for each token.
struct View {
  void* data = nullptr;
  int rows = 0;
  int cols = 0;
  // The number of elements from the start of one row to the start of the next.
  size_t stride = 0;
  DType dtype = DType::kF32;

  // Returns the address of one element.
  void* At(int row, int col) const {
    return static_cast<std::byte*>(data) + (row * stride + col) * SizeOf(dtype);
  }
  // Returns the start of a row. The view must be float32.
  float* Row(int row) const { return static_cast<float*>(data) + row * stride; }

  // These return a view of some of the rows, or of some of the columns, in the same memory.
  View Rows(Range range) const { return {At(range.begin, 0), range.size(), cols, stride, dtype}; }
  View Columns(Range range) const {
    return {At(0, range.begin), rows, range.size(), stride, dtype};
  }
  // Returns one of `parts` equal runs of the columns, such as a head.
  View PartOfColumns(int part, int parts) const {
    return Columns({cols / parts * part, cols / parts * (part + 1)});
  }
};

// The most that a batch may hold. Scratch memory is sized by it.
struct BatchLimits {
  int sequences = 0;
  int tokens = 0;
  // The most tokens in one sequence's context.
  int length = 0;
  // The most tokens of a batch that are drafts.
  int drafts = 0;
};

// Marks a token that writes no KV, in BatchView::token_sequences. Such a token either pads the
// batch to the size of a captured graph, or already has its KV in the pool.
inline constexpr int32_t kNoSequence = -1;

// The tokens of one forward pass. Each sequence contributes a run of consecutive positions, and the
// runs follow each other.
struct BatchView {
  // An accelerator must not read the number of sequences, since a graph would keep the value that
  // it had at capture.
  int sequences = 0;
  int tokens = 0;
  // These three arrays give each token's id, its position in its sequence, and the index of that
  // sequence in the batch (or kNoSequence).
  const TokenId* token_ids = nullptr;
  const int32_t* positions = nullptr;
  const int32_t* token_sequences = nullptr;
  // The index of each sequence's first token, followed by the end of the last sequence's tokens.
  // FlashAttention calls this `cu_seqlens_q`.
  const int32_t* sequence_starts = nullptr;
  // A row of `table_stride` page numbers for each sequence. Entry position / kPageTokens of a row
  // is the page that holds that position.
  const uint32_t* page_tables = nullptr;
  size_t table_stride = 0;
  // Whether no sequence has more than one token, as in a plain decode step.
  bool one_token_per_sequence = false;
  // Points at the number of tokens that are not padding for a graph. The padding comes last.
  const int32_t* unpadded_token_count = nullptr;

  // Returns one sequence's page table.
  const uint32_t* PagesOf(int sequence) const { return page_tables + sequence * table_stride; }
};

// Says which dimensions of a head RoPE rotates. For each i below `pairs`, dimensions i and i +
// distance are rotated as a pair. The other dimensions are left unchanged.
struct Rotation {
  int pairs = 0;
  int distance = 0;
};

// The parameters of Backend::AddAndNorm.
struct NormOptions {
  // The weights of the RMS norm that produces the output.
  const float* weight = nullptr;
  float epsilon = 0;
  // If this is not null, the delta gets an RMS norm with these weights before it is added.
  const float* delta_weight = nullptr;
  // Whether the old residual counts as zero, so that the delta replaces it.
  bool replaces_residual = false;
  // The sum of the residual and the delta is multiplied by this.
  float scale = 1;
};

// The logit of a token that has none. It is too low ever to be sampled, but stays finite under any
// penalty.
inline constexpr float kAbsentLogit = -1e6F;

// The rows that Backend::CopyRows copies: for each i below `count`, row from[i] of the input goes
// to row to[i] of the output. A null list stands for 0, 1, 2 and so on.
struct RowMoves {
  int count = 0;
  const int32_t* from = nullptr;
  const int32_t* to = nullptr;
};

// The terms of Backend::AdjustExperts, for the experts that a rank holds. Either may be null.
struct ExpertTerms {
  const float* scales = nullptr;  // Each expert has one.
  const float* biases = nullptr;  // Each expert has one for each column.
};

// Consecutive rows that one expert multiplies, which a GPU computes together.
struct ExpertTile {
  int expert = 0;  // It counts from the first expert that the rank holds.
  int first_row = 0;
  int rows = 0;
};
// No backend cuts an expert's rows into tiles smaller than this, apart from its last tile.
inline constexpr int kMinExpertTileRows = 16;

// The experts that a router chose for a batch. Each token makes `per_token` choices, and choice
// number t * per_token + k is the k-th of token t. Each choice has one row in the experts' matrix
// products, and those rows are grouped by expert.
struct Routes {
  int tokens = 0;
  int per_token = 0;
  int experts = 0;
  // The experts whose matrices this rank has. Under expert parallelism it is a share of them.
  Range held;
  // These three arrays give each choice's expert, the weight of that expert's output, and its row.
  int32_t* choices = nullptr;
  float* weights = nullptr;
  int32_t* choice_rows = nullptr;
  // The token that each row belongs to.
  int32_t* row_tokens = nullptr;
  // These are two ways to say where each expert's rows are, and a backend fills only those that it
  // reads. Expert e has the rows from starts[e] up to starts[e + 1].
  int32_t* starts = nullptr;
  ExpertTile* tiles = nullptr;
  // BatchView::unpadded_token_count, or null if no token is padding. Padding tokens go to the first
  // token's experts, so that no more weights are read for them.
  const int32_t* unpadded_token_count = nullptr;

  // Returns the number of choices, which is also the number of rows.
  constexpr int rows() const { return tokens * per_token; }
  constexpr bool Holds(int expert) const { return expert >= held.begin && expert < held.end; }
};

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_VIEWS_H_
