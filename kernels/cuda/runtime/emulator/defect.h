// Lets a test plant a defect in the emulated GPUs, by setting
// SHARDWELL_EMULATOR_DEFECT=PLACE:EFFECT[:GPU]. Without the GPU's number, all of them have it.
//
// PLACE is a kernel's name, with as many parts of its variant as you like, such as
// tiled_quantized_gemm/int4. Or else it is one of these:
//   early                        a launch that overlaps the one before
//   fused-gate, fused-gather     a product of ours that also gates its outputs, or gathers its rows
//   fused-merge                  the merging of parts within the narrow attention kernel
//   gemm, fp8-gemm               a product by cuBLASLt
//   prefill, mla, grouped-gemm   a kernel of FlashInfer or CUTLASS
//   register, symmetric          registering symmetric memory, and any collective on it
//   capture, replay, all-reduce, all-gather, all-to-all
// Three more take only the effect `wrong`. With gemm-order, a product's order of summation changes
// with its rows. With grouped-gemm-order, it is not that of our own kernel. With peer-access,
// collectives hang unless NCCL_P2P_DISABLE=1.
//
// EFFECT is one of these:
//   wrong   the result is wrong
//   late    the same, but only from the place's 20th use on, which is after the self-check
//   error   the call fails
//   crash   the process is killed
//   hang    the GPU stops for good
#ifndef SHARDWELL_KERNELS_CUDA_RUNTIME_EMULATOR_DEFECT_H_
#define SHARDWELL_KERNELS_CUDA_RUNTIME_EMULATOR_DEFECT_H_

#include <string_view>

#include "absl/status/statusor.h"

namespace shardwell::cuda::emulator {

// Records which GPU this process uses. A defect's GPU is compared with the ordinal recorded last.
void RecordOpenedGpu(int ordinal);
int OpenedGpu();

// Applies the planted defect, if it is at `place`. Returns whether the caller must produce a wrong
// result. Call it once for each use of a place, because the effect `late` counts the calls.
absl::StatusOr<bool> ApplyDefect(std::string_view place);

// Returns whether a defect with the effect `hang` has been applied.
bool DefectHasHungGpu();

}  // namespace shardwell::cuda::emulator

#endif  // SHARDWELL_KERNELS_CUDA_RUNTIME_EMULATOR_DEFECT_H_
