#include <cmath>
#include <utility>

#include "kernels/conformance.h"

namespace shardwell {
namespace {

std::unique_ptr<Matrix> Load(Backend& backend, Dense& weights, DType dtype,
                             std::span<const float> bias) {
  const auto read = [&](Range rows, void* out) {
    Convert(weights.view().Row(rows.begin), DType::kF32, out, dtype,
            size_t{1} * rows.size() * weights.cols);
    return absl::OkStatus();
  };
  return Unwrap(backend.LoadMatrix({weights.rows, weights.cols, dtype, bias, read}));
}

TEST_P(Conformance, MatMulMatchesAndARowKeepsItsBitsInAnyBatch) {
  constexpr int kRows = 103;
  for (DType dtype : kDTypes) {
    for (const auto& [outputs, inputs] : {std::pair(1, 1), {131, 37}, {64, 1201}}) {
      Dense weights = Dense::Random(outputs, inputs, 1, 1 / std::sqrt(static_cast<float>(inputs)));
      const std::vector<float> bias = Dense::Random(1, outputs, 2).values;
      Dense in = Dense::Random(kRows, inputs, 3);
      Dense expected(kRows, outputs);
      Dense whole(kRows, outputs);
      reference_->MatMul(in.view(), *Load(*reference_, weights, dtype, bias), expected.view());
      const auto matrix = Load(*backend_, weights, dtype, bias);
      single_threaded_->MatMul(in.view(), *matrix, whole.view());
      EXPECT_TRUE(Near(whole, expected, 2e-5F));

      for (int batch : {1, 2, 3, 4, 5, 6, 7, 11, 12, 13, 16, 96, kRows}) {
        Dense parts(kRows, outputs);
        for (int first = 0; first < kRows; first += batch) {
          const Range rows{first, std::min(first + batch, kRows)};
          backend_->MatMul(in.view().Rows(rows), *matrix, parts.view().Rows(rows));
        }
        EXPECT_TRUE(Near(parts, whole, 0)) << "in batches of " << batch;
      }
    }
  }
}

TEST_P(Conformance, EmbedGivesZerosOutsideItsSlice) {
  const std::vector<TokenId> tokens = {9, 10, 27, 46, 47};
  const BatchView batch{.tokens = 5, .token_ids = tokens.data()};
  Dense table = Dense::Random(37, 300, 1);
  for (DType dtype : kDTypes) {
    Dense expected(5, 300);
    Dense actual = Dense::Random(5, 300, 2);
    reference_->Embed(*Load(*reference_, table, dtype, {}), {10, 47}, batch, expected.view());
    backend_->Embed(*Load(*backend_, table, dtype, {}), {10, 47}, batch, actual.view());
    EXPECT_TRUE(Near(actual, expected, 0));
    EXPECT_EQ(actual.view().Row(0)[0], 0);
    EXPECT_NEAR(actual.view().Row(1)[5], table.values[5], 0.02);
  }
}

TEST_P(Conformance, RowOperationsMatch) {
  for (int cols : {3, 16, 577}) {
    const auto run = [cols](Backend& backend) {
      Dense delta = Dense::Random(40, cols, 1);
      Dense residual = Dense::Random(40, cols, 2);
      Dense gate_up = Dense::Random(40, 2 * cols, 3, 3);
      gate_up.values[0] = -200;
      Dense out(40, 2 * cols);
      backend.AddAndNorm(delta.view(), residual.view(), Dense::Random(1, cols, 4).values.data(),
                         1e-2F, out.view().Columns({0, cols}));
      backend.GatedSilu(gate_up.view(), out.view().Columns({cols, 2 * cols}));
      return std::pair(out, residual);
    };
    EXPECT_TRUE(Near(run(*backend_).first, run(*reference_).first, 3e-5F));
    EXPECT_TRUE(Near(run(*backend_).second, run(*reference_).second, 0));
  }
}

#if HWY_ARCH_X86
constexpr int64_t kTargets[] = {HWY_AVX3, HWY_AVX2, HWY_SSE2};
#else
constexpr int64_t kTargets[] = {HWY_NEON_WITHOUT_AES};
#endif

}  // namespace

INSTANTIATE_TEST_SUITE_P(Cpu, Conformance, testing::ValuesIn(kTargets),
                         [](const auto& target) { return hwy::TargetName(target.param); });

}  // namespace shardwell
