// Measures the peak memory bandwidth and arithmetic rate of the CPU, against which the kernels'
// speed can be judged.
#ifndef SHARDWELL_KERNELS_CPU_LIMITS_H_
#define SHARDWELL_KERNELS_CPU_LIMITS_H_

#include "absl/status/statusor.h"

namespace shardwell::cpu {

struct Limits {
  // The rate of reading 1 GiB of memory, with the fastest number of sequential streams.
  double read_bytes_per_second = 0;
  // The rate of float32 multiply-adds in registers. Each counts as two operations.
  double flops = 0;
  // The same for the dot products of CpuArithmetic, or zero if this CPU does not use them.
  double bf16_flops = 0;
  double int8_ops = 0;
};

// Returns the best figures of several trials on `threads` threads. It takes about a second.
absl::StatusOr<Limits> MeasureLimits(int threads);

}  // namespace shardwell::cpu

#endif  // SHARDWELL_KERNELS_CPU_LIMITS_H_
