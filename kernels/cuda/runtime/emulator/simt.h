// Runs CUDA kernels on the CPU, for tests: a fibre for each thread of a block, and one block at a
// time. It takes every freedom that a GPU has, so that a kernel which relies on luck fails here:
//
// - Blocks, warps and lanes run in a seeded random order, and each runs as far as it can before the
//   next one starts.
// - Shared memory starts as NaN. An asynchronous copy makes its target NaN at once, and lands only
//   when its thread waits for it.
// - A warp's lanes must meet at the same instruction, and a block's threads at the same barrier.
//
// Not thread-safe.
#ifndef SHARDWELL_KERNELS_CUDA_RUNTIME_EMULATOR_SIMT_H_
#define SHARDWELL_KERNELS_CUDA_RUNTIME_EMULATOR_SIMT_H_

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "absl/status/status.h"

namespace shardwell::cuda::simt {

struct Program {
  void (*run)(const void* params, void* shared);
  // Zeroes the padding in a copy of the params, so that every word of it means something.
  void (*clear_padding)(void* params);
};

struct Grid {
  const Program* program = nullptr;
  const void* params = nullptr;
  int blocks = 0;
  int threads = 0;
  int shared_bytes = 0;
  int skipped_block = -1;  // A planted defect leaves this one out.
};

// Returns the first fault.
absl::Status Run(const Grid& grid, uint64_t seed);

// The rest is for the running kernel.

struct Position {
  int thread = 0;
  int block = 0;
  int blocks = 0;
};
extern Position position;

void Barrier(int line);

// Waits for the warp's other lanes, and has `instruction` called once, with each lane's operands.
using WarpInstruction = void (*)(void* const* operands);
void MeetWarp(WarpInstruction instruction, void* operands);

uint32_t SharedAddressOf(const void* shared);
// 16 aligned bytes.
std::byte* SharedChunkAt(uint32_t address);

// `from` is null for zeros.
void StartCopy(uint32_t to, const void* from);
void FinishCopies();
void GroupCopies();
void FinishCopyGroups(int left);

}  // namespace shardwell::cuda::simt

#endif  // SHARDWELL_KERNELS_CUDA_RUNTIME_EMULATOR_SIMT_H_
