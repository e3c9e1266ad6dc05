#include "kernels/cuda/gemm/cublas_fp8.h"

#include "absl/log/log.h"

namespace shardwell::cuda {
namespace {

// Returns the part of the work that cuBLASLt does.
GemmProblem ProblemOf(const MatrixProduct& work) {
  const auto& [in, matrix, out] = work;
  const bool by_blocks = matrix.encoding.group_size > 0;
  return {.rows = by_blocks ? in.rows / kBlockScaledRows * kBlockScaledRows : in.rows,
          .outputs = matrix.outputs,
          .inputs = matrix.inputs,
          .out_stride = out.stride,
          .dtype = DType::kFp8,
          .out_dtype = out.dtype,
          .has_bias = matrix.bias != nullptr,
          .scaling = by_blocks ? GemmScaling::kBlocks : GemmScaling::kRows};
}

}  // namespace

// Logits are left to our kernels, so that no activation is rounded just before a token is chosen.
bool CublasFp8::Takes(const MatrixProduct& work) {
  const auto& [in, matrix, out] = work;
  if (matrix.encoding.values != Encoding::Values::kFp8 || in.rows <= kSmallGemmRows ||
      out.dtype != in.dtype || matrix.inputs == 0 || matrix.outputs == 0 ||
      (matrix.encoding.group_size > 0 && matrix.block_scales == nullptr)) {
    return false;
  }
  return activations_.Reserve(in.rows, in.stride) && AlgorithmFor(ProblemOf(work)).has_value();
}

absl::Status CublasFp8::Run(const MatrixProduct& work) {
  const auto& [in, matrix, out] = work;
  const GemmProblem problem = ProblemOf(work);
  const bool by_blocks = problem.scaling == GemmScaling::kBlocks;
  const auto [values, scales] = activations_.Round(in.Rows({0, problem.rows}), by_blocks);
  const Buffer& weight_scales = by_blocks ? matrix.block_scales : matrix.row_scales;
  RETURN_IF_ERROR(
      queue_.stream().Gemm(problem, AlgorithmFor(problem).value(),
                           {matrix.weights.get(), matrix.bias.get(), values.data, out.data,
                            workspace_, static_cast<const float*>(weight_scales.get()), scales}));
  if (problem.rows == in.rows) return absl::OkStatus();
  const Range rest{problem.rows, in.rows};
  return leftover_.Run({in.Rows(rest), matrix, out.Rows(rest)});
}

const std::optional<GemmAlgorithm>& CublasFp8::AlgorithmFor(const GemmProblem& problem) {
  const auto [it, is_new] = algorithms_.try_emplace(problem);
  if (!is_new) return it->second;
  const auto suggested = queue_.device().SuggestGemms(problem, /*unsplit=*/false);
  if (suggested.ok() && !suggested->empty()) {
    it->second = suggested->front();
  } else if (!queue_.device().only_counts()) {
    LOG_FIRST_N(WARNING, 1) << "cuBLASLt has no FP8 algorithm for " << problem.Describe() << " ("
                            << suggested.status() << "), so shardwell's slower kernel is used";
  }
  return it->second;
}

}  // namespace shardwell::cuda
