#ifndef SHARDWELL_KERNELS_CPU_PACKED_MATRIX_H_
#define SHARDWELL_KERNELS_CPU_PACKED_MATRIX_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "kernels/backend.h"

namespace shardwell::cpu {

enum class Packing : uint8_t { kSingles, kBf16Pairs, kInt8Pairs };

// Weights in panels: [panel][step][output within the panel][input within the step]. A panel is two
// vectors of outputs wide, so a product reads it front to back and each lane sums one output. A
// step is one input, or a pair.
struct PackedMatrix final : Matrix {
  int outputs = 0;
  int inputs = 0;
  int width = 0;  // Outputs per panel. The last panel is padded with zeros.
  Packing packing = Packing::kSingles;
  DType dtype = DType::kF32;  // Unless int8().
  Buffer data;
  std::vector<float> bias;    // Padded likewise; zeros if there is none.
  std::vector<float> scales;  // By output, and padded, if int8().

  int panels() const { return CeilDiv(outputs, width); }
  bool int8() const { return packing == Packing::kInt8Pairs; }
  int step_inputs() const { return packing == Packing::kSingles ? 1 : 2; }
  int steps() const { return CeilDiv(inputs, step_inputs()); }
  size_t PanelElements() const { return size_t{1} * steps() * step_inputs() * width; }
  size_t bytes() const { return panels() * PanelElements() * (int8() ? 1 : SizeOf(dtype)); }

  // Where a panel's output `index` lies in a step. bfloat16 interleaves the two vectors,
  // so that one load, a shift and a mask widen both.
  int SlotOf(int index) const {
    if (packing != Packing::kSingles) return 2 * index;
    return dtype == DType::kBF16 ? index % (width / 2) * 2 + index / (width / 2) : index;
  }

  // Fills one panel of `data`, which has bytes() zeros, and its part of `scales`. Several threads
  // may fill other panels at once, each with its own `staging`.
  absl::Status FillPanel(const MatrixSource& source, int panel, std::vector<std::byte>& staging);

  void ReadRow(int output, float* out) const;
};

}  // namespace shardwell::cpu

#endif  // SHARDWELL_KERNELS_CPU_PACKED_MATRIX_H_
