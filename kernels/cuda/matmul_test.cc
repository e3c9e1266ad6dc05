// Products too large for the conformance suite.
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/library.h"
#include "kernels/testing.h"

namespace shardwell {
namespace {

// Weights that pick every second input, so the right results are exact.
void CheckProducts(const CudaOptions& options, int outputs, std::initializer_list<int> batches) {
  const auto backend = Unwrap(OpenCudaBackend(*Unwrap(cuda::LoadDefaultRuntime()), options));
  Dense picker(outputs, 2 * outputs);
  for (int i = 0; i < outputs; ++i) picker.Row(i)[2 * i] = 1;
  const auto matrix = LoadDense(*backend, picker, DType::kBF16);
  const Dense in = Dense::Random(std::max(batches), picker.cols, 1, 1, DType::kBF16);
  const OwnedView rows_in = in.On(*backend, DType::kBF16);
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

TEST(MatmulTest, ADeterministicProductOfMoreRowsThanAreTestedGoesInSlices) {
  CheckProducts({.deterministic = true}, 64, {4097, 9000});
}

}  // namespace
}  // namespace shardwell
