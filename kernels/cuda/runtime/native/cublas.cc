// Matrix products through cuBLASLt. It stores matrices by column, and we store them by row. So to
// cuBLASLt our weights are [inputs, outputs], and it computes out = transpose(weights) * in.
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

cudaDataType CudaTypeOf(DType dtype) {
  if (dtype == DType::kF32) return CUDA_R_32F;
  if (dtype == DType::kFp8) return CUDA_R_8F_E4M3;
  return dtype == DType::kF16 ? CUDA_R_16F : CUDA_R_16BF;
}

// cuBLASLt's descriptions of one product and its matrices. They are initialized in place, so that a
// product allocates nothing.
struct Descriptors {
  absl::Status Init(const GemmProblem& problem) {
    RETURN_IF_ERROR(FromCublas(cublasLtMatmulDescInit(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F),
                               "cublasLtMatmulDescInit"));
    RETURN_IF_ERROR(SetAttribute(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T));
    if (problem.has_bias)
      RETURN_IF_ERROR(SetAttribute(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS));
    if (problem.scaling != GemmScaling::kNone) RETURN_IF_ERROR(SetScaling(problem.scaling));
    RETURN_IF_ERROR(
        InitLayout(weights, problem.dtype, problem.inputs, problem.outputs, problem.inputs));
    RETURN_IF_ERROR(InitLayout(in, problem.dtype, problem.inputs, problem.rows, problem.inputs));
    return InitLayout(out, problem.out_dtype, problem.outputs, problem.rows,
                      static_cast<int64_t>(problem.out_stride));
  }

  absl::Status SetScaling(GemmScaling scaling) {
    const bool by_rows = scaling == GemmScaling::kRows;
    RETURN_IF_ERROR(SetAttribute<int32_t>(CUBLASLT_MATMUL_DESC_A_SCALE_MODE,
                                          by_rows ? CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F
                                                  : CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F));
    RETURN_IF_ERROR(SetAttribute<int32_t>(CUBLASLT_MATMUL_DESC_B_SCALE_MODE,
                                          by_rows ? CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F
                                                  : CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F));
    // The heuristic may check that there are scales and how they are aligned, but cannot read them.
    alignas(kGemmAlignment) static constexpr float kUnread = 1;
    return SetScales(&kUnread, &kUnread);
  }

  absl::Status SetScales(const float* weight_scales, const float* in_scales) {
    RETURN_IF_ERROR(SetAttribute(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, weight_scales));
    return SetAttribute(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, in_scales);
  }

  template <typename T>
  absl::Status SetAttribute(cublasLtMatmulDescAttributes_t attribute, T value) {
    return FromCublas(cublasLtMatmulDescSetAttribute(&operation, attribute,
                                                     static_cast<const void*>(&value), sizeof(T)),
                      "cublasLtMatmulDescSetAttribute");
  }

  static absl::Status InitLayout(cublasLtMatrixLayoutOpaque_t& layout, DType dtype, int rows,
                                 int cols, int64_t stride) {
    return FromCublas(cublasLtMatrixLayoutInit(&layout, CudaTypeOf(dtype), rows, cols, stride),
                      "cublasLtMatrixLayoutInit");
  }

  cublasLtMatmulDescOpaque_t operation{};
  cublasLtMatrixLayoutOpaque_t weights{};
  cublasLtMatrixLayoutOpaque_t in{};
  cublasLtMatrixLayoutOpaque_t out{};
};

// Sets the limits within which cuBLASLt's heuristic may choose: the workspace, the alignment of the
// operands, and whether a sum may be split.
absl::Status InitPreference(cublasLtMatmulPreferenceOpaque_t& preference, bool unsplit) {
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
  Descriptors descriptors;
  RETURN_IF_ERROR(descriptors.Init(problem));
  cublasLtMatmulPreferenceOpaque_t preference{};
  RETURN_IF_ERROR(InitPreference(preference, unsplit));
  cublasLtMatmulHeuristicResult_t found[kMaxSuggestions] = {};
  int count = 0;
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
      handle_, &descriptors.operation, &descriptors.weights, &descriptors.in, &descriptors.out,
      &descriptors.out, &preference, kMaxSuggestions, found, &count);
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
  Descriptors descriptors;
  const auto algo = std::bit_cast<cublasLtMatmulAlgo_t>(algorithm);
  cublasLtMatmulHeuristicResult_t result{};
  return descriptors.Init(problem).ok() &&
         cublasLtMatmulAlgoCheck(handle_, &descriptors.operation, &descriptors.weights,
                                 &descriptors.in, &descriptors.out, &descriptors.out, &algo,
                                 &result) == CUBLAS_STATUS_SUCCESS &&
         result.workspaceSize <= kGemmWorkspaceBytes;
}

absl::Status Cublas::Run(const GemmProblem& problem, const GemmAlgorithm& algorithm,
                         const GemmOperands& operands, cudaStream_t stream) const {
  Descriptors descriptors;
  RETURN_IF_ERROR(descriptors.Init(problem));
  if (problem.has_bias)
    RETURN_IF_ERROR(descriptors.SetAttribute(CUBLASLT_MATMUL_DESC_BIAS_POINTER, operands.bias));
  if (problem.scaling != GemmScaling::kNone)
    RETURN_IF_ERROR(descriptors.SetScales(operands.weight_scales, operands.in_scales));
  const auto algo = std::bit_cast<cublasLtMatmulAlgo_t>(algorithm);
  const float one = 1;
  const float zero = 0;
  return FromCublas(cublasLtMatmul(handle_, &descriptors.operation, &one, operands.weights,
                                   &descriptors.weights, operands.in, &descriptors.in, &zero,
                                   operands.out, &descriptors.out, operands.out, &descriptors.out,
                                   &algo, operands.workspace, kGemmWorkspaceBytes, stream),
                    "cublasLtMatmul");
}

}  // namespace shardwell::cuda
