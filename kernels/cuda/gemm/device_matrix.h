#ifndef SHARDWELL_KERNELS_CUDA_GEMM_DEVICE_MATRIX_H_
#define SHARDWELL_KERNELS_CUDA_GEMM_DEVICE_MATRIX_H_

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "kernels/cuda/runtime/runtime.h"

namespace shardwell::cuda {

// Row after row. Both sizes are padded with zeros, so that an uneven split over the ranks still
// gets cuBLASLt's aligned kernels.
struct DeviceMatrix final : Matrix {
  bool is_int8() const { return encoding == Encoding::Int8(); }
  float* row_scales() const { return static_cast<float*>(scales.get()); }

  int outputs = 0;
  int inputs = 0;
  Encoding encoding;
  Buffer weights;
  Buffer scales;  // A float for each row of 8-bit weights, and otherwise null.
  Buffer bias;    // Null for none.
};

// Reads on several threads, each through its own pinned buffer: one thread reads the page cache
// several times more slowly than the bus carries it.
class MatrixLoader {
 public:
  // `dtype` is the type of the activations, which biases and float weights must share.
  static absl::StatusOr<std::unique_ptr<MatrixLoader>> Create(Device& device, DType dtype,
                                                              int threads);

  // Several, which are of one shape, lie one after another.
  absl::StatusOr<std::unique_ptr<DeviceMatrix>> Load(std::span<const MatrixSource> sources);

 private:
  struct Lane {
    Buffer pinned;
    std::unique_ptr<Stream> stream;
  };

  MatrixLoader(Device& device, DType dtype) : device_(device), dtype_(dtype) {}

  // Writes `rows` of the source to the matrix, from row `to` of the whole stack on.
  static absl::Status LoadRows(const MatrixSource& source, Range rows, Lane& lane,
                               DeviceMatrix& matrix, size_t to);

  Device& device_;
  const DType dtype_;
  std::vector<Lane> lanes_;
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_GEMM_DEVICE_MATRIX_H_
