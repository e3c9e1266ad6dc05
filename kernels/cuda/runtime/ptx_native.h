// The GPU's side of ptx.h. Only nvcc reads this file.
#ifndef SHARDWELL_KERNELS_CUDA_RUNTIME_PTX_NATIVE_H_
#define SHARDWELL_KERNELS_CUDA_RUNTIME_PTX_NATIVE_H_

#include <cstdint>

#include "kernels/cuda/runtime/elements.h"

#define DEVICE __device__ __forceinline__

namespace shardwell::cuda {

// Grids and blocks have one dimension. The index is read anew each time: otherwise the compiler
// keeps all that follows from it in registers, of which attention has none to spare.
DEVICE int ThreadIndex() {
  uint32_t index;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
  __builtin_assume(index < 1024);
  return static_cast<int>(index);
}
DEVICE int BlockIndex() { return static_cast<int>(blockIdx.x); }
DEVICE int BlockCount() { return static_cast<int>(gridDim.x); }

// Every thread of the block calls it, at the same place.
DEVICE void SyncBlock() { __syncthreads(); }

// The value of lane (this ^ mask). Like the matrix instructions, the whole warp calls it.
template <typename T>
DEVICE T ShuffleXor(T value, int mask) {
  return __shfl_xor_sync(0xFFFFFFFF, value, mask);
}

// Returns the old value.
template <typename T>
DEVICE T AtomicAdd(T* to, T value) {
  return atomicAdd(to, value);
}

// Leaves the L1 cache to data that is read again. It is no `.nc` load, which ptxas would move past
// AwaitPreviousKernel.
DEVICE Chunk LoadOnce(const Chunk* from) {
  Chunk c;
  asm volatile("ld.global.L1::no_allocate.v4.u32 {%0,%1,%2,%3}, [%4];"
               : "=r"(c.words[0]), "=r"(c.words[1]), "=r"(c.words[2]), "=r"(c.words[3])
               : "l"(__cvta_generic_to_global(from))
               : "memory");
  return c;
}

// Of memory that no kernel of a pass writes, so the compiler may move it anywhere.
DEVICE float LoadConstant(const float* from) { return __ldg(from); }

DEVICE uint32_t SharedAddress(const void* shared) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(shared));
}

// Starts to copy 16 bytes to shared memory or, unless `real`, to write zeros there. They have
// landed for this thread after AwaitCopies, and for the others after the next barrier.
DEVICE void CopyAsync(uint32_t to, const void* from, bool real) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to),
               "l"(__cvta_generic_to_global(from)), "r"(real ? 16 : 0)
               : "memory");
}
DEVICE void AwaitCopies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// The thread's copies since the last call become a group, which may be empty.
DEVICE void GroupCopies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
// As AwaitCopies, for all groups but the last kLeft.
template <int kLeft>
DEVICE void AwaitCopyGroups() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kLeft) : "memory");
}

// Loads four 8x8 matrices of 16-bit values. Lane i names row i % 8 of matrix i / 8, and gets from
// each matrix the two values at row i / 4, from column i % 4 * 2 on.
DEVICE void LoadMatrices(uint32_t (&r)[4], uint32_t row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
               : "r"(row)
               : "memory");
}
DEVICE void LoadMatricesTransposed(uint32_t (&r)[4], uint32_t row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
               : "r"(row)
               : "memory");
}

// d (16x8) += a (16x16) * b (16x8). With g = lane / 4 and c = lane % 4 * 2, a lane holds pairs:
// of a at (g, c), (g + 8, c), (g, c + 8) and (g + 8, c + 8); of b's column g from rows c and c + 8;
// of d at (g, c) and (g + 8, c).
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

// Rounds to nearest even.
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

// Within two units in the last place, and exact at 0 and at minus infinity.
DEVICE float Exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// The cosine and the sine of x half turns.
DEVICE Pair CosSinPi(float x) {
  Pair pair;
  sincospif(x, &pair.high, &pair.low);
  return pair;
}

DEVICE int LeadingZeros(uint64_t x) { return __clzll(static_cast<int64_t>(x)); }
DEVICE uint32_t BitsOf(float x) { return __float_as_uint(x); }
DEVICE float FloatOf(uint32_t bits) { return __uint_as_float(bits); }

// From sm_90 on, a kernel may be launched while the one before it still runs. Every thread waits
// here before it writes anything, or reads what another kernel writes. That also lets the next
// start.
DEVICE void AwaitPreviousKernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// A kernel may say how many of its blocks a multiprocessor should hold. Otherwise ptxas aims for
// many, and saves registers by keeping few loads in flight.
template <typename Kernel>
constexpr int kBlocksOf = 0;
template <typename Kernel>
  requires(Kernel::kBlocks > 0)
constexpr int kBlocksOf<Kernel> = Kernel::kBlocks;

template <typename Kernel>
__global__ __launch_bounds__(Kernel::kThreads,
                             kBlocksOf<Kernel>) void Entry(const __grid_constant__
                                                           typename Kernel::Params params) {
  extern __shared__ __align__(128) unsigned char shared[];
  if constexpr (!WaitsItself<Kernel>) AwaitPreviousKernel();
  Kernel::Run(params, *reinterpret_cast<typename Kernel::Shared*>(shared));
}

template <typename Kernel>
const void* EntryOf() {
  return reinterpret_cast<const void*>(&Entry<Kernel>);
}

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_RUNTIME_PTX_NATIVE_H_
