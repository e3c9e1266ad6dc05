// Matrices in host memory, for checking what a backend computes.
#ifndef SHARDWELL_KERNELS_HOST_MATRIX_H_
#define SHARDWELL_KERNELS_HOST_MATRIX_H_

#include <cstddef>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/backend.h"

namespace shardwell {

struct HostMatrix {
  HostMatrix(int rows, int cols, float value = 0)
      : rows(rows), cols(cols), values(size_t{1} * rows * cols, value) {}

  float* Row(int row) { return &values[size_t{1} * row * cols]; }
  const float* Row(int row) const { return &values[size_t{1} * row * cols]; }

  int rows;
  int cols;
  std::vector<float> values;
};

// Rounds the values to the type of `view`, which has the matrix's shape and whole rows.
void UploadMatrix(Backend& backend, const HostMatrix& matrix, View view);
absl::StatusOr<OwnedView> UploadMatrix(Backend& backend, const HostMatrix& matrix, DType dtype);

absl::StatusOr<HostMatrix> DownloadMatrix(Backend& backend, View view);

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_HOST_MATRIX_H_
