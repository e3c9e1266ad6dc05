// Where CuTe, from NVIDIA's CUTLASS, says that each lane's values lie: an oracle for the PTX
// wrappers. `value` counts the 16-bit or float values in a lane's registers.
#ifndef SHARDWELL_KERNELS_CUDA_RUNTIME_CUTE_LAYOUTS_H_
#define SHARDWELL_KERNELS_CUDA_RUNTIME_CUTE_LAYOUTS_H_

namespace shardwell::cuda::cute_layouts {

// Of mma.m16n8k16: m + 16 * k, n + 8 * k and m + 16 * n.
int IndexInA(int lane, int value);
int IndexInB(int lane, int value);
int IndexInD(int lane, int value);

// Of ldmatrix.x4: 8 * (the lane that named the row) + the column.
int Loaded(int lane, int value);
int LoadedTransposed(int lane, int value);

}  // namespace shardwell::cuda::cute_layouts

#endif  // SHARDWELL_KERNELS_CUDA_RUNTIME_CUTE_LAYOUTS_H_
