// The GPU instructions and built-in variables that a kernel may use, each wrapped in a function.
// Under nvcc the functions are PTX, and in the emulator they are host functions of the same names,
// so one kernel source serves both. ptx_native.h says what each does.
#ifndef SHARDWELL_KERNELS_CUDA_RUNTIME_PTX_H_
#define SHARDWELL_KERNELS_CUDA_RUNTIME_PTX_H_

#ifdef __CUDACC__
#include "kernels/cuda/runtime/ptx_native.h"
#else
#include "kernels/cuda/runtime/emulator/ptx_emulated.h"
#endif

#endif  // SHARDWELL_KERNELS_CUDA_RUNTIME_PTX_H_
