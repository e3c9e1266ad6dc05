// Two microbenchmarks: one reads memory, and one does multiply-adds in registers.
#include "kernels/cpu/limits.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <chrono>
#include <vector>

#include "base/status.h"
#include "hwy/nanobenchmark.h"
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

// Repeats `multiply_add` on sums that start as `zero`, and returns the number of operations, of
// which a call does `per_lane` in each lane.
template <typename Sum, typename MultiplyAdd>
HWY_INLINE double Repeat(Sum zero, int per_lane, const MultiplyAdd& multiply_add) {
  // This many independent sums hide the latency of two multiply-add units.
  constexpr int kSums = kRegisters == 32 ? 24 : 12;
  constexpr int kRounds = 1 << 21;
  // The compiler knows nothing of what `memory` points at, so it can neither merge nor drop sums.
  Sum zeros[kSums];
  std::ranges::fill(zeros, zero);
  Sum* memory = zeros;
  hwy::PreventElision(memory);
  Sum sums[kSums];
  HWY_UNROLL(24)
  for (int i = 0; i < kSums; ++i) sums[i] = memory[i];
  for (int round = 0; round < kRounds; ++round) {
    HWY_UNROLL(24)
    for (Sum& sum : sums) sum = multiply_add(sum);
  }
  HWY_UNROLL(24)
  for (int i = 0; i < kSums; ++i) memory[i] = sums[i];
  hwy::PreventElision(memory);
  return 1.0 * per_lane * kLanes * kSums * kRounds;
}

// Each of these three runs one kind of multiply-add, and returns the number of operations, which is
// zero if the instruction set lacks that kind.
double Float32MultiplyAdds() {
  const Vec factor = hn::Set(kFloats, hwy::Unpredictable1());
  return Repeat(hn::Zero(kFloats), 2,
                [&](Vec sum) HWY_ATTR { return hn::MulAdd(factor, factor, sum); });
}

double Bf16MultiplyAdds() {
#if HWY_TARGET == HWY_AVX3_ZEN4
  const Bf16Vec pairs = hn::BitCast(kBf16s, hn::Set(kFloats, hwy::Unpredictable1()));
  return Repeat(hn::Zero(kFloats), 4, [&](Vec sum) HWY_ATTR {
    return AddPairProducts(std::bit_cast<int32_t>(1.0F), pairs, sum);
  });
#else
  return 0;
#endif
}

double ByteMultiplyAdds() {
#if HWY_ARCH_X86 && (HWY_TARGET <= HWY_AVX3_DL || HWY_TARGET == HWY_AVX2)
  const hn::RebindToSigned<Floats> ints;
  const auto left = hn::Set(hn::Repartition<uint8_t, Floats>(), hwy::Unpredictable1());
  const auto right = hn::Set(hn::Repartition<int8_t, Floats>(), hwy::Unpredictable1());
  return Repeat(hn::Zero(ints), 8, [&](hn::Vec<decltype(ints)> sum) HWY_ATTR {
    return AddQuadProducts(left, right, sum);
  });
#else
  return 0;
#endif
}

}  // namespace shardwell::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardwell::cpu {

HWY_EXPORT(ReadAll);
HWY_EXPORT(Float32MultiplyAdds);
HWY_EXPORT(Bf16MultiplyAdds);
HWY_EXPORT(ByteMultiplyAdds);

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
  const auto raise_peak = [&](double& peak, double (*multiply_adds)()) {
    std::atomic<double> operations = 0;
    const double seconds =
        time_on_all_threads([&](int /*task*/) { operations += multiply_adds(); });
    peak = std::max(peak, operations / seconds);
  };
  for (int trial = 0; trial < kTrials; ++trial) {
    const int streams = 1 << (trial % 4);  // The trials cycle through 1, 2, 4 and 8 streams.
    const double read_seconds = time_on_all_threads([&](int task) {
      floats_of(task)[1] = HWY_DYNAMIC_DISPATCH(ReadAll)(floats_of(task), thread_floats, streams);
    });
    const auto bytes = static_cast<double>(thread_floats * threads * sizeof(float));
    limits.read_bytes_per_second = std::max(limits.read_bytes_per_second, bytes / read_seconds);
    raise_peak(limits.flops, HWY_DYNAMIC_POINTER(Float32MultiplyAdds));
    raise_peak(limits.bf16_flops, HWY_DYNAMIC_POINTER(Bf16MultiplyAdds));
    raise_peak(limits.int8_ops, HWY_DYNAMIC_POINTER(ByteMultiplyAdds));
  }
  return limits;
}

}  // namespace shardwell::cpu
#endif
