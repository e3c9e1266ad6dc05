// The layout in which the CPU backend keeps a weight matrix.
#ifndef SHARDWELL_KERNELS_CPU_PACKED_MATRIX_H_
#define SHARDWELL_KERNELS_CPU_PACKED_MATRIX_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "kernels/backend.h"
#include "kernels/cpu/cache_line.h"

namespace shardwell::cpu {

// Says whether an output's weights are stored one by one, for MatMul, in pairs of consecutive
// inputs, for Bf16MatMul or IntegerMatMul, or in fours, for ByteMatMul.
enum class Packing : uint8_t { kSingles, kBf16Pairs, kIntegerPairs, kByteQuads };

// ByteMatMul's k-step has this many inputs, or a whole group if that is smaller.
inline constexpr int kMaxByteStepInputs = 32;

// A matrix is a sequence of panels. A panel has the weights of two vectors of outputs, so that a
// product reads it sequentially and each lane sums one output. It has up to three planes:
//
//   values        [element][output][input within the element]. An element is one input, a pair or
//                 a quad.
//   group scales  [group][output]
//   zero points   [group][output][2], which is a pair whose values both stand for zero.
//
// Four-bit values have the order [element][lane][input][vector] instead, so that one vector's
// values are in the bytes' low nibbles and the other's in the high ones.
struct PackedMatrix final : Matrix {
  int outputs = 0;
  int inputs = 0;
  // The number of outputs in a panel. The last panel is padded with zeros.
  int width = 0;
  Encoding encoding;
  Packing packing = Packing::kSingles;
  Buffer data;
  // Each output's bias, padded to whole panels. It is all zeros if the matrix has no bias.
  std::vector<float> bias;
  // Each output's scale, padded to whole panels. It is empty unless the weights are quantized.
  std::vector<float> row_scales;
  // See MatrixSource::input_order.
  std::vector<int32_t> input_order;

  int panels() const { return CeilDiv(outputs, width); }
  int element_inputs() const {
    if (packing == Packing::kByteQuads) return 4;
    return packing == Packing::kSingles ? 1 : 2;
  }
  // Returns the inputs of a k-step, which is one iteration of a product's inner loop.
  int step_inputs() const {
    if (packing != Packing::kByteQuads) return element_inputs();
    return std::min(encoding.group_size, kMaxByteStepInputs);
  }
  int steps() const { return CeilDiv(inputs, step_inputs()); }

  // These return where a plane starts within a panel.
  size_t GroupScalesOffset() const {
    return PlaneBytes(steps() * encoding.ValueBytes(step_inputs()));
  }
  size_t ZeroPointsOffset() const {
    return GroupScalesOffset() + PlaneBytes(encoding.GroupScaleBytes(inputs));
  }
  size_t PanelBytes() const {
    return ZeroPointsOffset() + PlaneBytes(encoding.ZeroPointBytes(inputs));
  }
  size_t bytes() const { return panels() * PanelBytes(); }
  std::byte* Panel(int panel) const {
    return static_cast<std::byte*>(data.get()) + panel * PanelBytes();
  }

  // Reads one panel's rows from `source`, and packs them into `data` and `row_scales`. Several
  // threads may fill different panels at once, each with its own `staging` buffer.
  absl::Status FillPanel(const MatrixSource& source, int panel, std::vector<std::byte>& staging);

  // Unpacks the weights of one output to float32, as an embedding lookup needs.
  void ReadRow(int output, float* out) const;

 private:
  // Returns the size of a plane in which each output has `row_bytes`.
  size_t PlaneBytes(size_t row_bytes) const { return RoundUp(width * row_bytes, kCacheLineBytes); }
};

}  // namespace shardwell::cpu

#endif  // SHARDWELL_KERNELS_CPU_PACKED_MATRIX_H_
