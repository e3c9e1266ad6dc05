// The helpers that all kernels use. A kernel is a struct with the types Params (its arguments) and
// Shared (its shared memory), the size of its thread blocks kThreads, and
//
//   static DEVICE void Run(const Params&, Shared&);
//
// The compiler may not fuse a multiply with an add, so two instances of one template round alike.
#ifndef SHARDWELL_KERNELS_CUDA_RUNTIME_KERNEL_H_
#define SHARDWELL_KERNELS_CUDA_RUNTIME_KERNEL_H_

#include <cmath>
#include <cstdint>
#include <string>
#include <type_traits>

#include "kernels/cuda/runtime/kernel_table.h"
#include "kernels/cuda/runtime/params.h"
#include "kernels/cuda/runtime/ptx.h"

namespace shardwell::cuda {

inline constexpr float kLog2E = 1.4426950408889634F;

// The base of a kernel that has no shared memory.
template <typename P>
struct PlainKernel {
  using Params = P;
  struct Shared {};
  static constexpr int kThreads = kPlainThreads;
};

// Registers `Kernel` under its params struct's kName, followed by `variant`.
template <typename Kernel>
void Add(KernelTable& table, const std::string& variant = "") {
  table[Kernel::Params::kName + variant] = {EntryOf<Kernel>(), Kernel::kThreads,
                                            sizeof(typename Kernel::Shared),
                                            sizeof(typename Kernel::Params)};
}

// Registers the bfloat16 and the float16 instance of a kernel template.
template <template <typename> typename Kernel>
void AddHalves(KernelTable& table) {
  Add<Kernel<Bf16>>(table, "/bfloat16");
  Add<Kernel<F16>>(table, "/float16");
}

// Lane is the thread's index in its warp, and Warp is the warp's index in its thread block.
DEVICE int Lane() { return ThreadIndex() % kLanes; }
DEVICE int Warp() { return ThreadIndex() / kLanes; }
DEVICE int Min(int a, int b) { return a < b ? a : b; }

// Returns the thread's index in the whole grid. The kernel must have kPlainThreads threads.
DEVICE int64_t GridThread() { return int64_t{BlockIndex()} * kPlainThreads + ThreadIndex(); }

// Locates the first element of an octet in a view.
struct OctetPlace {
  int row;  // This is past the last row for the surplus threads at the end of a grid.
  int column;
};

// Returns this thread's octet, in a grid with one thread for each octet of `view`.
DEVICE OctetPlace OctetOfThread(const View& view) {
  const int64_t octets = CeilDiv(view.cols, kOctet);
  const auto row = static_cast<int>(GridThread() / octets);
  return {row, static_cast<int>(GridThread() - row * octets) * kOctet};
}

DEVICE float Sigmoid(float x) { return 1 / (1 + Exp2(-kLog2E * x)); }

// Returns the start of a row of `view`, whose elements have type T.
template <typename T>
DEVICE T* RowOf(const View& view, int row) {
  return static_cast<T*>(view.data) + row * view.stride;
}

// Converts an element to a float, which is exact.
template <typename T>
DEVICE float Widen(T value) {
  if constexpr (std::is_same_v<T, float>) {
    return value;
  } else {
    return Unpack<T>(value.bits).low;
  }
}

// Converts a float to type T, rounding to nearest even.
template <typename T>
DEVICE T Narrow(float value) {
  if constexpr (std::is_same_v<T, float>) {
    return value;
  } else {
    return {static_cast<uint16_t>(Pack<T>(value, 0))};
  }
}

// Holds an octet in registers, as floats.
struct Octet {
  float at[kOctet];
};

// Returns whether the octet at `at` is complete and aligned, so that it can move in whole chunks.
DEVICE bool IsWholeChunks(const void* at, int count) {
  return count >= kOctet && reinterpret_cast<uintptr_t>(at) % sizeof(Chunk) == 0;
}

// Loads the first `count` elements at `from`, or eight if there are more, and fills the rest with
// zeros. Nothing is read if `count` is zero or less. A short or unaligned octet is only slower.
template <typename T>
DEVICE Octet LoadOctet(const T* from, int count) {
  Octet octet;
  if (!IsWholeChunks(from, count)) {
#pragma unroll
    for (int i = 0; i < kOctet; ++i) octet.at[i] = i < count ? Widen(from[i]) : 0;
  } else if constexpr (std::is_same_v<T, float>) {
    const Chunk chunks[] = {reinterpret_cast<const Chunk*>(from)[0],
                            reinterpret_cast<const Chunk*>(from)[1]};
#pragma unroll
    for (int i = 0; i < kOctet; ++i) octet.at[i] = FloatOf(chunks[i / 4].words[i % 4]);
  } else {
    const Chunk chunk = *reinterpret_cast<const Chunk*>(from);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Pair pair = Unpack<T>(chunk.words[i]);
      octet.at[2 * i] = pair.low;
      octet.at[2 * i + 1] = pair.high;
    }
  }
  return octet;
}

// Stores the first `count` elements of `octet`, or all eight if `count` is larger.
template <typename T>
DEVICE void StoreOctet(T* to, int count, const Octet& octet) {
  const float (&v)[kOctet] = octet.at;
  auto* chunks = reinterpret_cast<Chunk*>(to);
  if (!IsWholeChunks(to, count)) {
#pragma unroll
    for (int i = 0; i < kOctet; ++i) {
      if (i < count) to[i] = Narrow<T>(v[i]);
    }
  } else if constexpr (std::is_same_v<T, float>) {
    chunks[0] = {{BitsOf(v[0]), BitsOf(v[1]), BitsOf(v[2]), BitsOf(v[3])}};
    chunks[1] = {{BitsOf(v[4]), BitsOf(v[5]), BitsOf(v[6]), BitsOf(v[7])}};
  } else {
    chunks[0] = {
        {Pack<T>(v[0], v[1]), Pack<T>(v[2], v[3]), Pack<T>(v[4], v[5]), Pack<T>(v[6], v[7])}};
  }
}

// Replaces the infinities and NaNs in a chunk of T by zeros, and returns whether there were any.
template <typename T>
DEVICE bool ZeroNonFinite(Chunk& chunk) {
  bool found = false;
#pragma unroll
  for (uint32_t& word : chunk.words) {
    const uint32_t given = word;
    if ((word & T::kExponent) == T::kExponent) word &= 0xFFFF0000;
    if ((word >> 16 & T::kExponent) == T::kExponent) word &= 0xFFFF;
    found |= word != given;
  }
  return found;
}

// Sum and Highest are the operators for the reductions below.
struct Sum {
  template <typename T>
  DEVICE T operator()(T a, T b) const {
    return a + b;
  }
};

struct Highest {
  template <typename T>
  DEVICE T operator()(T a, T b) const {
    return a > b ? a : b;
  }
};

// Reduces `value` over the thread block in a fixed order, and returns the result to every thread.
// All threads must call it. `by_warp` is scratch space in shared memory, and is free again on
// return.
template <typename T, int kWarps, typename Combine>
DEVICE T ReduceBlock(T value, T (&by_warp)[kWarps], Combine combine) {
  value = ReduceLanes(value, kLanes, combine);
  if (Lane() == 0) by_warp[Warp()] = value;
  SyncBlock();
  value = by_warp[Lane() % kWarps];
  SyncBlock();
  return ReduceLanes(value, kWarps, combine);
}

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_RUNTIME_KERNEL_H_
