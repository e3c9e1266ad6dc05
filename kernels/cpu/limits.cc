// Two microbenchmarks: one reads memory, and one does multiply-adds in registers.
#include "kernels/cpu/limits.h"

#include <algorithm>
#include <chrono>
#include <vector>

#include "base/status.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/host_backend.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/limits.cc"
#include "hwy/foreach_target.h"  // Must come before highway.h.
#include "kernels/cpu/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace shardwell::cpu::HWY_NAMESPACE {

// Reads `size` floats, which must be a multiple of 128, as `streams` equal parts side by side. The
// result only keeps the compiler from dropping the reads.
float ReadAll(const float* from, size_t size, int streams) {
  constexpr size_t kLineFloats = 16;
  constexpr size_t kPrefetchFloats = 512;
  const size_t part = size / streams;
  Vec all = hn::Zero(kFloats);
  for (size_t at = 0; at < part; at += kLineFloats) {
    for (size_t s = 0; s < streams; ++s) {
      const float* line = from + s * part + at;
      hwy::Prefetch(line + kPrefetchFloats / streams);
      for (size_t i = 0; i < kLineFloats; i += kLanes)
        all = hn::Or(all, hn::Load(kFloats, line + i));
    }
  }
  return hn::ReduceSum(kFloats, all);
}

// Runs multiply-adds, and returns the number of floating-point operations. They read and write
// `value`, so that the compiler can neither precompute nor drop them.
double MultiplyAdds(float& value) {
  // This many independent sums hide the latency of two multiply-add units.
  constexpr int kSums = 12;
  constexpr int kRounds = 1 << 22;
  const Vec factor = hn::Set(kFloats, value);
  Vec sums[kSums];
  for (int i = 0; i < kSums; ++i) sums[i] = hn::Iota(kFloats, i);
  for (int round = 0; round < kRounds; ++round) {
    HWY_UNROLL(12)
    for (Vec& sum : sums) sum = hn::MulAdd(factor, factor, sum);
  }
  for (const Vec& sum : sums) value += hn::ReduceSum(kFloats, sum);
  return 2.0 * kLanes * kSums * kRounds;
}

}  // namespace shardwell::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardwell::cpu {

HWY_EXPORT(ReadAll);
HWY_EXPORT(MultiplyAdds);

absl::StatusOr<Limits> MeasureLimits(int threads) {
  constexpr size_t kTotalFloats = size_t{1} << 28;
  constexpr size_t kGranuleFloats = 128;  // ReadAll needs a multiple of this.
  constexpr int kTrials = 12;
  // Each thread reads an odd number of granules, so that its streams use different cache sets.
  const size_t thread_floats = ((kTotalFloats / threads / kGranuleFloats) | 1) * kGranuleFloats;
  ASSIGN_OR_RETURN(const Buffer memory, AllocateHugeHost(thread_floats * threads * sizeof(float)));
  const auto floats_of = [&](int task) {
    return static_cast<float*>(memory.get()) + task * thread_floats;
  };
  ThreadPool pool(threads);
  const auto time_on_all_threads = [&](absl::FunctionRef<void(int)> body) {
    const auto start = std::chrono::steady_clock::now();
    pool.Run(threads, [&](int task, int /*thread*/) { body(task); });
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  // Writing the memory makes it resident before the reads are timed.
  time_on_all_threads([&](int task) { std::fill_n(floats_of(task), thread_floats, 1.0F); });
  Limits limits;
  std::vector<double> operations(threads);
  for (int trial = 0; trial < kTrials; ++trial) {
    const int streams = 1 << (trial % 4);  // The trials cycle through 1, 2, 4 and 8 streams.
    const double read_seconds = time_on_all_threads([&](int task) {
      floats_of(task)[1] = HWY_DYNAMIC_DISPATCH(ReadAll)(floats_of(task), thread_floats, streams);
    });
    const double compute_seconds = time_on_all_threads([&](int task) {
      float& value = floats_of(task)[0];
      value = 1;
      operations[task] = HWY_DYNAMIC_DISPATCH(MultiplyAdds)(value);
    });
    const auto bytes = static_cast<double>(thread_floats * threads * sizeof(float));
    limits = {std::max(limits.read_bytes_per_second, bytes / read_seconds),
              std::max(limits.flops, operations[0] * threads / compute_seconds)};
  }
  return limits;
}

}  // namespace shardwell::cpu
#endif
