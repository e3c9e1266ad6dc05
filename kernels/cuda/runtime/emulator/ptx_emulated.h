// The wrappers of ../ptx.h as host functions, for the emulator. ../ptx_native.h says what each
// does.
#ifndef SHARDWELL_KERNELS_CUDA_RUNTIME_EMULATOR_PTX_EMULATED_H_
#define SHARDWELL_KERNELS_CUDA_RUNTIME_EMULATOR_PTX_EMULATED_H_

#include <bit>
#include <cstdint>
#include <utility>

#include "kernels/cuda/runtime/elements.h"
#include "kernels/cuda/runtime/emulator/simt.h"

#define DEVICE inline

namespace shardwell::cuda {

inline int ThreadIndex() { return simt::position.thread; }
inline int BlockIndex() { return simt::position.block; }
inline int BlockCount() { return simt::position.blocks; }
// The caller's line number identifies the barrier, so that threads at different ones are caught.
inline void SyncBlock(int line = __builtin_LINE()) { simt::Barrier(line); }
inline void SyncWarp() {
  simt::MeetWarp([](void* const* /*lanes*/) {}, nullptr);
}

template <typename T>
T ShuffleXor(T value, int mask) {
  struct Operands {
    T given;
    int mask;
    T taken;
  } own{value, mask};
  simt::MeetWarp(
      [](void* const* lanes) {
        for (int lane = 0; lane < kLanes; ++lane) {
          auto& operands = *static_cast<Operands*>(lanes[lane]);
          operands.taken = static_cast<Operands*>(lanes[lane ^ operands.mask])->given;
        }
      },
      &own);
  return own.taken;
}

// The lanes meet once for all the shuffles, since switching fibres is the emulator's main cost.
template <typename T, typename Combine>
T ReduceLanes(T value, int lanes, Combine /*combine*/) {
  struct Operands {
    T value;
    int lanes;
  } own{value, lanes};
  simt::MeetWarp(
      [](void* const* warp) {
        const auto of = [warp](int lane) -> Operands& {
          return *static_cast<Operands*>(warp[lane]);
        };
        for (int mask = 1; mask < of(0).lanes; mask *= 2) {
          T before[kLanes];
          for (int lane = 0; lane < kLanes; ++lane) before[lane] = of(lane).value;
          for (int lane = 0; lane < kLanes; ++lane) {
            of(lane).value = Combine()(before[lane], before[lane ^ mask]);
          }
        }
      },
      &own);
  return own.value;
}

template <typename T>
T AtomicAdd(T* to, T value) {
  return std::exchange(*to, *to + value);
}

// Thread blocks run one at a time.
inline void FenceGpu() {}

inline Chunk LoadOnce(const Chunk* from) { return *from; }
inline float LoadConstant(const float* from) { return *from; }
inline void AwaitPreviousKernel() {}  // Emulated kernels never overlap.

inline uint32_t SharedAddress(const void* shared) { return simt::SharedAddressOf(shared); }
inline void CopyAsync(uint32_t to, const void* from, bool real) {
  simt::StartCopy(to, real ? from : nullptr);
}
inline void AwaitCopies() { simt::FinishCopies(); }
inline void GroupCopies() { simt::GroupCopies(); }
template <int kLeft>
void AwaitCopyGroups() {
  simt::FinishCopyGroups(kLeft);
}

void LoadMatrices(uint32_t (&r)[4], uint32_t row);
void LoadMatricesTransposed(uint32_t (&r)[4], uint32_t row);

// Sums in fp32, in order. A tensor core keeps more bits in between and then truncates, so the last
// bits of a result differ from a GPU's.
template <typename T>
void Mma(float (&d)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);

template <typename T>
uint32_t Pack(float low, float high);
template <typename T>
Pair Unpack(uint32_t word);
// This rounds to float first, so it can differ from a GPU's where that rounding is not exact.
template <typename T>
uint32_t FmaPairs(uint32_t a, uint32_t b, uint32_t c);
inline uint32_t AndOr(uint32_t word, uint32_t mask, uint32_t bits) { return (word & mask) | bits; }

float Exp2(float x);
Pair CosSinPi(float x);

inline int LeadingZeros(uint64_t x) { return std::countl_zero(x); }
inline uint32_t BitsOf(float x) { return std::bit_cast<uint32_t>(x); }
inline float FloatOf(uint32_t bits) { return std::bit_cast<float>(bits); }

// Returns the kernel's simt::Program, which stands in for the address of a __global__ function.
template <typename Kernel>
const void* EntryOf() {
  using Params = Kernel::Params;
  static constexpr simt::Program kProgram{[](const void* params, void* shared) {
                                            Kernel::Run(*static_cast<const Params*>(params),
                                                        *static_cast<Kernel::Shared*>(shared));
                                          },
                                          []([[maybe_unused]] void* params) {
#if __has_builtin(__builtin_clear_padding)
                                            __builtin_clear_padding(static_cast<Params*>(params));
#endif
                                          }};
  return &kProgram;
}

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_RUNTIME_EMULATOR_PTX_EMULATED_H_
