// Turns the planes of an Encoding into the strips that the kernels read.
#ifndef SHARDWELL_KERNELS_CUDA_GEMM_PACK_STRIPS_H_
#define SHARDWELL_KERNELS_CUDA_GEMM_PACK_STRIPS_H_

#include <cstddef>

#include "kernels/cuda/gemm/strip_layout.h"

namespace shardwell::cuda {

// Packs `rows` rows of `inputs` weights into consecutive strips, and writes every byte of their
// `values` and `records`. Their layout is that of `inputs` rounded up to whole runs. The weights
// that fill up the last run and the last strip are zeros. The rows' scales are not part of a strip.
void PackStrips(const Encoding& encoding, WeightPlanes planes, int rows, int inputs,
                std::byte* values, std::byte* records);

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_GEMM_PACK_STRIPS_H_
