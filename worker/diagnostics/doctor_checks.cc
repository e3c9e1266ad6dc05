#include "worker/diagnostics/doctor_checks.h"

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "kernels/cpu/limits.h"
#include "kernels/cuda/runtime/library.h"
#include "model/parse_config.h"
#include "worker/device.h"
#include "worker/diagnostics/model_check.h"

namespace shardwell {
namespace {

constexpr std::string_view kConfig = R"({
    "model_type": "qwen3", "vocab_size": 200, "hidden_size": 192, "intermediate_size": 320,
    "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 128, "num_hidden_layers": 2})";

// Formats a version that is encoded as major * major_unit + minor * minor_unit + patch.
std::string FormatVersion(int version, int major_unit, int minor_unit) {
  return absl::StrCat(version / major_unit, ".", version % major_unit / minor_unit);
}

}  // namespace

absl::StatusOr<GpuSurvey> SurveyGpus() {
  ASSIGN_OR_RETURN(cuda::Runtime* const runtime, cuda::LoadDefaultRuntime());
  ASSIGN_OR_RETURN(const auto gpus, runtime->ListGpus());
  const cuda::Versions v = runtime->versions();
  GpuSurvey survey{absl::StrCat("driver for CUDA ", FormatVersion(v.driver, 1000, 10), ", runtime ",
                                FormatVersion(v.runtime, 1000, 10), ", cuBLAS ",
                                FormatVersion(v.cublas, 10000, 100), ", NCCL ",
                                FormatVersion(v.nccl, 10000, 100))};
  for (const cuda::GpuInfo& gpu : gpus) {
    survey.gpus.push_back(absl::StrCat(gpu.name, ", sm_", gpu.capability, ", ", gpu.multiprocessors,
                                       " SMs, ", gpu.memory_bytes >> 20, " MiB"));
  }
  return survey;
}

absl::StatusOr<std::string> CheckKernels(const std::string& device) {
  ASSIGN_OR_RETURN(const auto backend, OpenDevice({device}, {}));
  ASSIGN_OR_RETURN(const auto reference, OpenDevice({"reference"}, {}));
  ASSIGN_OR_RETURN(const ModelConfig config, ParseModelConfig(kConfig));
  ModelCheck check{.config = config, .format = {DType::kBF16}, .graphs = true};
  const absl::StatusOr<float> error = CompareModelWithReference(check, *backend, *reference);
  RETURN_IF_ERROR(Annotate(error.status(), backend->Numerics()));
  check.fp8_kv = true;
  const absl::StatusOr<float> fp8_error = CompareModelWithReference(check, *backend, *reference);
  RETURN_IF_ERROR(Annotate(fp8_error.status(), backend->Numerics() + " with an FP8 KV cache"));
  return absl::StrFormat(
      "%s is within %.2g of the reference's logprobs, and within %.2g with an FP8 KV cache",
      backend->Numerics(), *error, *fp8_error);
}

absl::StatusOr<std::string> DescribeCpuLimits(int threads) {
  ASSIGN_OR_RETURN(const cpu::Limits limits, cpu::MeasureLimits(threads));
  return absl::StrFormat(
      R"({"read_bytes_per_second": %.0f, "flops": %.0f, "bf16_flops": %.0f, "int8_ops": %.0f})",
      limits.read_bytes_per_second, limits.flops, limits.bf16_flops, limits.int8_ops);
}

}  // namespace shardwell
