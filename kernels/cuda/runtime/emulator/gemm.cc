// The emulator's stand-in for cuBLASLt. Its algorithms sum in different orders, so that tests can
// check how the backend chooses among them.
#include <array>
#include <numeric>

#include "base/status.h"
#include "base/types.h"
#include "kernels/cuda/runtime/emulator/defect.h"
#include "kernels/cuda/runtime/emulator/emulator.h"

namespace shardwell::cuda::emulator {
namespace {

// The algorithms. The first word of a GemmAlgorithm holds one of these.
enum SumOrder : uint8_t {
  kForward,
  kForwardForFewRows,  // This is another algorithm with the same bits as kForward.
  kBackward,           // This does not split the sum, but still gives other bits.
  kSplit,              // This sums each half of the inputs apart.
  kLikeMma,            // This adds one input after another, as a chain of the emulator's Mma does.
};

// Only kForward and kLikeMma support a product of more rows than this.
constexpr int kFewRows = 8;
// The defect gemm-order affects products of more rows than this, up to twice as many. Only a large
// step has that many.
constexpr int kManyRows = 128;
constexpr int kAccumulators = 16;

// Returns the dot product of `size` values, which is a multiple of kAccumulators.
float Dot(const float* a, const float* b, int size, bool backward) {
  std::array<float, kAccumulators> sums{};
  for (int step = 0; step < size; step += kAccumulators) {
    const int at = backward ? size - kAccumulators - step : step;
    for (int i = 0; i < kAccumulators; ++i) sums[i] += a[at + i] * b[at + i];
  }
  return backward ? std::accumulate(sums.rbegin(), sums.rend() - 1, 0.0F) + sums[0]
                  : std::accumulate(sums.begin(), sums.end(), 0.0F);
}

// Returns whether cuBLASLt has any algorithm for the problem's types, sizes and scales.
bool IsSupportedProblem(const GemmProblem& problem) {
  const bool is_fp8 = problem.dtype == DType::kFp8;
  if (is_fp8 != (problem.scaling != GemmScaling::kNone)) return false;
  if (!is_fp8) return true;
  if (!PosesAsHopper() || problem.inputs % 16 != 0 || problem.out_dtype == DType::kFp8)
    return false;
  return problem.scaling == GemmScaling::kRows ||
         (problem.rows % 4 == 0 && problem.outputs % 4 == 0 && problem.inputs % 128 == 0);
}

// These two apply the scales to FP8 values. They spell out the layouts in cuBLAS's manual, and do
// not share the backend's helpers for them.
void ScaleInputs(const GemmProblem& problem, const float* scales, std::vector<float>& in) {
  for (size_t i = 0; i < in.size(); ++i) {
    const size_t row = i / problem.inputs;
    const size_t block = i % problem.inputs / 128;
    in[i] *= scales[problem.scaling == GemmScaling::kRows ? row : block * problem.rows + row];
  }
}

void ScaleWeights(const GemmProblem& problem, const float* scales, size_t output,
                  std::vector<float>& weights) {
  const size_t stride = RoundUp(problem.inputs / 128, 4);
  for (size_t i = 0; i < weights.size(); ++i) {
    weights[i] *=
        scales[problem.scaling == GemmScaling::kRows ? output : output / 128 * stride + i / 128];
  }
}

}  // namespace

std::vector<float> ReadAsFloats(const void* data, size_t first, size_t count, DType dtype) {
  std::vector<float> values(count);
  Convert(static_cast<const std::byte*>(data) + first * SizeOf(dtype), dtype, values.data(),
          DType::kF32, count);
  return values;
}

absl::Status CheckOperands(std::initializer_list<const void*> pointers, size_t alignment) {
  GlobalMutex().AssertHeld();
  for (const void* pointer : pointers) {
    if (reinterpret_cast<uintptr_t>(pointer) % alignment != 0 || IsPageableHostMemory(pointer)) {
      return absl::InternalError("a library's operand is misaligned, or in host memory");
    }
  }
  return absl::OkStatus();
}

std::vector<GemmAlgorithm> SuggestGemms(const GemmProblem& problem, bool unsplit) {
  if (!IsSupportedProblem(problem)) return {};
  // Only some shapes have an algorithm with our tiled kernel's bits.
  if (problem.rows > kFewRows && problem.outputs % 128 == 0) return {{kForward}, {kLikeMma}};
  if (problem.rows > kFewRows) return {{kForward}};
  if (unsplit) return {{kBackward}, {kForwardForFewRows}};
  return {{kSplit}, {kBackward}, {kForwardForFewRows}};
}

bool Supports(const GemmProblem& problem, const GemmAlgorithm& algorithm) {
  if (!IsSupportedProblem(problem)) return false;
  return algorithm[0] == kForward || algorithm[0] == kLikeMma || problem.rows <= kFewRows;
}

absl::Status RunGemm(const GemmProblem& problem, const GemmAlgorithm& algorithm,
                     const GemmOperands& operands) {
  const bool is_scaled = problem.scaling != GemmScaling::kNone;
  RETURN_IF_ERROR(
      CheckOperands({operands.weights, operands.bias, operands.in, operands.out}, kGemmAlignment));
  RETURN_IF_ERROR(CheckOperands({operands.weight_scales, operands.in_scales}, /*alignment=*/16));
  const size_t inputs = problem.inputs;
  const size_t outputs = problem.outputs;
  std::vector<float> in = ReadAsFloats(operands.in, 0, problem.rows * inputs, problem.dtype);
  if (is_scaled) ScaleInputs(problem, operands.in_scales, in);
  const std::vector<float> bias = problem.has_bias
                                      ? ReadAsFloats(operands.bias, 0, outputs, problem.out_dtype)
                                      : std::vector<float>(outputs);
  ASSIGN_OR_RETURN(const bool order_varies, ApplyDefect("gemm-order"));
  const bool splits = algorithm[0] == kSplit ||
                      (order_varies && problem.rows > kManyRows && problem.rows <= 2 * kManyRows);
  const int first_part = splits ? problem.inputs / 2 : problem.inputs;
  std::vector<float> out(problem.rows * outputs);
  for (size_t output = 0; output < outputs; ++output) {
    std::vector<float> weights =
        ReadAsFloats(operands.weights, output * inputs, inputs, problem.dtype);
    if (is_scaled) ScaleWeights(problem, operands.weight_scales, output, weights);
    for (size_t row = 0; row < problem.rows; ++row) {
      const float* x = &in[row * inputs];
      if (algorithm[0] == kLikeMma && !splits) {
        out[row * outputs + output] =
            std::inner_product(x, x + inputs, weights.data(), 0.0F) + bias[output];
        continue;
      }
      out[row * outputs + output] = Dot(x, weights.data(), first_part, algorithm[0] == kBackward) +
                                    Dot(x + first_part, weights.data() + first_part,
                                        problem.inputs - first_part, /*backward=*/false) +
                                    bias[output];
    }
  }
  for (size_t row = 0; row < problem.rows; ++row) {
    auto* to = static_cast<std::byte*>(operands.out) +
               row * problem.out_stride * SizeOf(problem.out_dtype);
    Convert(&out[row * outputs], DType::kF32, to, problem.out_dtype, outputs);
  }
  return absl::OkStatus();
}

}  // namespace shardwell::cuda::emulator
