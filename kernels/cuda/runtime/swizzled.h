// The layout of matrices in shared memory that avoids bank conflicts.
#ifndef SHARDWELL_KERNELS_CUDA_RUNTIME_SWIZZLED_H_
#define SHARDWELL_KERNELS_CUDA_RUNTIME_SWIZZLED_H_

#include "kernels/cuda/runtime/kernel.h"

namespace shardwell::cuda {

// Addresses a matrix in shared memory, with rows of kDim 16-bit values. A row's 16-byte chunks are
// permuted by an XOR with the row's index, so that the eight rows that ldmatrix reads at once fall
// in different banks.
template <int kDim>
struct Swizzled {
  static constexpr int kChunks = kDim / kOctet;
  static constexpr int kChunkBytes = sizeof(Chunk);

  // Returns the index of a row's chunk in the array of chunks that holds the matrix.
  static DEVICE int Index(int row, int chunk) { return row * kChunks + (chunk ^ (row % 8)); }
  // Returns the shared-memory address of that chunk, in the matrix at address `matrix`.
  static DEVICE uint32_t Address(uint32_t matrix, int row, int chunk) {
    return matrix + Index(row, chunk) * kChunkBytes;
  }
  // Returns the address that lies `rows` rows and `chunks` chunks after `address`. The swizzle is
  // updated by an XOR, so `rows` may share no set bit with the address's row, nor `chunks` with its
  // chunk.
  static DEVICE uint32_t Step(uint32_t address, int rows, int chunks) {
    return (address ^ ((chunks ^ rows) % 8 * kChunkBytes)) +
           (rows * kChunks + chunks / 8 * 8) * kChunkBytes;
  }
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_RUNTIME_SWIZZLED_H_
