// cuBLASLt stores matrices by column. Seen that way our weights are [inputs, outputs], and
// out = transpose(weights) * in.
#include <cublasLt.h>

#include <bit>

#include "base/status.h"
#include "kernels/cuda/runtime/native/native.h"

namespace shardwell::cuda {
namespace {

absl::Status FromCublas(cublasStatus_t status, std::string_view call) {
  if (status == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
  return {status == CUBLAS_STATUS_ALLOC_FAILED ? absl::StatusCode::kResourceExhausted
                                               : absl::StatusCode::kInternal,
          absl::StrCat("cuBLASLt: ", call, ": ", cublasLtGetStatusString(status))};
}

cudaDataType TypeOf(DType dtype) {
  if (dtype == DType::kF32) return CUDA_R_32F;
  return dtype == DType::kF16 ? CUDA_R_16F : CUDA_R_16BF;
}

// In place, so that a product allocates nothing.
struct Descriptors {
  absl::Status Init(const GemmProblem& p) {
    RETURN_IF_ERROR(FromCublas(cublasLtMatmulDescInit(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F),
                               "cublasLtMatmulDescInit"));
    RETURN_IF_ERROR(Set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T));
    if (p.has_bias) RETURN_IF_ERROR(Set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS));
    RETURN_IF_ERROR(Lay(weights, p.dtype, p.inputs, p.outputs, p.inputs));
    RETURN_IF_ERROR(Lay(in, p.dtype, p.inputs, p.rows, p.inputs));
    return Lay(out, p.out_dtype, p.outputs, p.rows, static_cast<int64_t>(p.out_stride));
  }

  template <typename T>
  absl::Status Set(cublasLtMatmulDescAttributes_t attribute, T value) {
    return FromCublas(cublasLtMatmulDescSetAttribute(&operation, attribute,
                                                     static_cast<const void*>(&value), sizeof(T)),
                      "cublasLtMatmulDescSetAttribute");
  }

  static absl::Status Lay(cublasLtMatrixLayoutOpaque_t& layout, DType dtype, int rows, int cols,
                          int64_t stride) {
    return FromCublas(cublasLtMatrixLayoutInit(&layout, TypeOf(dtype), rows, cols, stride),
                      "cublasLtMatrixLayoutInit");
  }

  cublasLtMatmulDescOpaque_t operation{};
  cublasLtMatrixLayoutOpaque_t weights{};
  cublasLtMatrixLayoutOpaque_t in{};
  cublasLtMatrixLayoutOpaque_t out{};
};

absl::Status Prefer(cublasLtMatmulPreferenceOpaque_t& preference, bool unsplit) {
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    return FromCublas(
        cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof(value)),
        "cublasLtMatmulPreferenceSetAttribute");
  };
  RETURN_IF_ERROR(
      FromCublas(cublasLtMatmulPreferenceInit(&preference), "cublasLtMatmulPreferenceInit"));
  RETURN_IF_ERROR(set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{kGemmWorkspaceBytes}));
  for (const auto operand :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    RETURN_IF_ERROR(set(operand, uint32_t{kGemmAlignment}));
  }
  // The parts of a split sum are never rounded to 16 bits.
  return set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
             static_cast<uint32_t>(unsplit ? CUBLASLT_REDUCTION_SCHEME_NONE
                                           : CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE));
}

}  // namespace

int Cublas::Version() { return static_cast<int>(cublasLtGetVersion()); }

absl::StatusOr<std::unique_ptr<Cublas>> Cublas::Create() {
  std::unique_ptr<Cublas> cublas(new Cublas());
  RETURN_IF_ERROR(FromCublas(cublasLtCreate(&cublas->handle_), "cublasLtCreate"));
  return cublas;
}

Cublas::~Cublas() {
  if (handle_ != nullptr) cublasLtDestroy(handle_);
}

absl::StatusOr<std::vector<GemmAlgorithm>> Cublas::Suggest(const GemmProblem& problem,
                                                           bool unsplit) const {
  constexpr int kMaxSuggestions = 8;
  Descriptors d;
  RETURN_IF_ERROR(d.Init(problem));
  cublasLtMatmulPreferenceOpaque_t preference{};
  RETURN_IF_ERROR(Prefer(preference, unsplit));
  cublasLtMatmulHeuristicResult_t found[kMaxSuggestions] = {};
  int count = 0;
  const cublasStatus_t status =
      cublasLtMatmulAlgoGetHeuristic(handle_, &d.operation, &d.weights, &d.in, &d.out, &d.out,
                                     &preference, kMaxSuggestions, found, &count);
  std::vector<GemmAlgorithm> algorithms;
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return algorithms;
  RETURN_IF_ERROR(FromCublas(status, "cublasLtMatmulAlgoGetHeuristic"));
  for (int i = 0; i < count; ++i) {
    if (found[i].state != CUBLAS_STATUS_SUCCESS) continue;
    algorithms.push_back(std::bit_cast<GemmAlgorithm>(found[i].algo));
  }
  return algorithms;
}

bool Cublas::Supports(const GemmProblem& problem, const GemmAlgorithm& algorithm) const {
  Descriptors d;
  const auto algo = std::bit_cast<cublasLtMatmulAlgo_t>(algorithm);
  cublasLtMatmulHeuristicResult_t result{};
  return d.Init(problem).ok() &&
         cublasLtMatmulAlgoCheck(handle_, &d.operation, &d.weights, &d.in, &d.out, &d.out, &algo,
                                 &result) == CUBLAS_STATUS_SUCCESS &&
         result.workspaceSize <= kGemmWorkspaceBytes;
}

absl::Status Cublas::Run(const GemmProblem& problem, const GemmAlgorithm& algorithm,
                         const GemmOperands& operands, cudaStream_t stream) const {
  Descriptors d;
  RETURN_IF_ERROR(d.Init(problem));
  if (problem.has_bias) RETURN_IF_ERROR(d.Set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, operands.bias));
  const auto algo = std::bit_cast<cublasLtMatmulAlgo_t>(algorithm);
  const float one = 1;
  const float zero = 0;
  return FromCublas(cublasLtMatmul(handle_, &d.operation, &one, operands.weights, &d.weights,
                                   operands.in, &d.in, &zero, operands.out, &d.out, operands.out,
                                   &d.out, &algo, operands.workspace, kGemmWorkspaceBytes, stream),
                    "cublasLtMatmul");
}

}  // namespace shardwell::cuda
