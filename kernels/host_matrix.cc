// Copies matrices between host memory and a backend, converting their type.
#include "kernels/host_matrix.h"

#include "base/status.h"

namespace shardwell {

void UploadMatrix(Backend& backend, const HostMatrix& matrix, View view) {
  const size_t stride_bytes = view.stride * SizeOf(view.dtype);
  std::vector<std::byte> bytes(matrix.rows * stride_bytes);
  for (int row = 0; row < matrix.rows; ++row) {
    Convert(matrix.Row(row), DType::kF32, &bytes[row * stride_bytes], view.dtype, matrix.cols);
  }
  backend.Upload(bytes.data(), view.data, bytes.size());
}

absl::StatusOr<OwnedView> UploadMatrix(Backend& backend, const HostMatrix& matrix, DType dtype) {
  ASSIGN_OR_RETURN(OwnedView owned, AllocateView(backend, matrix.rows, matrix.cols, dtype));
  UploadMatrix(backend, matrix, owned.view);
  return owned;
}

absl::StatusOr<HostMatrix> DownloadMatrix(Backend& backend, View view) {
  const size_t stride_bytes = view.stride * SizeOf(view.dtype);
  std::vector<std::byte> bytes((view.rows - 1) * stride_bytes + view.cols * SizeOf(view.dtype));
  RETURN_IF_ERROR(backend.Download(view.data, bytes.data(), bytes.size()));
  HostMatrix matrix(view.rows, view.cols);
  for (int row = 0; row < view.rows; ++row) {
    Convert(&bytes[row * stride_bytes], view.dtype, matrix.Row(row), DType::kF32, view.cols);
  }
  return matrix;
}

}  // namespace shardwell
