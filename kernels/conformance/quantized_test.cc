// Conformance tests of quantised weights: products, experts' products and embeddings.
#include <algorithm>
#include <cmath>
#include <string>

#include "absl/strings/str_cat.h"
#include "hwy/targets.h"
#include "kernels/conformance/conformance.h"
#include "kernels/conformance/products.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/reference/reference_backend.h"

namespace shardwell {
namespace {

using enum Encoding::Values;

constexpr Encoding Grouped(Encoding::Values values, int group_size, DType scale_dtype) {
  return Encoding::Grouped(values, group_size, scale_dtype);
}

constexpr Encoding Int4WithZeroPoints(int group_size, DType scale_dtype) {
  return Encoding::Grouped(kInt4, group_size, scale_dtype, /*has_zero_points=*/true);
}

// One encoding of each kind. Together they have every group size and every type of scale.
constexpr Encoding kEncodings[] = {
    Encoding::Int8(),
    Encoding::Fp8(),
    Grouped(kInt8, 64, DType::kF16),
    Grouped(kFp8, 128, DType::kF32),
    Grouped(kInt4, 32, DType::kBF16),
    Int4WithZeroPoints(128, DType::kF16),
    Grouped(kFp4, 16, DType::kBF16),
};

// A matrix to test with. The emulator of CUDA is slow, so the tests list a few small ones, and do
// not try every combination.
struct MatrixCase {
  Encoding encoding;
  int outputs;
  int inputs;
  bool permuted = false;  // Whether it has an input order.
  // Whether it is like lm_head, which has no bias, and whose results are float32.
  bool makes_logits = false;

