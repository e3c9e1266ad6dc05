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

// Reads `size` floats, a multiple of 128, as `streams` equal parts at once.
float ReadAll(const float* from, size_t size, int streams) {
  constexpr size_t kLine = 16;
  constexpr size_t kAhead = 512;
  const size_t part = size / streams;
  Vec all = hn::Zero(kFloats);
  for (size_t at = 0; at < part; at += kLine) {
    for (size_t s = 0; s < streams; ++s) {
      const float* line = from + s * part + at;
      hwy::Prefetch(line + kAhead / streams);
      for (size_t i = 0; i < kLine; i += kLanes) all = hn::Or(all, hn::Load(kFloats, line + i));
    }
  }
  return hn::ReduceSum(kFloats, all);
}

// Returns the number of operations. `value` keeps the compiler from knowing, or dropping, them.
double MultiplyAdds(float& value) {
  constexpr int kSums = 12;  // Enough to hide the latency of two pipes.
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
  // The odd size keeps the streams out of each other's cache sets.
  const size_t share = ((size_t{1} << 28) / threads / 128 | 1) * 128;
  ASSIGN_OR_RETURN(const Buffer memory, AllocateHugeHost(share * threads * sizeof(float)));
  const auto own = [&](int task) { return static_cast<float*>(memory.get()) + task * share; };
  ThreadPool pool(threads);
  const auto seconds = [&](absl::FunctionRef<void(int)> body) {
    const auto start = std::chrono::steady_clock::now();
    pool.Run(threads, [&](int task, int /*thread*/) { body(task); });
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  seconds([&](int task) { std::fill_n(own(task), share, 1.0F); });
  Limits limits;
  std::vector<double> operations(threads);
  for (int pass = 0; pass < 12; ++pass) {
    const double reading = seconds([&](int task) {
      own(task)[1] = HWY_DYNAMIC_DISPATCH(ReadAll)(own(task), share, 1 << pass % 4);
    });
    const double computing = seconds([&](int task) {
      operations[task] = HWY_DYNAMIC_DISPATCH(MultiplyAdds)(*own(task) = 1);
    });
    const auto bytes = static_cast<double>(share * threads * sizeof(float));
    limits = {std::max(limits.read_bytes_per_second, bytes / reading),
              std::max(limits.flops, operations[0] * threads / computing)};
  }
  return limits;
}

}  // namespace shardwell::cpu
#endif
