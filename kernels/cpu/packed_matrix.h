// The layout in which the CPU backend keeps a weight matrix.
#ifndef SHARDWELL_KERNELS_CPU_PACKED_MATRIX_H_
#define SHARDWELL_KERNELS_CPU_PACKED_MATRIX_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "kernels/backend.h"

namespace shardwell::cpu {

// Says whether an output's weights are stored one by one, for MatMul, or in pairs of consecutive
// inputs, for Bf16MatMul or Int8MatMul.
enum class Packing : uint8_t { kSingles, kBf16Pairs, kInt8Pairs };

// Weights in the order [panel][k-step][output within the panel][input within the k-step]. A panel
// has the weights of two vectors of outputs, so that a product reads it sequentially and each lane
// sums one output. A k-step is one input, or a pair of inputs.
struct PackedMatrix final : Matrix {
  int outputs = 0;
  int inputs = 0;
  // The number of outputs in a panel. The last panel is padded with zeros.
  int width = 0;
  Packing packing = Packing::kSingles;
  // The type of the weights. It has no meaning if int8() is true.
  DType dtype = DType::kF32;
  Buffer data;
  // Each output's bias, padded to whole panels. It is all zeros if the matrix has no bias.
  std::vector<float> bias;
  // Each output's scale, padded to whole panels. It is empty unless int8() is true.
  std::vector<float> scales;

  int panels() const { return CeilDiv(outputs, width); }
  bool int8() const { return packing == Packing::kInt8Pairs; }
  int step_inputs() const { return packing == Packing::kSingles ? 1 : 2; }
  int steps() const { return CeilDiv(inputs, step_inputs()); }
  size_t PanelElements() const { return size_t{1} * steps() * step_inputs() * width; }
  size_t bytes() const { return panels() * PanelElements() * (int8() ? 1 : SizeOf(dtype)); }

  // Returns the offset, within a k-step, of the first weight of the panel's output `index`. Single
  // bfloat16 weights interleave the panel's two vectors, so that one load, a shift and a mask widen
  // both to float32.
  int SlotOf(int index) const {
    if (packing != Packing::kSingles) return 2 * index;
    return dtype == DType::kBF16 ? index % (width / 2) * 2 + index / (width / 2) : index;
  }

  // Reads one panel's rows from `source`, and packs them into `data` and `scales`. `data` must
  // start as bytes() zeros. Several threads may fill different panels at once, each with its own
  // `staging` buffer.
  absl::Status FillPanel(const MatrixSource& source, int panel, std::vector<std::byte>& staging);

  // Unpacks the weights of one output to float32, as an embedding lookup needs.
  void ReadRow(int output, float* out) const;
};

}  // namespace shardwell::cpu

#endif  // SHARDWELL_KERNELS_CPU_PACKED_MATRIX_H_
