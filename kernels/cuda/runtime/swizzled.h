#ifndef SHARDWELL_KERNELS_CUDA_RUNTIME_SWIZZLED_H_
#define SHARDWELL_KERNELS_CUDA_RUNTIME_SWIZZLED_H_

#include "kernels/cuda/runtime/kernel.h"

namespace shardwell::cuda {

// A matrix in shared memory, with rows of kDim 16-bit values. A row's chunks are permuted by its
// number, so that the eight rows that ldmatrix reads at once fall in different banks.
template <int kDim>
struct Swizzled {
  static constexpr int kChunks = kDim / kOctet;
  static constexpr int kChunkBytes = sizeof(Chunk);

  static DEVICE int Index(int row, int chunk) { return row * kChunks + (chunk ^ (row % 8)); }
  static DEVICE uint32_t Address(uint32_t matrix, int row, int chunk) {
    return matrix + Index(row, chunk) * kChunkBytes;
  }
  // Adds rows and chunks to an address, neither of which may share a bit with its own.
  static DEVICE uint32_t Step(uint32_t address, int rows, int chunks) {
    return (address ^ ((chunks ^ rows) % 8 * kChunkBytes)) +
           (rows * kChunks + chunks / 8 * 8) * kChunkBytes;
  }
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_RUNTIME_SWIZZLED_H_
