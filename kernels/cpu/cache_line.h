// The size of a cache line, by which the CPU's kernels align and prefetch.
#ifndef SHARDWELL_KERNELS_CPU_CACHE_LINE_H_
#define SHARDWELL_KERNELS_CPU_CACHE_LINE_H_

#include <cstddef>

namespace shardwell::cpu {

inline constexpr size_t kCacheLineBytes = 64;

}  // namespace shardwell::cpu

#endif  // SHARDWELL_KERNELS_CPU_CACHE_LINE_H_
