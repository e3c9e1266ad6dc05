// Products large enough to be timed. Whichever method wins must be right.
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/library.h"
#include "kernels/testing.h"

namespace shardwell {
namespace {

TEST(MatmulTest, TimingTheMethodsLeavesTheOperandsAsTheyWere) {
  constexpr int kOutputs = 1024;
  constexpr int kInputs = 2048;
  const auto backend = Unwrap(OpenCudaBackend(*Unwrap(cuda::LoadDefaultRuntime()), {}));
  // Output i is input 2i.
  Dense picker(kOutputs, kInputs);
  for (int i = 0; i < kOutputs; ++i) picker.Row(i)[2 * i] = 1;
  const auto matrix = LoadDense(*backend, picker, DType::kBF16);
  Dense in = Dense::Random(17, kInputs, 1, 1, DType::kBF16);
  const OwnedView rows_in = in.On(*backend, DType::kBF16);
  for (int rows : {1, 3, 8, 16, 17}) {
    const OwnedView out = Dense(17, kOutputs).On(*backend, DType::kBF16);
    backend->MatMul(rows_in.view.Rows({0, rows}), *matrix, out.view.Rows({0, rows}));
    Dense expected(17, kOutputs);
    for (int i = 0; i < rows * kOutputs; ++i) expected.values[i] = in.values[2 * i];
    EXPECT_TRUE(Near(Dense::From(*backend, out.view), expected, 0)) << rows << " rows";
  }
}

}  // namespace
}  // namespace shardwell
