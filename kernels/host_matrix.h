// Matrices in host memory, for checking what a backend computes.
#ifndef SHARDWELL_KERNELS_HOST_MATRIX_H_
#define SHARDWELL_KERNELS_HOST_MATRIX_H_

#include <cstddef>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/backend.h"

namespace shardwell {

// A row-major float32 matrix that owns its values.
struct HostMatrix {
  HostMatrix(int rows, int cols, float value = 0)
      : rows(rows), cols(cols), values(size_t{1} * rows * cols, value) {}

  float* Row(int row) { return &values[size_t{1} * row * cols]; }
  const float* Row(int row) const { return &values[size_t{1} * row * cols]; }

  int rows;
  int cols;
  std::vector<float> values;
};

// Copies `matrix` to `view`, rounding to the view's type. The view must have the matrix's shape,
// and must consist of whole rows, since their padding is overwritten.
void UploadMatrix(Backend& backend, const HostMatrix& matrix, View view);
// Allocates a view of type `dtype`, and copies `matrix` to it.
absl::StatusOr<OwnedView> UploadMatrix(Backend& backend, const HostMatrix& matrix, DType dtype);

// Waits for the backend, and returns the values of `view` as float32.
absl::StatusOr<HostMatrix> DownloadMatrix(Backend& backend, View view);

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_HOST_MATRIX_H_
