// Runs CUDA kernels on the CPU, for tests: each thread is a fibre, and thread blocks run one at a
// time. It takes every freedom that a GPU has, so that a kernel which relies on luck fails here:
//
// - Thread blocks, warps and lanes run in a seeded random order, and each runs as far as it can
//   before the next one starts.
// - Shared memory starts as NaN. An asynchronous copy makes its target NaN at once, and lands only
//   when its thread waits for it.
// - A warp's lanes must meet at the same instruction, and all threads at the same barrier.
//
// The state is global, so only one host thread at a time may call these functions.
#ifndef SHARDWELL_KERNELS_CUDA_RUNTIME_EMULATOR_SIMT_H_
#define SHARDWELL_KERNELS_CUDA_RUNTIME_EMULATOR_SIMT_H_

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "absl/status/status.h"

namespace shardwell::cuda::simt {

// A kernel that is compiled for the host. `run` executes one of its threads.
struct Program {
  void (*run)(const void* params, void* shared);
  // Zeroes the padding in a copy of the params, so that no leftover bytes look like a pointer.
  void (*clear_padding)(void* params);
};

// Describes one kernel launch.
struct Grid {
  const Program* program = nullptr;
  const void* params = nullptr;
  int blocks = 0;
  int threads = 0;
  int shared_bytes = 0;
  int skipped_block = -1;  // A planted defect leaves this thread block out.
};

// Runs a launch to its end, in an order that `seed` decides. Returns the first fault, if any.
absl::Status Run(const Grid& grid, uint64_t seed);

// Only a running kernel uses the rest of this file, through ptx_emulated.h.

// The running thread's threadIdx.x, blockIdx.x and gridDim.x.
struct Position {
  int thread = 0;
  int block = 0;
  int blocks = 0;
};
extern Position position;

// Waits for the thread block's other threads. `line` identifies the barrier in the kernel's source.
void Barrier(int line);

// Executes one instruction for a whole warp. `operands` has a pointer for each lane.
using WarpInstruction = void (*)(void* const* operands);
// Waits for the warp's other lanes. Once all have arrived, `instruction` is called once, with every
// lane's `operands`.
void MeetWarp(WarpInstruction instruction, void* operands);

// Returns the offset of `shared` in the thread block's shared memory.
uint32_t SharedAddressOf(const void* shared);
// Returns the 16 bytes at this offset. An offset that is misaligned or out of range is a fault.
std::byte* SharedChunkAt(uint32_t address);

// These implement CopyAsync, AwaitCopies, GroupCopies and AwaitCopyGroups, in that order. A null
// `from` writes zeros.
void StartCopy(uint32_t to, const void* from);
void FinishCopies();
void GroupCopies();
void FinishCopyGroups(int left);

}  // namespace shardwell::cuda::simt

#endif  // SHARDWELL_KERNELS_CUDA_RUNTIME_EMULATOR_SIMT_H_
