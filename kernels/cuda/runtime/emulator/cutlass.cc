// The emulator's stand-in for CUTLASS's grouped GEMM.
#include <cstring>
#include <numeric>
#include <vector>

#include "base/status.h"
#include "base/types.h"
#include "kernels/cuda/runtime/emulator/defect.h"
#include "kernels/cuda/runtime/emulator/emulator.h"

namespace shardwell::cuda::emulator {
namespace {

// TMA needs addresses and strides that are multiples of this many bytes.
constexpr size_t kTmaAlignment = 16;

// Applies the scales to one row of FP8 values. They are those of row `scale_row` of `scale_rows`.
void Scale(const float* scales, int scale_row, int scale_rows, std::vector<float>& values) {
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] *= scales[i / kScaleBlock * scale_rows + scale_row];
  }
}

// The sums are in the order of a chain of the emulator's Mma, unless they go `backward`.
absl::Status RunGroup(const GroupedGemmCall& call, int group, bool backward) {
  const GroupArrays& a = call.arrays;
  const auto [m, n, k] = a.shapes[group];
  if (m == 0) return absl::OkStatus();
  const DType dtype = call.is_fp8 ? DType::kFp8 : DType::kBF16;
  RETURN_IF_ERROR(CheckOperands({a.in[group], a.weights[group], a.out[group]}, kTmaAlignment));
  if (m < 0 || a.in_strides[group] * SizeOf(dtype) % kTmaAlignment != 0 ||
      a.weight_strides[group] * SizeOf(dtype) % kTmaAlignment != 0 ||
      a.out_strides[group] * sizeof(uint16_t) % kTmaAlignment != 0) {
    return absl::InternalError("TMA cannot describe a grouped GEMM's operand");
  }
  std::vector<std::vector<float>> weights(n);
  for (int output = 0; output < n; ++output) {
    weights[output] = ReadAsFloats(a.weights[group], output * a.weight_strides[group], k, dtype);
    if (!call.is_fp8) continue;
    Scale(a.weight_scales[group], output / kScaleBlock, CeilDiv(n, kScaleBlock), weights[output]);
  }
  for (int row = 0; row < m; ++row) {
    std::vector<float> in = ReadAsFloats(a.in[group], row * a.in_strides[group], k, dtype);
    if (call.is_fp8) Scale(a.in_scales[group], row, m, in);
    std::vector<float> out;
    out.reserve(n);
    for (const std::vector<float>& w : weights) {
      out.push_back(backward ? std::inner_product(in.rbegin(), in.rend(), w.rbegin(), 0.0F)
                             : std::inner_product(in.begin(), in.end(), w.begin(), 0.0F));
    }
    Convert(out.data(), DType::kF32,
            static_cast<uint16_t*>(a.out[group]) + row * a.out_strides[group], DType::kBF16, n);
  }
  return absl::OkStatus();
}

}  // namespace

// With the defect, the last of several groups is left undone.
absl::Status RunLibraryKernel(const GroupedGemmCall& call) {
  if (call.groups <= 0 || call.multiprocessors != kMultiprocessors) {
    return absl::InternalError("a grouped GEMM has no groups, or is for another GPU");
  }
  RETURN_IF_ERROR(CheckOperands({call.workspace}, /*alignment=*/128));
  std::memset(call.workspace, 0xFF, GroupedGemmCall::kWorkspaceBytes);
  ASSIGN_OR_RETURN(const bool skips_group, ApplyDefect("grouped-gemm"));
  ASSIGN_OR_RETURN(const bool backward, ApplyDefect("grouped-gemm-order"));
  for (int group = 0; group < call.groups; ++group) {
    if (skips_group && group > 0 && group + 1 == call.groups) break;
    RETURN_IF_ERROR(RunGroup(call, group, backward));
  }
  return absl::OkStatus();
}

}  // namespace shardwell::cuda::emulator