  std::string Describe() const {
    return absl::StrCat(outputs, " x ", inputs, " of ", encoding.Describe());
  }
};

constexpr MatrixCase kProductCases[] = {
    {Encoding::Int8(), 1, 1},
    {Encoding::Int8(), 131, 37},
    {Encoding::Int8(), 35, 4201},
    {.encoding = Encoding::Int8(), .outputs = 70, .inputs = 1100, .makes_logits = true},
    {Encoding::Fp8(), 131, 37},
    {.encoding = Encoding::Fp8(), .outputs = 20, .inputs = 1100, .makes_logits = true},
    {Grouped(kInt8, 16, DType::kF32), 70, 37},
    {Grouped(kInt8, 128, DType::kBF16), 19, 601, /*permuted=*/true},
    {Grouped(kFp8, 32, DType::kBF16), 70, 100, /*permuted=*/true},
    {Grouped(kFp8, 128, DType::kF32), 35, 640},
    {Grouped(kInt4, 16, DType::kF32), 70, 37},
    {Grouped(kInt4, 32, DType::kF16), 1, 1},
    {Grouped(kInt4, 128, DType::kBF16), 35, 576, /*permuted=*/false, /*makes_logits=*/true},
    {Int4WithZeroPoints(16, DType::kBF16), 35, 203, /*permuted=*/true},
    {Int4WithZeroPoints(32, DType::kF32), 131, 64},
    {Int4WithZeroPoints(64, DType::kF16), 9, 4201},
    {Int4WithZeroPoints(128, DType::kF16), 35, 601, /*permuted=*/true},
    {Grouped(kFp4, 16, DType::kBF16), 35, 601},
    {Grouped(kFp4, 32, DType::kBF16), 131, 96, /*permuted=*/false, /*makes_logits=*/true},
    {Grouped(kFp4, 64, DType::kF16), 19, 131, /*permuted=*/true},
};

// Returns random rows, except that row 1 has an outlier, row 3 is zeros, row 4 is ones, which make
// the largest integer sums, and row 6 is tiny.
Dense RowsWithEdgeCases(int rows, int inputs, DType dtype) {
  Dense in = Dense::Random(rows, inputs, 3, 1, dtype);
  in.Row(1)[inputs / 2] = -2048;
  std::fill_n(in.Row(3), inputs, 0);
  std::fill_n(in.Row(4), inputs, 1);
  std::transform(in.Row(6), in.Row(7), in.Row(6), [](float x) { return x > 0 ? 0x1p-10F : 0; });
  return in;
}

// Compares results after dividing each row by its largest input, because a backend may quantize a
// row of inputs in proportion to that value.
testing::AssertionResult NearForQuantized(Dense actual, Dense expected, Dense in, DType out_type) {
  for (int row = 0; row < in.rows; ++row) {
    const auto [low, high] = std::minmax_element(in.Row(row), in.Row(row) + in.cols);
    const float largest = std::max({-*low, *high, 0x1p-10F});
    for (Dense* results : {&actual, &expected}) {
      for (float& result : std::span(results->Row(row), results->cols)) result /= largest;
    }
  }
  return Near(actual, expected, 2e-4F, RelativeRoundingError(out_type) + 1e-5F);
}

// Loads `source`, and multiplies all rows of `in` by it at once.
Dense LoadAndMultiply(Backend& backend, const Dense& in, const MatrixSource& source,
                      DType out_type) {
  return RunMatMul(backend, in, *Unwrap(backend.LoadMatrix(source)), source.outputs, out_type,
                   in.rows);
}

TEST_P(Conformance, QuantizedMatMulMatchesAndARowKeepsItsBitsInAnyBatch) {
  constexpr int kRows = 71;
  // The emulator of CUDA is too slow for every size of batch.
  const std::vector<int> batches = GetParam().instruction_set == 0
                                       ? std::vector{5, 16, 17, 64, kRows}
                                       : std::vector{1, 2, 3, 4, 5, 6, 8, 9, 13, 16, 17, 64, kRows};
  for (const MatrixCase& test : kProductCases) {
    const DType out_type = test.makes_logits ? DType::kF32 : activation_dtype();
    const auto bias =
        Dense::Random(test.makes_logits ? 0 : 1, test.outputs, 2, 1, activation_dtype()).values;
    const std::vector<int32_t> order = RandomOrder(test.permuted ? test.inputs : 0, 4);
    MatrixSource source = RandomSource(test.encoding, test.outputs, test.inputs, 1);
    source.bias = bias;
    source.input_order = order;
    const Dense in = RowsWithEdgeCases(kRows, test.inputs, activation_dtype());
    const Dense expected = LoadAndMultiply(*reference_, in, source, DType::kF32);
    const Dense unbatched = LoadAndMultiply(*second_backend_, in, source, out_type);
    const auto matrix = Unwrap(backend_->LoadMatrix(source));
    for (int batch : batches) {
      SCOPED_TRACE(testing::Message() << test.Describe() << ", in batches of " << batch);
      const Dense batched = RunMatMul(*backend_, in, *matrix, test.outputs, out_type, batch);
      EXPECT_TRUE(NearForQuantized(batched, expected, in, out_type));
      EXPECT_TRUE(!GetParam().deterministic || Near(batched, unbatched, 0));
    }
  }
}

TEST_P(Conformance, QuantizedMatMulTakesManyRows) {
  for (const Encoding& encoding : {Encoding::Int8(), Int4WithZeroPoints(32, DType::kF16)}) {
    const MatrixSource source = RandomSource(encoding, 150, 70, 1);
    const Dense in = RowsWithEdgeCases(1100, source.inputs, activation_dtype());
    EXPECT_TRUE(NearForQuantized(LoadAndMultiply(*backend_, in, source, DType::kF32),
                                 LoadAndMultiply(*reference_, in, source, DType::kF32), in,
                                 DType::kF32))
        << encoding.Describe();
  }
}

TEST_P(Conformance, QuantizedMatMulGivesAnOutputTheSameBitsBesideAnyOthers) {
  if (!backend_->traits().size_invariant) GTEST_SKIP() << "this backend does not promise it";
  constexpr Range kSlice{3, 40};
  for (const Encoding& encoding : kEncodings) {
    const MatrixSource whole = RandomSource(encoding, 85, 300, 1);
    MatrixSource slice = whole;
    slice.outputs = kSlice.size();
    slice.read = [&](Range rows, WeightPlanes out) {
      return whole.read({rows.begin + kSlice.begin, rows.end + kSlice.begin}, out);
    };
    for (int rows : {1, 19}) {
      const Dense in = Dense::Random(rows, whole.inputs, 3, 1, activation_dtype());
      const Dense all = LoadAndMultiply(*backend_, in, whole, DType::kF32);
      Dense expected(rows, slice.outputs);
      for (int row = 0; row < rows; ++row) {
        std::copy_n(all.Row(row) + kSlice.begin, slice.outputs, expected.Row(row));
      }
      EXPECT_TRUE(Near(LoadAndMultiply(*backend_, in, slice, DType::kF32), expected, 0))
          << encoding.Describe();
    }
  }
}

void ExpectNonFiniteInputsConfined(Backend& backend) {
  const DType dtype = backend.traits().activation_dtype;
  constexpr int kOutputs = 21;
  const Dense finite = Dense::Random(20, 600, 3, 1, dtype);
  for (const Encoding& encoding : kEncodings) {
    const auto matrix =
        Unwrap(backend.LoadMatrix(RandomSource(encoding, kOutputs, finite.cols, 1)));
    for (const auto& [non_finite, batch] :
         {std::pair(NAN, 4), {NAN, finite.rows}, {INFINITY, 4}, {INFINITY, finite.rows}}) {
      SCOPED_TRACE(testing::Message() << encoding.Describe() << ", with " << non_finite);
      Dense in = finite;
      in.Row(2)[555] = non_finite;
      Dense expected = RunMatMul(backend, finite, *matrix, kOutputs, dtype, batch);
      Dense actual = RunMatMul(backend, in, *matrix, kOutputs, dtype, batch);
      EXPECT_TRUE(
          std::none_of(actual.Row(2), actual.Row(3), [](float x) { return std::isfinite(x); }));
      std::copy(expected.Row(2), expected.Row(3), actual.Row(2));
      EXPECT_TRUE(Near(actual, expected, 0));
    }
  }
}

TEST_P(Conformance, QuantizedMatMulConfinesANonFiniteInputToItsRow) {
  ExpectNonFiniteInputsConfined(*backend_);
}

TEST_P(Conformance, QuantizedExpertsMatchAndARowKeepsItsBitsInAnyBatch) {
  constexpr int kTokens = 100;
  constexpr MatrixCase kCases[] = {
      {Encoding::Int8(), 131, 37},
      {Encoding::Int8(), 40, 601},
      {Encoding::Fp8(), 70, 37},
      {Grouped(kInt8, 32, DType::kF16), 20, 100},
      {Grouped(kFp8, 64, DType::kF32), 20, 150, /*permuted=*/true},
      {Grouped(kInt4, 128, DType::kBF16), 20, 256},
      {Int4WithZeroPoints(32, DType::kF16), 70, 75, /*permuted=*/true},
      {Grouped(kFp4, 16, DType::kBF16), 40, 75},
  };
  for (const MatrixCase& test : kCases) {
    SCOPED_TRACE(test.Describe());
    std::vector<std::vector<int32_t>> orders(kExperts);
    std::vector<MatrixSource> sources(kExperts);
    for (int e = 0; e < kExperts; ++e) {
      sources[e] = RandomSource(test.encoding, test.outputs, test.inputs, 10 + e);
      // Experts 0 and 4 have no order, and each of the others has its own.
      if (test.permuted && e % 4 != 0) orders[e] = RandomOrder(test.inputs, e);
      sources[e].input_order = orders[e];
    }
    const Dense in = Dense::Random(kTokens, test.inputs, 1, 1, activation_dtype());
    const auto run = [&](Backend& backend, int batch) {
      return RunExperts(backend, in, sources, batch, /*accumulate=*/false);
    };
    const Dense unbatched = run(*second_backend_, kTokens);
    EXPECT_TRUE(Near(unbatched, run(*reference_, kTokens),
                     4e-4F + 4 * RelativeRoundingError(activation_dtype()),
                     RelativeRoundingError(activation_dtype())));
    for (int batch : {3, 40}) EXPECT_TRUE(Near(run(*backend_, batch), unbatched, 0)) << batch;
  }
}

// Checks that Embed gives exactly what DecodeRow does, and zeros for ids that are not held.
void ExpectEmbedDecodes(Backend& backend, const MatrixSource& table) {
  const Range held{10, 10 + table.outputs};
  const std::vector<TokenId> ids = {9, 10, 11, 12, 13, 14, 15, 40, held.end - 1, held.end};
  Dense expected(static_cast<int>(ids.size()), table.inputs);
  std::vector<std::byte> memory;
  const WeightPlanes planes = PlanesIn(memory, 1, table.inputs, table.encoding);
  for (int t = 1; t < expected.rows - 1; ++t) {
    const int row = ids[t] - held.begin;
    ASSERT_OK(table.read({row, row + 1}, planes));
    DecodeRow(table.encoding, planes, table.inputs, expected.Row(t));
  }
  const auto tokens = ArrayOn(backend, ids);
  const OwnedView out = Dense::Random(expected.rows, table.inputs, 2).On(backend);
  backend.Embed(*Unwrap(backend.LoadMatrix(table)), held,
                {.tokens = expected.rows, .token_ids = tokens.get()}, out.view);
  EXPECT_TRUE(Near(Dense::From(backend, out.view), expected, 0)) << table.encoding.Describe();
}

TEST_P(Conformance, QuantizedEmbedGivesTheDecodedRows) {
  for (const Encoding& encoding : kEncodings) {
    for (Backend* backend : {backend_.get(), reference_.get()}) {
      ExpectEmbedDecodes(*backend, RandomSource(encoding, 70, 301, 1));
    }
  }
  // These tables are so large that a backend loads them in several pieces.
  ExpectEmbedDecodes(*backend_, RandomSource(Encoding::Int8(), 1100, 2101, 1));
  ExpectEmbedDecodes(*backend_, RandomSource(Int4WithZeroPoints(64, DType::kBF16), 2100, 2101, 1));
}

// The CPU's fastest arithmetic, which takes other kernels for 4-bit weights, and on AMD for FP8.
// The parameter is the instruction sets that may be used.
class FastestCpu : public testing::TestWithParam<int64_t> {
 protected:
  void SetUp() override {
    hwy::SetSupportedTargetsForTest(hwy::SupportedTargets() & GetParam());
    if (!FastestCpuArithmetic().byte_inputs) GTEST_SKIP() << "this CPU has no such kernels";
    backend_ = MakeCpuBackend(3, FastestCpuArithmetic());
  }

  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }

