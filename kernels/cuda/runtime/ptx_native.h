// The wrappers of ptx.h as real GPU instructions. Only nvcc reads this file.
#ifndef SHARDWELL_KERNELS_CUDA_RUNTIME_PTX_NATIVE_H_
#define SHARDWELL_KERNELS_CUDA_RUNTIME_PTX_NATIVE_H_

#include <cstdint>

#include "kernels/cuda/runtime/elements.h"

#define DEVICE __device__ __forceinline__

namespace shardwell::cuda {

// Returns threadIdx.x; grids and thread blocks have one dimension. The index is read anew each
// time. Otherwise the compiler keeps all that it derives from it in registers, of which attention
// has none to spare.
DEVICE int ThreadIndex() {
  uint32_t index;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
  __builtin_assume(index < 1024);
  return static_cast<int>(index);
}
DEVICE int BlockIndex() { return static_cast<int>(blockIdx.x); }
DEVICE int BlockCount() { return static_cast<int>(gridDim.x); }

// A barrier for the thread block. Every thread must call it at the same place.
DEVICE void SyncBlock() { __syncthreads(); }
// A barrier for the warp, which likewise lets its lanes see each other's writes.
DEVICE void SyncWarp() { __syncwarp(); }

// Returns the `value` of the lane whose index is this lane's XOR `mask`. The whole warp must call
// it, as it must the matrix instructions.
template <typename T>
DEVICE T ShuffleXor(T value, int mask) {
  return __shfl_xor_sync(0xFFFFFFFF, value, mask);
}

// Reduces `value` over each aligned group of `lanes` lanes, where `lanes` is a power of two. All
// lanes of a group get the same bits. The whole warp must call it.
template <typename T, typename Combine>
DEVICE T ReduceLanes(T value, int lanes, Combine combine) {
  for (int mask = 1; mask < lanes; mask *= 2) value = combine(value, ShuffleXor(value, mask));
  return value;
}

// Adds `value` to `*to`, and returns the old value.
template <typename T>
DEVICE T AtomicAdd(T* to, T value) {
  return atomicAdd(to, value);
}

// Orders this thread's earlier reads and writes, and those that a barrier has shown it, before its
// later ones, as seen from the whole GPU.
DEVICE void FenceGpu() { __threadfence(); }

// Loads 16 bytes without allocating in the L1 cache, which is left to data that is read again. It
// is not a `.nc` load, because ptxas would move such a load past AwaitPreviousKernel.
DEVICE Chunk LoadOnce(const Chunk* from) {
  Chunk c;
  asm volatile("ld.global.L1::no_allocate.v4.u32 {%0,%1,%2,%3}, [%4];"
               : "=r"(c.words[0]), "=r"(c.words[1]), "=r"(c.words[2]), "=r"(c.words[3])
               : "l"(__cvta_generic_to_global(from))
               : "memory");
  return c;
}

// Loads through the read-only cache. The compiler may move the load anywhere, so no kernel of the
// forward pass may write that memory.
DEVICE float LoadConstant(const float* from) { return __ldg(from); }

// Converts a pointer into shared memory to the 32-bit address that CopyAsync and LoadMatrices take.
DEVICE uint32_t SharedAddress(const void* shared) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(shared));
}

// Starts to copy 16 bytes from global to shared memory. If `real` is false, it writes zeros
// instead. The bytes are visible to this thread after AwaitCopies, and to the others after the
// barrier that follows.
DEVICE void CopyAsync(uint32_t to, const void* from, bool real) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to),
               "l"(__cvta_generic_to_global(from)), "r"(real ? 16 : 0)
               : "memory");
}
// Waits for all of this thread's asynchronous copies.
DEVICE void AwaitCopies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Commits this thread's copies since the last call as a group, which may be empty.
DEVICE void GroupCopies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
// Waits for all of this thread's groups of copies but the last kLeft.
template <int kLeft>
DEVICE void AwaitCopyGroups() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kLeft) : "memory");
}

// Loads four 8x8 matrices of 16-bit values from shared memory. In lane i, `row` is the address of
// row i % 8 of matrix i / 8. Lane i gets, in r[m], the two values of matrix m that are in row i / 4
// and start at column i % 4 * 2.
DEVICE void LoadMatrices(uint32_t (&r)[4], uint32_t row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
               : "r"(row)
               : "memory");
}
// Works like LoadMatrices, but transposes each matrix before the lanes get their values.
DEVICE void LoadMatricesTransposed(uint32_t (&r)[4], uint32_t row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
               : "r"(row)
               : "memory");
}

