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

std::vector<Subject> CpuSubjects() {
#if HWY_ARCH_X86
  return {
      {"VNNI", HWY_AVX3_DL | HWY_AVX3}, {"AVX3", HWY_AVX3}, {"AVX2", HWY_AVX2}, {"SSE2", HWY_SSE2}};
#else
  return {{"NEON", HWY_NEON_WITHOUT_AES}};
#endif
}

std::vector<Subject> CudaSubjects() {
  return {{"Bf16Deterministic", 0, DType::kBF16},
          {"F16Deterministic", 0, DType::kF16},
          {"Bf16", 0, DType::kBF16, /*deterministic=*/false},
          {"Bf16PlainPaths", 0, DType::kBF16, /*deterministic=*/true, /*features=*/{}}};
}

std::string SubjectName(const testing::TestParamInfo<Subject>& info) { return info.param.name; }

}  // namespace

void PrintTo(const Subject& subject, std::ostream* out) { *out << subject.name; }

void Conformance::SetUp() {
  const Subject& subject = GetParam();
  reference_ = MakeReferenceBackend();
  if (subject.instruction_set == 0) {
    cuda::Runtime& runtime = *Unwrap(cuda::LoadDefaultRuntime());
    // With this, gpu-check finds the feature that a failure comes from.
    const GpuFeatures disabled =
        Unwrap(GpuFeatures::Parse(Environment("SHARDWELL_TEST_DISABLED_GPU_FEATURES")));
    CudaOptions options{.dtype = subject.cuda_dtype,
                        .deterministic = subject.deterministic,
                        .features = subject.features.Without(disabled),
                        .load_threads = 3};
    backend_ = Unwrap(OpenCudaBackend(runtime, options));
    options.features = options.features.Without({GpuFeature::kOverlappedLaunches});
    twin_ = Unwrap(OpenCudaBackend(runtime, options));
    return;
  }
  if ((hwy::SupportedTargets() & subject.instruction_set) != subject.instruction_set) {
    GTEST_SKIP() << "this CPU lacks " << subject.name;
  }
  hwy::SetSupportedTargetsForTest(subject.instruction_set);
  backend_ = MakeCpuBackend(3);
  twin_ = MakeCpuBackend(1);
  // The oldest set, which has the highest bit, names the numerics.
  const auto oldest = static_cast<int64_t>(std::bit_floor<uint64_t>(subject.instruction_set));
  ASSERT_THAT(backend_->Numerics(), testing::EndsWith(hwy::TargetName(oldest)));
}

void Conformance::TearDown() { hwy::SetSupportedTargetsForTest(0); }

std::vector<DType> Conformance::StoredTypes() const {
  if (backend_->traits().single_dtype) return {activations()};
  return {DType::kF32, DType::kF16, DType::kBF16};
}

INSTANTIATE_TEST_SUITE_P(Cpu, Conformance, testing::ValuesIn(CpuSubjects()), SubjectName);
INSTANTIATE_TEST_SUITE_P(Cuda, Conformance, testing::ValuesIn(CudaSubjects()), SubjectName);

}  // namespace shardwell
