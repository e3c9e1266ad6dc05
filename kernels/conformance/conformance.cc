// Lists the backend configurations that the conformance suite runs on, and opens them.
#include "kernels/conformance/conformance.h"

#include <bit>

#include "base/file.h"
#include "hwy/targets.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/runtime/library.h"
#include "kernels/reference/reference_backend.h"

namespace shardwell {
namespace {

std::vector<BackendConfig> CpuConfigs() {
#if HWY_ARCH_X86
  return {
      {"VNNI", HWY_AVX3_DL | HWY_AVX3}, {"AVX3", HWY_AVX3}, {"AVX2", HWY_AVX2}, {"SSE2", HWY_SSE2}};
#else
  return {{"NEON", HWY_NEON_WITHOUT_AES}};
#endif
}

std::vector<BackendConfig> CudaConfigs() {
  return {{"Bf16Deterministic", 0, DType::kBF16},
          {"F16Deterministic", 0, DType::kF16},
          {"Bf16", 0, DType::kBF16, /*deterministic=*/false},
          {"Bf16PlainPaths", 0, DType::kBF16, /*deterministic=*/true, /*features=*/{}}};
}

std::string ConfigName(const testing::TestParamInfo<BackendConfig>& info) {
  return info.param.name;
}

}  // namespace

void PrintTo(const BackendConfig& config, std::ostream* out) { *out << config.name; }

void Conformance::SetUp() {
  const BackendConfig& config = GetParam();
  reference_ = MakeReferenceBackend();
  if (config.instruction_set == 0) {
    cuda::Runtime& runtime = *Unwrap(cuda::LoadDefaultRuntime());
    // tools/gpu-check sets this variable to find out which fast path causes a failure.
    const GpuFeatures disabled =
        Unwrap(GpuFeatures::Parse(Environment("SHARDWELL_TEST_DISABLED_GPU_FEATURES")));
    CudaOptions options{.dtype = config.cuda_dtype,
                        .deterministic = config.deterministic,
                        .features = config.features.Without(disabled),
                        .load_threads = 3};
    backend_ = Unwrap(OpenCudaBackend(runtime, options));
    options.features = options.features.Without({GpuFeature::kOverlappedLaunches});
    second_backend_ = Unwrap(OpenCudaBackend(runtime, options));
    return;
  }
  if ((hwy::SupportedTargets() & config.instruction_set) != config.instruction_set) {
    GTEST_SKIP() << "this CPU lacks " << config.name;
  }
  hwy::SetSupportedTargetsForTest(config.instruction_set);
  backend_ = MakeCpuBackend(/*threads=*/3);
  second_backend_ = MakeCpuBackend(/*threads=*/1);
  // The numerics string ends with the oldest of the instruction sets, to which Highway gives the
  // highest bit.
  const auto oldest = static_cast<int64_t>(std::bit_floor<uint64_t>(config.instruction_set));
  ASSERT_THAT(backend_->Numerics(), testing::EndsWith(hwy::TargetName(oldest)));
}

void Conformance::TearDown() { hwy::SetSupportedTargetsForTest(0); }

std::vector<DType> Conformance::StoredTypes() const {
  if (backend_->traits().single_dtype) return {activation_dtype()};
  return {DType::kF32, DType::kF16, DType::kBF16};
}

INSTANTIATE_TEST_SUITE_P(Cpu, Conformance, testing::ValuesIn(CpuConfigs()), ConfigName);
INSTANTIATE_TEST_SUITE_P(Cuda, Conformance, testing::ValuesIn(CudaConfigs()), ConfigName);

}  // namespace shardwell
