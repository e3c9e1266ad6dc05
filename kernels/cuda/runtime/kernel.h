// What kernels are made of. A kernel is a struct with Params, Shared, kThreads and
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

template <typename Kernel>
void Add(KernelTable& table, const std::string& variant = "") {
  table[Kernel::Params::kName + variant] = {EntryOf<Kernel>(), Kernel::kThreads,
                                            sizeof(typename Kernel::Shared),
                                            sizeof(typename Kernel::Params)};
}

template <template <typename> typename Kernel>
void AddHalves(KernelTable& table) {
  Add<Kernel<Bf16>>(table, "/bfloat16");
  Add<Kernel<F16>>(table, "/float16");
}

DEVICE int Lane() { return ThreadIndex() % kLanes; }
DEVICE int Warp() { return ThreadIndex() / kLanes; }
DEVICE int Min(int a, int b) { return a < b ? a : b; }

// In a grid of plain kernels.
DEVICE int64_t GridThread() { return int64_t{BlockIndex()} * kPlainThreads + ThreadIndex(); }

struct OctetPlace {
  int row;  // May be past the last.
  int column;
};

// In a grid with a thread for each octet of `view`.
DEVICE OctetPlace OctetOfThread(const View& view) {
  const int64_t octets = CeilDiv(view.cols, kOctet);
  const auto row = static_cast<int>(GridThread() / octets);
  return {row, static_cast<int>(GridThread() - row * octets) * kOctet};
}

DEVICE float Sigmoid(float x) { return 1 / (1 + Exp2(-kLog2E * x)); }

template <typename T>
DEVICE T* RowOf(const View& view, int row) {
  return static_cast<T*>(view.data) + row * view.stride;
}

template <typename T>
DEVICE float Widen(T value) {
  if constexpr (std::is_same_v<T, float>) {
    return value;
  } else {
    return Unpack<T>(value.bits).low;
  }
}

template <typename T>
DEVICE T Narrow(float value) {
  if constexpr (std::is_same_v<T, float>) {
    return value;
  } else {
    return {static_cast<uint16_t>(Pack<T>(value, 0))};
  }
}

struct Octet {
  float at[kOctet];
};

DEVICE bool IsWholeChunks(const void* at, int count) {
  return count >= kOctet && reinterpret_cast<uintptr_t>(at) % sizeof(Chunk) == 0;
}

// The first `count` elements, or eight if there are more, and then zeros. Odd sizes and addresses
// only make it slower.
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

// Over each aligned group of `lanes` lanes, a power of two. All of a group get the same bits.
template <typename T, typename Combine>
DEVICE T ReduceLanes(T value, int lanes, Combine combine) {
  for (int mask = 1; mask < lanes; mask *= 2) value = combine(value, ShuffleXor(value, mask));
  return value;
}

// Over the block, in a fixed order. `by_warp` is in shared memory, and free again on return.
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
