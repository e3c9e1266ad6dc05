// All that a kernel may use of the GPU. nvcc gets instructions, and the emulator host functions of
// the same names, so one source serves both. ptx_native.h says what each does.
#ifndef SHARDWELL_KERNELS_CUDA_RUNTIME_PTX_H_
#define SHARDWELL_KERNELS_CUDA_RUNTIME_PTX_H_

#ifdef __CUDACC__
#include "kernels/cuda/runtime/ptx_native.h"
#else
#include "kernels/cuda/runtime/emulator/ptx_emulated.h"
#endif

#endif  // SHARDWELL_KERNELS_CUDA_RUNTIME_PTX_H_
