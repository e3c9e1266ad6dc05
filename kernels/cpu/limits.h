// What this machine can do at best, for judging the kernels by.
#ifndef SHARDWELL_KERNELS_CPU_LIMITS_H_
#define SHARDWELL_KERNELS_CPU_LIMITS_H_

#include "absl/status/statusor.h"

namespace shardwell::cpu {

struct Limits {
  double read_bytes_per_second = 0;  // From 1 GiB of memory, with the best number of streams.
  double flops = 0;                  // Of float32 multiply-adds in registers, two for each.
};

// Each is the best of several passes. Takes about a second.
absl::StatusOr<Limits> MeasureLimits(int threads);

}  // namespace shardwell::cpu

#endif  // SHARDWELL_KERNELS_CPU_LIMITS_H_