// Computes d (16x8) += a (16x16) * b (16x8) on the tensor cores. With g = lane / 4 and c = lane % 4
// * 2, a lane holds pairs of adjacent values. Its pairs of a start at (g, c), (g + 8, c), (g, c +
// 8) and (g + 8, c + 8). Those of b lie in column g, and start at rows c and c + 8. Those of d
// start at (g, c) and (g + 8, c).
template <typename T>
DEVICE void Mma(float (&d)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#define SHARDWELL_MMA(type)                                                 \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type       \
               ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])             \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (T::kDType == DType::kBF16) {
    SHARDWELL_MMA("bf16");
  } else {
    SHARDWELL_MMA("f16");
  }
#undef SHARDWELL_MMA
}

// Rounds two floats to T, to nearest even, and packs them into one word.
template <typename T>
DEVICE uint32_t Pack(float low, float high) {
  uint32_t word;
  if constexpr (T::kDType == DType::kBF16) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  }
  return word;
}

// Converts the two T values in `word` to float.
template <typename T>
DEVICE Pair Unpack(uint32_t word) {
  if constexpr (T::kDType == DType::kBF16) {
    return {__uint_as_float(word << 16), __uint_as_float(word & 0xFFFF0000)};
  } else {
    Pair pair;
    asm("{.reg .b16 low, high; mov.b32 {low, high}, %2;"
        "cvt.f32.f16 %0, low; cvt.f32.f16 %1, high;}"
        : "=f"(pair.low), "=f"(pair.high)
        : "r"(word));
    return pair;
  }
}

// Returns a * b + c for each half of words that hold two T values, with one rounding. Subnormal
// numbers are not flushed.
template <typename T>
DEVICE uint32_t FmaPairs(uint32_t a, uint32_t b, uint32_t c) {
  uint32_t word;
  if constexpr (T::kDType == DType::kBF16) {
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(word) : "r"(a), "r"(b), "r"(c));
  } else {
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(word) : "r"(a), "r"(b), "r"(c));
  }
  return word;
}

// Returns (word & mask) | bits in one instruction. With two constants, the compiler would use two.
DEVICE uint32_t AndOr(uint32_t word, uint32_t mask, uint32_t bits) {
  asm("lop3.b32 %0, %0, %1, %2, 0xEA;" : "+r"(word) : "r"(mask), "r"(bits));
  return word;
}

// Returns 2^x to within two units in the last place. It is exact at 0 and at minus infinity.
DEVICE float Exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Returns cos(pi * x) in `low`, and sin(pi * x) in `high`.
DEVICE Pair CosSinPi(float x) {
  Pair pair;
  sincospif(x, &pair.high, &pair.low);
  return pair;
}

DEVICE int LeadingZeros(uint64_t x) { return __clzll(static_cast<int64_t>(x)); }
DEVICE uint32_t BitsOf(float x) { return __float_as_uint(x); }
DEVICE float FloatOf(uint32_t bits) { return __uint_as_float(bits); }

// Waits for the previous kernel to finish, and then lets the next one start. From sm_90 on, a
// kernel may be launched while the one before it still runs. So every thread must call this before
// it writes anything, or reads what another kernel writes.
DEVICE void AwaitPreviousKernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// The number of its thread blocks that a kernel wants a multiprocessor to hold, or 0 if it has no
// kBlocks. Without that number ptxas aims for many, and saves registers by keeping few loads in
// flight.
template <typename Kernel>
constexpr int kBlocksOf = 0;
template <typename Kernel>
  requires(Kernel::kBlocks > 0)
constexpr int kBlocksOf<Kernel> = Kernel::kBlocks;

// The __global__ function of every kernel. It calls Kernel::Run with the thread block's shared
// memory.
template <typename Kernel>
__global__ __launch_bounds__(Kernel::kThreads,
                             kBlocksOf<Kernel>) void Entry(const __grid_constant__
                                                           typename Kernel::Params params) {
  extern __shared__ __align__(128) unsigned char shared[];
  if constexpr (!WaitsItself<Kernel>) AwaitPreviousKernel();
  Kernel::Run(params, *reinterpret_cast<typename Kernel::Shared*>(shared));
}

// Returns the address by which the CUDA runtime knows the kernel.
template <typename Kernel>
const void* EntryOf() {
  return reinterpret_cast<const void*>(&Entry<Kernel>);
}

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_RUNTIME_PTX_NATIVE_H_
