// Tests what is particular to the CUDA backend's products with quantised weights. The conformance
// suite has the rest.
#include "kernels/cuda/gemm/quantized_matmul.h"

#include <algorithm>
#include <cmath>

#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/runtime/library.h"
#include "kernels/testing.h"

namespace shardwell::cuda {
namespace {

using enum Encoding::Values;

constexpr Encoding kAwq = Encoding::Grouped(kInt4, 128, DType::kF16, /*has_zero_points=*/true);

class QuantizedMatmulTest : public testing::TestWithParam<DType> {
 protected:
  // Multiplies all rows of `in` by `matrix`, `batch` at a time, and returns float32 results.
  Dense Multiply(View in, const Matrix& matrix, int outputs, int batch) {
    const OwnedView out = Dense(in.rows, outputs).On(*backend_);
    for (int first = 0; first < in.rows; first += batch) {
      const Range rows{first, std::min(first + batch, in.rows)};
      backend_->MatMul(in.Rows(rows), matrix, out.view.Rows(rows));
    }
    return Dense::From(*backend_, out.view);
  }

  Runtime& runtime_ = *Unwrap(LoadDefaultRuntime());
  // These tests are of our own kernels, which round no activation.
  const std::unique_ptr<Backend> backend_ = Unwrap(
      OpenCudaBackend(runtime_, {.dtype = GetParam(),
                                 .features = GpuFeatures::All().Without(
                                     {GpuFeature::kCublasLtFp8, GpuFeature::kCutlassExperts})}));
};

// Returns random weights whose groups' scales are `scale` times a fraction. The rows' scales make
// up for that.
MatrixSource WithScalesNear(float scale, const Encoding& encoding, int outputs, int inputs) {
  MatrixSource source = RandomSource(encoding, outputs, inputs, 1);
  source.read = [=, read = source.read](Range rows, WeightPlanes out) {
    RETURN_IF_ERROR(read(rows, out));
    std::vector<float> scales(rows.size() * encoding.Groups(inputs));
    for (size_t i = 0; i < scales.size(); ++i) scales[i] = scale / static_cast<float>(1 + i % 7);
    Convert(scales.data(), DType::kF32, out.group_scales, encoding.scale_dtype, scales.size());
    std::fill_n(out.row_scales, rows.size(), 0.01F / scale);
    return absl::OkStatus();
  };
  return source;
}

// Each row of activations picks one input, times float16's largest or smallest power of two. So a
// result is one weight, and must have all the bits that DecodeRow gives it.
TEST_P(QuantizedMatmulTest, NoKernelRoundsAWeightOrAScaleOfAnySize) {
  constexpr int kOutputs = 32;
  constexpr int kInputs = 80;
  const auto power = [](int row) { return row % 3 == 0 ? 0x1p-24F : 0x1p15F; };
  Dense picker(kInputs, kInputs);
  for (int row = 0; row < kInputs; ++row) picker.Row(row)[row] = power(row);
  const OwnedView in = picker.On(*backend_, GetParam());
  const std::pair<Encoding, float> cases[] = {
      {Encoding::Int8(), 1},
      {Encoding::Fp8(), 1},
      {Encoding::Grouped(kFp8, 128, DType::kF32), 1e-4F},
      {Encoding::Grouped(kInt8, 16, DType::kF32), 1e-9F},
      {Encoding::Grouped(kInt4, 64, DType::kF16, /*has_zero_points=*/true), 1e-6F},
      {Encoding::Grouped(kInt4, 16, DType::kF16), 6e4F},
      {Encoding::Grouped(kFp4, 16, DType::kBF16), 448},
      {Encoding::Grouped(kFp4, 32, DType::kBF16), 0x1p-60F},
      {Encoding::Grouped(kFp4, 32, DType::kBF16), 0x1p60F}};
  for (const auto& [encoding, scale] : cases) {
    const MatrixSource source = WithScalesNear(scale, encoding, kOutputs, kInputs);
    std::vector<std::byte> memory;
    const WeightPlanes planes = PlanesIn(memory, kOutputs, kInputs, encoding);
    ASSERT_OK(source.read({0, kOutputs}, planes));
    Dense expected(kInputs, kOutputs);
    for (int output = 0; output < kOutputs; ++output) {
      float weights[kInputs];
      DecodeRow(encoding, planes.Skip(output, kInputs, encoding), kInputs, weights);
      for (int row = 0; row < kInputs; ++row) expected.Row(row)[output] = weights[row] * power(row);
    }
    const auto matrix = Unwrap(backend_->LoadMatrix(source));
    for (const int batch : {8, 16, 40, kInputs}) {
      EXPECT_TRUE(Near(Multiply(in.view, *matrix, kOutputs, batch), expected, 0))
          << encoding.Describe() << " near " << scale << ", in batches of " << batch;
    }
  }
}

TEST_P(QuantizedMatmulTest, InTilesAnOutputHasTheSameBitsBesideAnyOthers) {
  constexpr int kSkipped = 75;
  const OwnedView in = Dense::Random(66, 200, 1).On(*backend_, GetParam());
  for (const Encoding& encoding :
       {Encoding::Fp8(), kAwq, Encoding::Grouped(kFp4, 16, DType::kBF16)}) {
    const MatrixSource whole = RandomSource(encoding, 140, in.view.cols, 1);
    MatrixSource rest = whole;
    rest.outputs -= kSkipped;
    rest.read = [&](Range rows, WeightPlanes out) {
      return whole.read({rows.begin + kSkipped, rows.end + kSkipped}, out);
    };
    Dense all = Multiply(in.view, *Unwrap(backend_->LoadMatrix(whole)), whole.outputs, 66);
    Dense some = Multiply(in.view, *Unwrap(backend_->LoadMatrix(rest)), rest.outputs, 33);
    for (int row = 0; row < all.rows; ++row) {
      EXPECT_TRUE(std::equal(some.Row(row), some.Row(row) + some.cols, all.Row(row) + kSkipped))
          << encoding.Describe() << ", row " << row;
    }
  }
}

TEST_P(QuantizedMatmulTest, ThePaddingOfTheWeightsIsZero) {
  constexpr int kOutputs = 20;
  constexpr int kInputs = 37;
  Dense padded(1, kRowAlignment, /*value=*/1);
  std::fill_n(padded.Row(0), kInputs, 0);
  const OwnedView in = padded.On(*backend_, GetParam());
  for (const Encoding& encoding :
       {Encoding::Fp8(), kAwq, Encoding::Grouped(kInt4, 16, DType::kF32, /*has_zero_points=*/true),
        Encoding::Grouped(kInt4, 32, DType::kBF16), Encoding::Grouped(kFp4, 32, DType::kBF16)}) {
    const auto matrix = Unwrap(backend_->LoadMatrix(RandomSource(encoding, kOutputs, kInputs, 1)));
    EXPECT_TRUE(Near(Multiply(in.view, *matrix, kRowAlignment, 1), Dense(1, kRowAlignment), 0))
        << encoding.Describe();
  }
}

TEST_P(QuantizedMatmulTest, AMatrixWithTooManyInputsIsRefused) {
  EXPECT_THAT(backend_->LoadMatrix(RandomSource(kAwq, 1, kMaxQuantizedInputs + 1, 1)),
              FailsWith("has 98305 inputs; CUDA takes at most 98304"));
}

// Compares the backend with a QuantizedMatmul whose workspace holds only one tall tile.
class SmallWorkspaceTest : public QuantizedMatmulTest {
 protected:
  static constexpr int kOutputs = 70;
  static constexpr int kInputs = 100;
  static constexpr size_t kBytes =
      sizeof(uint16_t) * ExpertTileRows(/*tall=*/true) * RoundUp(kInputs, kRowAlignment);

