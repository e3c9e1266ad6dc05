// Tests the choice of GEMM method, on products that are too large for the conformance suite.
#include "kernels/accelerator.h"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/runtime/library.h"
#include "kernels/testing.h"

namespace shardwell {
namespace {

std::unique_ptr<Backend> Open(const CudaOptions& options) {
  return Unwrap(OpenCudaBackend(*Unwrap(cuda::LoadDefaultRuntime()), options));
}

// Checks a product for each number of rows in `batches`, after timing the methods. The weights pick
// every second input, so the right results are exact.
void CheckProducts(const CudaOptions& options, int outputs, std::initializer_list<int> batches) {
  const auto backend = Open(options);
  Dense picker(outputs, 2 * outputs);
  for (int i = 0; i < outputs; ++i) picker.Row(i)[2 * i] = 1;
  const auto matrix = LoadDense(*backend, picker, DType::kBF16);
  const Dense in = Dense::Random(std::max(batches), picker.cols, 1, 1, DType::kBF16);
  const OwnedView rows_in = in.On(*backend, DType::kBF16);
  // A shape can be timed once it has been used.
  backend->MatMul(rows_in.view.Rows({0, 1}), *matrix,
                  Dense(1, outputs).On(*backend, DType::kBF16).view);
  ASSERT_OK(backend->accelerator().UseGemms(Unwrap(backend->accelerator().TimeGemms())));
  for (int rows : batches) {
    Dense expected(in.rows, outputs);
    const OwnedView out = expected.On(*backend, DType::kBF16);
    backend->MatMul(rows_in.view.Rows({0, rows}), *matrix, out.view.Rows({0, rows}));
    for (int i = 0; i < rows * outputs; ++i) expected.values[i] = in.values[2 * i];
    EXPECT_TRUE(Near(Dense::From(*backend, out.view), expected, 0)) << rows << " rows";
  }
}

TEST(MatmulTest, WhicheverMethodIsTimedFastestIsRight) {
  CheckProducts({}, 1024, {1, 3, 8, 16, 17});
}

TEST(MatmulTest, TheTiledProductIsRightInShortTilesTallTilesAndSeveralBands) {
  CheckProducts({.features = {}}, 192, {1, 17, 64, 65, 1100});
}

TEST(MatmulTest, BackendsThatUseTheSameChoicesGiveTheSameBits) {
  const Dense weights = Dense::Random(1024, 2048, 1, 1, DType::kBF16);
  const Dense in = Dense::Random(4, weights.cols, 2, 1, DType::kBF16);
  const auto multiply = [&](Backend& backend) {
    const auto matrix = LoadDense(backend, weights, DType::kBF16);
    const OwnedView rows = in.On(backend, DType::kBF16);
    const OwnedView out = Dense(in.rows, weights.rows).On(backend);
    backend.MatMul(rows.view, *matrix, out.view);
    return Dense::From(backend, out.view).values;
  };
  // Without the small-batch kernel, the first backend's choice must be one of cuBLASLt's.
  const auto first = Open({.features = {GpuFeature::kCublasLt}});
  const auto second = Open({});
  multiply(*first);
  const GemmChoices choices = Unwrap(first->accelerator().TimeGemms());
  ASSERT_OK(first->accelerator().UseGemms(choices));
  EXPECT_NE(multiply(*second), multiply(*first));
  ASSERT_OK(second->accelerator().UseGemms(choices));
  EXPECT_EQ(multiply(*second), multiply(*first));
  EXPECT_THAT(second->accelerator().UseGemms({{"any", "short"}}), FailsWith("another build"));
}

TEST(MatmulTest, AtAnySizeAnOutputHasTheTiledKernelsBitsInAMatrixOfAnyShape) {
  const Dense weights = Dense::Random(192, 512, 1, 1, DType::kBF16);
  const Dense in = Dense::Random(20, weights.cols, 2, 1, DType::kBF16);
  // Returns the first 50 outputs of the product with the first `outputs` rows of the weights.
  const auto multiply = [&](GpuFeatures features, int outputs) {
    const auto backend = Open({.deterministic = true, .any_size = true, .features = features});
    Dense slice(outputs, weights.cols);
    std::copy_n(weights.values.begin(), slice.values.size(), slice.values.begin());
    const auto matrix = LoadDense(*backend, slice, DType::kBF16);
    const OwnedView rows = in.On(*backend, DType::kBF16);
    const OwnedView out = Dense(in.rows, outputs).On(*backend);
    backend->MatMul(rows.view, *matrix, out.view);
    EXPECT_TRUE(backend->accelerator().CheckCublasBatchInvariance().ok());
    return Dense::From(*backend, out.view.Columns({0, 50})).values;
  };
  const std::vector<float> tiled = multiply({}, weights.rows);
  for (const int outputs : {50, 128, 192}) {
    EXPECT_EQ(multiply(GpuFeatures::All(), outputs), tiled) << outputs;
  }
}

TEST(MatmulTest, ADeterministicProductOfMoreRowsThanAreTestedGoesInSlices) {
  CheckProducts({.deterministic = true}, 64, {4097, 9000});
}

}  // namespace
}  // namespace shardwell
