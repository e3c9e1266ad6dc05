// Weight matrices in GPU memory, and the loader that puts them there.
#ifndef SHARDWELL_KERNELS_CUDA_GEMM_DEVICE_MATRIX_H_
#define SHARDWELL_KERNELS_CUDA_GEMM_DEVICE_MATRIX_H_

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "kernels/cuda/gemm/block_scales.h"
#include "kernels/cuda/runtime/runtime.h"

namespace shardwell::cuda {

// A matrix of [outputs][inputs], or a stack of them for experts. Both sizes are padded with zeros
// to a multiple of kRowAlignment, so that an uneven split over the ranks still gets cuBLASLt's
// aligned kernels.
struct DeviceMatrix final : Matrix {
  int outputs = 0;
  int inputs = 0;
  Encoding encoding;
  Buffer weights;     // Floats are row-major, and other weights are as strip_layout.h says.
  Buffer records;     // This is null unless the encoding has groups.
  Buffer row_scales;  // This has a float for each row of quantised weights, and is otherwise null.
  Buffer bias;        // This is null if there is no bias.
  // This is null if no source has an input order. Otherwise it is as ReorderInputsParams::orders.
  Buffer input_orders;
  // This is null unless the matrix is FP8 on Hopper, and BlockScales has found its blocks.
  Buffer block_scales;
};

// Copies matrices to the GPU on several threads, each through its own pinned buffer, because one
// thread reads the page cache several times more slowly than the bus carries it. Calls of Load may
// not overlap, and `device` must outlive the loader.
class MatrixLoader {
 public:
  // `dtype` is the type of the activations, which biases and float weights must share.
  static absl::StatusOr<std::unique_ptr<MatrixLoader>> Create(Device& device, DType dtype,
                                                              int threads);

  // Loads the sources, which must have one shape and encoding, one after another into a single
  // matrix. Only the first source's bias is used. Returns when the copies have finished.
  absl::StatusOr<std::unique_ptr<DeviceMatrix>> Load(std::span<const MatrixSource> sources,
                                                     bool experts);

 private:
  // The staging buffer and the stream of one loading thread.
  struct Uploader {
    Buffer pinned;
    std::unique_ptr<Stream> stream;
  };

  MatrixLoader(Device& device, DType dtype) : device_(device), dtype_(dtype) {}

  // Makes the matrix for the sources, with its bias and its input orders but no weights yet.
  absl::StatusOr<std::unique_ptr<DeviceMatrix>> Allocate(std::span<const MatrixSource> sources);
  // Copies `bytes` to new memory of the GPU.
  absl::StatusOr<Buffer> Upload(std::span<const std::byte> bytes);
  // Copies the weights of all sources on the loading threads. `block_scales` may be null.
  absl::Status LoadWeights(std::span<const MatrixSource> sources, DeviceMatrix& matrix,
                           BlockScales* block_scales);
  // These copy `rows` of the source to the matrix, where they start at row `to` of the whole stack.
  // Quantised rows have been read into `planes`.
  static absl::Status LoadFloats(const MatrixSource& source, Range rows, Uploader& uploader,
                                 DeviceMatrix& matrix, size_t to);
  static absl::Status LoadStrips(const MatrixSource& source, Range rows, WeightPlanes planes,
                                 Uploader& uploader, DeviceMatrix& matrix, size_t to);

  Device& device_;
  const DType dtype_;
  std::vector<Uploader> uploaders_;
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_GEMM_DEVICE_MATRIX_H_