  void SetUp() override { ASSERT_OK(small_.Init(GetParam(), workspace_.get(), kBytes)); }

  // Returns a source with an input order, which lasts as long as the test.
  MatrixSource PermutedSource(int seed) {
    MatrixSource source = RandomSource(kAwq, kOutputs, kInputs, seed);
    source.input_order = orders_.emplace_back(RandomOrder(kInputs, seed));
    return source;
  }

  // Returns what `multiply` writes to a view of `rows` rows, by way of `small_`.
  Dense InParts(int rows, absl::FunctionRef<void(View)> multiply) {
    const OwnedView out = Dense(rows, kOutputs).On(*backend_);
    EXPECT_OK(backend_->Await());
    multiply(out.view);
    EXPECT_OK(queue_->Await());
    return Dense::From(*backend_, out.view);
  }

  const std::unique_ptr<Device> device_ = Unwrap(runtime_.Open(0));
  const std::unique_ptr<Queue> queue_ = Unwrap(Queue::Create(*device_));
  const Buffer workspace_ = Unwrap(device_->Allocate(kBytes));
  Fp8Activations unused_{*queue_};
  QuantizedMatmul small_{*queue_, unused_};
  std::vector<std::vector<int32_t>> orders_;
};

TEST_P(SmallWorkspaceTest, RowsThatDoNotFitGoInParts) {
  constexpr int kRows = 270;
  const auto matrix = Unwrap(backend_->LoadMatrix(PermutedSource(1)));
  const OwnedView in = Dense::Random(kRows, kInputs, 1).On(*backend_, GetParam());
  const Dense in_parts = InParts(kRows, [&](View out) {
    small_.Multiply({in.view, static_cast<const DeviceMatrix&>(*matrix), out});
  });
  EXPECT_TRUE(Near(in_parts, Multiply(in.view, *matrix, kOutputs, kRows), 0));
}

TEST_P(SmallWorkspaceTest, ExpertsTilesThatDoNotFitGoInParts) {
  // The first has short tiles, of which eight fit, and the second has tall ones.
  for (const auto& [experts, tokens] : {std::pair(11, 60), {3, 80}}) {
    const Routing routing{.experts = experts, .per_token = 1};
    std::vector<MatrixSource> sources(experts);
    for (int e = 0; e < experts; ++e) sources[e] = PermutedSource(e);
    const auto stack = Unwrap(backend_->LoadExperts(sources));
    const OwnedRoutes routes = Unwrap(AllocateRoutes(*backend_, routing, tokens));
    const OwnedView logits = Dense::Random(tokens, experts, 2).On(*backend_);
    backend_->Route(routing, nullptr, logits.view, routes.routes);
    const OwnedView in = Dense::Random(tokens, kInputs, 1).On(*backend_, GetParam());
    const OwnedView whole = Dense(tokens, kOutputs).On(*backend_);
    backend_->MatMulExperts(in.view, *stack, routes.routes, whole.view);
    const Dense in_parts = InParts(tokens, [&](View out) {
      small_.MultiplyExperts(
          {in.view, static_cast<const DeviceMatrix&>(*stack), routes.routes, out});
    });
    EXPECT_TRUE(Near(in_parts, Dense::From(*backend_, whole.view), 0)) << experts << " experts";
  }
}

std::string TypeName(const testing::TestParamInfo<DType>& info) {
  return std::string(DTypeName(info.param));
}

INSTANTIATE_TEST_SUITE_P(Quantized, QuantizedMatmulTest, testing::Values(DType::kBF16, DType::kF16),
                         TypeName);
INSTANTIATE_TEST_SUITE_P(Quantized, SmallWorkspaceTest, testing::Values(DType::kBF16), TypeName);

}  // namespace
}  // namespace shardwell::cuda
