// Moving test data to and from any backend.
#ifndef SHARDWELL_KERNELS_TESTING_H_
#define SHARDWELL_KERNELS_TESTING_H_

#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "base/testing/testing.h"
#include "kernels/backend.h"
#include "kernels/host_matrix.h"

namespace shardwell {

// A HostMatrix whose transfers must succeed.
struct Dense : HostMatrix {
  using HostMatrix::HostMatrix;
  explicit Dense(HostMatrix matrix) : HostMatrix(std::move(matrix)) {}

  // Each value is exact in `dtype`.
  static Dense Random(int rows, int cols, int seed, float deviation = 1, DType dtype = DType::kF32);
  static Dense From(Backend& backend, View view);

  OwnedView On(Backend& backend, DType dtype = DType::kF32) const;
};

// The largest error, as a share of a value, of rounding it to `dtype`; 0 for float32.
float RoundingOf(DType dtype);

testing::AssertionResult Near(const Dense& actual, const Dense& expected, float absolute,
                              float relative = 0);

// Weights whose rows are those of `weights`, which the source reads for as long as it is used.
MatrixSource SourceOf(const Dense& weights, DType dtype, std::span<const float> bias = {});
std::unique_ptr<Matrix> LoadDense(Backend& backend, const Dense& weights, DType dtype,
                                  std::span<const float> bias = {});

// Random 8-bit weights, which about keep an input's variance. Each row has another scale. Row 1 is
// all 127, and row 2 all zeros with a scale of 0.
MatrixSource RandomInt8Source(int outputs, int inputs, int seed);

template <typename T>
std::shared_ptr<const T> ArrayOn(Backend& backend, const std::vector<T>& values) {
  return Unwrap(UploadArray<T>(backend, values));
}

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_TESTING_H_
