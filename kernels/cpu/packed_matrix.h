#ifndef SHARDWELL_KERNELS_CPU_PACKED_MATRIX_H_
#define SHARDWELL_KERNELS_CPU_PACKED_MATRIX_H_

#include <cstddef>
#include <vector>

#include "absl/status/status.h"
#include "kernels/backend.h"

namespace shardwell::cpu {

// Weights at their own precision, in panels: [panel][input][output within the panel]. A panel is
// two vectors of outputs wide, so a product reads it front to back and each lane sums one output.
struct PackedMatrix final : Matrix {
  int outputs = 0;
  int inputs = 0;
  int width = 0;  // Outputs per panel. The last panel is padded with zeros.
  DType dtype = DType::kF32;
  Buffer data;
  std::vector<float> bias;  // Padded likewise; zeros if there is none.

  int panels() const { return CeilDiv(outputs, width); }
  size_t PanelElements() const { return size_t{1} * inputs * width; }
  size_t bytes() const { return panels() * PanelElements() * SizeOf(dtype); }

  // Where a panel's output `index` lies among its `width`. bfloat16 interleaves the two vectors,
  // so that one load, a shift and a mask widen both.
  int SlotOf(int index) const {
    return dtype == DType::kBF16 ? index % (width / 2) * 2 + index / (width / 2) : index;
  }

  // Fills `data`, which has bytes() zeros, and `bias`.
  absl::Status Fill(const MatrixSource& source);

  void ReadRow(int output, float* out) const;
};

}  // namespace shardwell::cpu

#endif  // SHARDWELL_KERNELS_CPU_PACKED_MATRIX_H_
