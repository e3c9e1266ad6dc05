// The conformance suite: each backend against the reference, within a tolerance, and against
// itself, bit for bit.
#ifndef SHARDWELL_KERNELS_CONFORMANCE_H_
#define SHARDWELL_KERNELS_CONFORMANCE_H_

#include <cstdint>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "base/testing.h"
#include "hwy/targets.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/reference/reference_backend.h"

namespace shardwell {

inline constexpr DType kDTypes[] = {DType::kF32, DType::kF16, DType::kBF16};

// A matrix in host memory.
struct Dense {
  Dense(int rows, int cols) : rows(rows), cols(cols), values(size_t{1} * rows * cols) {}

  static Dense Random(int rows, int cols, int seed, float deviation = 1) {
    Dense dense(rows, cols);
    std::mt19937 random(seed);
    std::normal_distribution<float> normal(0, deviation);
    for (float& value : dense.values) value = normal(random);
    return dense;
  }

  View view() { return {values.data(), rows, cols, static_cast<size_t>(cols)}; }

  int rows;
  int cols;
  std::vector<float> values;
};

inline testing::AssertionResult Near(const Dense& actual, const Dense& expected, float tolerance) {
  for (size_t i = 0; i < expected.values.size(); ++i) {
    if (!(std::abs(actual.values[i] - expected.values[i]) <= tolerance)) {
      return testing::AssertionFailure()
             << "row " << i / expected.cols << ", column " << i % expected.cols << ": "
             << actual.values[i] << " is not " << expected.values[i];
    }
  }
  return testing::AssertionSuccess();
}

// Runs on the CPU backend, once for each instruction set.
class Conformance : public testing::TestWithParam<int64_t> {
 protected:
  void SetUp() override {
    if ((hwy::SupportedTargets() & GetParam()) == 0) {
      GTEST_SKIP() << "this CPU lacks " << hwy::TargetName(GetParam());
    }
    hwy::SetSupportedTargetsForTest(GetParam());
    ASSERT_THAT(backend_->Numerics(), testing::EndsWith(hwy::TargetName(GetParam())));
  }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }

  const std::unique_ptr<Backend> reference_ = MakeReferenceBackend();
  const std::unique_ptr<Backend> backend_ = MakeCpuBackend(3);
  const std::unique_ptr<Backend> single_threaded_ = MakeCpuBackend(1);
};

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_CONFORMANCE_H_