  const std::unique_ptr<Backend> reference_ = MakeReferenceBackend();
  std::unique_ptr<Backend> backend_;
};

INSTANTIATE_TEST_SUITE_P(Cpu, FastestCpu, testing::Values(int64_t{-1}, HWY_AVX2 | HWY_SSE2),
                         [](const auto& test) { return test.param == -1 ? "Widest" : "AVX2"; });

// Returns rows that rounding to bfloat16 or to 8 bits leaves as they are. Each 32 inputs are whole
// numbers times a power of two of their own, and each 16 begin with the largest such number.
Dense RowsOfBytes(int rows, int inputs) {
  Dense in = Dense::Random(rows, inputs, 3, 50);
  for (int row = 0; row < rows; ++row) {
    for (int k = 0; k < inputs; ++k) {
      float& value = in.Row(row)[k];
      value = k % 16 == 0 ? std::copysign(127.0F, value)
                          : std::clamp(std::round(value), -127.0F, 127.0F);
      value = std::ldexp(value, (row + k / 32) % 5 - 9);
    }
  }
  std::fill_n(in.Row(3), inputs, 0);
  std::fill_n(in.Row(4), inputs, -1);
  return in;
}

TEST_P(FastestCpu, IsExactForInputsThatNeedNoRounding) {
  for (const MatrixCase& test : kProductCases) {
    const auto bias = Dense::Random(1, test.outputs, 2).values;
    MatrixSource source = RandomSource(test.encoding, test.outputs, test.inputs, 1);
    source.bias = bias;
    const Dense in = RowsOfBytes(103, test.inputs);
    EXPECT_TRUE(NearForQuantized(LoadAndMultiply(*backend_, in, source, DType::kF32),
                                 LoadAndMultiply(*reference_, in, source, DType::kF32), in,
                                 DType::kF32))
        << test.Describe();
  }
}

TEST_P(FastestCpu, DoesNotOverflowWithTheLargestWeightsAndInputs) {
  constexpr int kInputs = 64;
  Dense in = Dense::Random(2, kInputs, 3);
  std::fill_n(in.Row(0), kInputs, 1);
  std::fill_n(in.Row(1), kInputs, -1);
  for (const Encoding& encoding : {Grouped(kInt4, 32, DType::kF32), Grouped(kFp4, 32, DType::kF32),
                                   Int4WithZeroPoints(32, DType::kF32)}) {
    // Output i has the 4-bit value i throughout, and the zero point 15 - i.
    const MatrixSource random = RandomSource(encoding, 16, kInputs, 1);
    MatrixSource source = random;
    source.read = [&](Range rows, WeightPlanes out) {
      absl::Status status = random.read(rows, out);
      for (int i = rows.begin; i < rows.end; ++i) {
        const WeightPlanes row = out.Skip(i - rows.begin, kInputs, encoding);
        std::fill_n(static_cast<uint8_t*>(row.values), kInputs / 2, i * 0x11);
        std::fill_n(row.zero_points, encoding.ZeroPointBytes(kInputs), 15 - i);
      }
      return status;
    };
    EXPECT_TRUE(NearForQuantized(LoadAndMultiply(*backend_, in, source, DType::kF32),
                                 LoadAndMultiply(*reference_, in, source, DType::kF32), in,
                                 DType::kF32))
        << encoding.Describe();
  }
}

TEST_P(FastestCpu, RoundsToNearestAndARowKeepsItsBitsInAnyBatch) {
  constexpr int kRows = 103;
  const auto one_thread = MakeCpuBackend(1, FastestCpuArithmetic());
  for (const MatrixCase& test : kProductCases) {
    SCOPED_TRACE(test.Describe());
    const std::vector<int32_t> order = RandomOrder(test.permuted ? test.inputs : 0, 4);
    MatrixSource source = RandomSource(test.encoding, test.outputs, test.inputs, 1);
    source.input_order = order;
    const Dense in = Dense::Random(kRows, test.inputs, 3);
    const Dense unbatched = LoadAndMultiply(*one_thread, in, source, DType::kF32);
    const Dense expected = LoadAndMultiply(*reference_, in, source, DType::kF32);
    double errors = 0;
    double squares = 0;
    for (size_t i = 0; i < expected.values.size(); ++i) {
      errors += std::pow(unbatched.values[i] - expected.values[i], 2);
      squares += std::pow(expected.values[i], 2);
    }
    // Rounding 32 normal numbers to the nearest of 255 levels loses 0.55%, and truncating 1.1%.
    EXPECT_LT(std::sqrt(errors / squares), 0.007);
    const auto matrix = Unwrap(backend_->LoadMatrix(source));
    for (int batch : {1, 2, 3, 5, 6, 7, 13, 16, 96}) {
      EXPECT_TRUE(
          Near(RunMatMul(*backend_, in, *matrix, test.outputs, DType::kF32, batch), unbatched, 0))
          << batch;
    }
  }
}

TEST_P(FastestCpu, ConfinesANonFiniteInputToItsRow) { ExpectNonFiniteInputsConfined(*backend_); }

TEST_P(FastestCpu, EmbedGivesTheDecodedRows) {
  for (const Encoding& encoding : kEncodings) {
    ExpectEmbedDecodes(*backend_, RandomSource(encoding, 70, 301, 1));
  }
}

}  // namespace
}  // namespace shardwell
