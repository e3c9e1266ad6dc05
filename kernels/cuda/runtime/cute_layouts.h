// Says which matrix elements each lane of a warp holds, according to CuTe, from NVIDIA's CUTLASS.
// It is the oracle for the tests of the PTX wrappers. `value` is an index among the 16-bit or float
// values in a lane's registers.
#ifndef SHARDWELL_KERNELS_CUDA_RUNTIME_CUTE_LAYOUTS_H_
#define SHARDWELL_KERNELS_CUDA_RUNTIME_CUTE_LAYOUTS_H_

namespace shardwell::cuda::cute_layouts {

// These return the element's index in an operand of mma.m16n8k16: m + 16 * k in A, n + 8 * k in B,
// and m + 16 * n in D.
int IndexInA(int lane, int value);
int IndexInB(int lane, int value);
int IndexInD(int lane, int value);

// These return the element that ldmatrix.x4 loads, without and with .trans, as 8 * (the lane that
// gave its row's address) + its column.
int Loaded(int lane, int value);
int LoadedTransposed(int lane, int value);

}  // namespace shardwell::cuda::cute_layouts

#endif  // SHARDWELL_KERNELS_CUDA_RUNTIME_CUTE_LAYOUTS_H_
