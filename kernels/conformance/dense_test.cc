// Conformance tests of the operations of a dense model other than attention and sampling: matrix
// products, embeddings, row operations and uploads.
#include <algorithm>
#include <cmath>
#include <utility>

#include "kernels/conformance/conformance.h"
#include "kernels/conformance/products.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/reference/reference_backend.h"

namespace shardwell {
namespace {

TEST_P(Conformance, MatMulMatchesAndARowKeepsItsBitsInAnyBatch) {
  constexpr int kRows = 103;
  for (DType dtype : StoredTypes()) {
    for (const auto& [outputs, inputs] : {std::pair(1, 1), {131, 37}, {64, 4201}, {70, 1100}}) {
      // The last shape is like lm_head: it has no bias, and its results are float32.
      const DType out_type = outputs == 70 ? DType::kF32 : activation_dtype();
      const Dense weights =
          Dense::Random(outputs, inputs, 1, 1 / std::sqrt(static_cast<float>(inputs)));
      const auto bias =
          Dense::Random(outputs == 70 ? 0 : 1, outputs, 2, 1, activation_dtype()).values;
      const Dense in = Dense::Random(kRows, inputs, 3, 1, activation_dtype());
      const auto run = [&](Backend& backend, const Matrix& matrix, int batch) {
        return RunMatMul(backend, in, matrix, outputs,
                         &backend == reference_.get() ? DType::kF32 : out_type, batch);
      };
      const Dense expected = run(*reference_, *LoadDense(*reference_, weights, dtype, bias), kRows);
      const Dense unbatched =
          run(*second_backend_, *LoadDense(*second_backend_, weights, dtype, bias), kRows);
      const auto matrix = LoadDense(*backend_, weights, dtype, bias);
      for (int batch : {1, 2, 3, 4, 5, 6, 7, 11, 12, 13, 16, 96, kRows}) {
        SCOPED_TRACE(testing::Message() << outputs << " outputs, in batches of " << batch);
        const Dense batched = run(*backend_, *matrix, batch);
        EXPECT_TRUE(Near(batched, expected, activation_dtype() == DType::kF32 ? 2e-5F : 2e-4F,
                         RelativeRoundingError(out_type)));
        EXPECT_TRUE(!GetParam().deterministic || Near(batched, unbatched, 0));
      }
    }
  }
}

TEST(CpuBf16, RoundsItsInputsToNearestAndARowKeepsItsBitsInAnyBatch) {
  if (!FastestCpuArithmetic().bf16) GTEST_SKIP() << "this is no AMD CPU with AVX512-BF16";
  constexpr int kRows = 103;
  const auto reference = MakeReferenceBackend();
  const auto one_thread = MakeCpuBackend(1, {.bf16 = true});
  const auto three_threads = MakeCpuBackend(3, {.bf16 = true});
  for (const auto& [outputs, inputs] : {std::pair(1, 1), {131, 37}, {64, 4201}}) {
    const Dense weights =
        Dense::Random(outputs, inputs, 1, 1 / std::sqrt(static_cast<float>(inputs)));
    const auto bias = Dense::Random(1, outputs, 2).values;
    const auto run = [&](Backend& backend, DType rounding, int batch) {
      return RunMatMul(backend, Dense::Random(kRows, inputs, 3, 1, rounding),
                       *LoadDense(backend, weights, DType::kBF16, bias), outputs, DType::kF32,
                       batch);
    };
    const Dense unbatched = run(*one_thread, DType::kF32, kRows);
    EXPECT_TRUE(Near(unbatched, run(*reference, DType::kBF16, kRows), 2e-5F));
    for (int batch : {1, 2, 5, 12, 13, 96})
      EXPECT_TRUE(Near(run(*three_threads, DType::kF32, batch), unbatched, 0));
  }
}

TEST_P(Conformance, EmbedGivesZerosOutsideItsSliceAndTheTablesRowsWithin) {
  // The table is so large that a backend loads it in several pieces.
  const Dense table = Dense::Random(1100, 2101, 1);
  const std::vector<TokenId> ids = {9, 10, 700, 1109, 1110};
  for (DType dtype : StoredTypes()) {
    const auto run = [&](Backend& backend) {
      const auto tokens = ArrayOn(backend, ids);
      const OwnedView out = Dense::Random(5, table.cols, 2).On(backend);
      backend.Embed(*LoadDense(backend, table, dtype), {10, 1110},
                    {.tokens = 5, .token_ids = tokens.get()}, out.view);
      return Dense::From(backend, out.view);
    };
    Dense actual = run(*backend_);
    EXPECT_TRUE(Near(actual, run(*reference_), 0));
    EXPECT_EQ(actual.Row(0)[0], 0);
    EXPECT_NEAR(actual.Row(1)[5], table.values[5], 0.02);
  }
}

TEST_P(Conformance, RowOperationsMatch) {
  constexpr int kRows = 12;
  for (int cols : {3, 16, 577, 5120}) {
    const auto run = [&](Backend& backend) {
      const DType dtype = backend.traits().activation_dtype;
      Dense gates = Dense::Random(kRows, 2 * cols, 3, 3, activation_dtype());
      gates.values[0] = -200;
      const OwnedView gate_up = gates.On(backend, dtype);
      const OwnedView delta =
          Dense::Random(kRows, cols, 1, 1, activation_dtype()).On(backend, dtype);
      const OwnedView residual = Dense::Random(kRows, cols, 2).On(backend);
      const auto weight = ArrayOn(backend, Dense::Random(1, cols, 4).values);
      const auto from_rows = ArrayOn(backend, std::vector{7, 0, 7});
      const auto to_rows = ArrayOn(backend, std::vector{2, 0, 1});
      const OwnedView out = Dense(8 * kRows + 3, cols).On(backend, dtype);
      // Each operation below writes its own slice of the rows of `out`.
      const auto part = [&](int i) {
        return out.view.Rows({i * kRows, std::min((i + 1) * kRows, out.view.rows)});
      };
      const OwnedView other = Dense::Random(kRows, cols, 5).On(backend);
      const float* w = weight.get();
      backend.AddAndNorm({}, residual.view, {.weight = w, .epsilon = 1e-2F, .scale = 2}, part(0));
      backend.AddAndNorm(delta.view, residual.view, {w, 1e-2F}, part(1));
      backend.AddAndNorm(delta.view, other.view,
                         {.weight = w, .epsilon = 1, .delta_weight = w, .scale = 0.7F}, part(2));
      backend.AddAndNorm(delta.view, other.view,
                         {.weight = w, .epsilon = 1, .replaces_residual = true}, part(3));
      backend.Gate({Activation::kSilu}, gate_up.view, part(4));
      backend.Gate({Activation::kGeluTanh}, gate_up.view, part(5));
      backend.Gate({.limit = 0.8F}, gate_up.view, part(6));
      backend.Gate({.limit = 1, .up_offset = 1, .slope = 1.7F, .interleaved = true}, gate_up.view,
                   part(7));
      backend.CopyRows(delta.view, {3, from_rows.get(), to_rows.get()}, part(8));
      return std::pair(Dense::From(backend, out.view), Dense::From(backend, residual.view));
    };
    const auto [out, residual] = run(*backend_);
    const auto [expected_out, expected_residual] = run(*reference_);
    EXPECT_TRUE(Near(out, expected_out, 3e-5F, RelativeRoundingError(activation_dtype()))) << cols;
    EXPECT_TRUE(Near(residual, expected_residual, 0));
  }
}

TEST_P(Conformance, LogitsAreCappedAndSpread) {
  const auto run = [](Backend& backend) {
    const OwnedView reduced_logits = Dense::Random(3, 21, 1, 20).On(backend);
    const OwnedView full_logits = Dense(3, 50).On(backend);
    std::vector<int32_t> columns(full_logits.view.cols, -1);
    for (int i = 0; i < reduced_logits.view.cols; ++i) columns[9 + 2 * i] = i;
    const auto on_device = ArrayOn(backend, columns);
    backend.CapLogits(30, reduced_logits.view);
    backend.SpreadLogits(reduced_logits.view, on_device.get(), full_logits.view);
    return Dense::From(backend, full_logits.view);
  };
  Dense actual = run(*backend_);
  EXPECT_TRUE(Near(actual, run(*reference_), 1e-5F));
  EXPECT_EQ(actual.Row(2)[48], kAbsentLogit);
  EXPECT_NEAR(actual.Row(2)[49], 30 * std::tanh(Dense::Random(3, 21, 1, 20).values.back() / 30),
              1e-5);
}

TEST_P(Conformance, AnglesMatchAtFarPositions) {
  const auto run = [](Backend& backend) {
    const auto positions = ArrayOn(backend, std::vector{0, 1, 4097, 131071, 9'999'999});
    const auto frequencies = ArrayOn(backend, Dense::Random(1, 300, 1, 0.3F).values);
    const OwnedView out = Dense(5, 600).On(backend);
    backend.RopeAngles({.tokens = 5, .positions = positions.get()}, frequencies.get(), 1.1F,
                       out.view);
    return Dense::From(backend, out.view);
  };
  EXPECT_TRUE(Near(run(*backend_), run(*reference_), 1e-6F));
}

TEST_P(Conformance, UploadsTakeEffectInOrderAtAnySizeAndOffset) {
  std::vector<uint8_t> expected((size_t{17} << 20) + 3);
  const Buffer memory = Unwrap(backend_->Allocate(expected.size()));
  uint8_t fill = 0;
  for (const Range range :
       {Range{0, static_cast<int>(expected.size())}, {1, 9000}, {4, 47}, {32, 4200}, {40, 41}}) {
    std::vector<uint8_t> bytes(range.size());
    for (size_t i = 0; i < bytes.size(); i += 1 + i / 64) bytes[i] = ++fill;
    backend_->Upload(bytes.data(), static_cast<uint8_t*>(memory.get()) + range.begin, bytes.size());
    std::ranges::copy(bytes, expected.begin() + range.begin);
  }
  std::vector<uint8_t> actual(expected.size());
  ASSERT_OK(backend_->Download(memory.get(), actual.data(), actual.size()));
  EXPECT_TRUE(actual == expected);
}

}  // namespace
}  // namespace shardwell
