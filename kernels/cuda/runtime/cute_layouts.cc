// Evaluates CuTe's layouts on the host.
#include "kernels/cuda/runtime/cute_layouts.h"

#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>

namespace shardwell::cuda::cute_layouts {
namespace {

using Mma = cute::MMA_Traits<cute::SM80_16x8x16_F32BF16BF16F32_TN>;

// Returns the source element that `Copy` puts in this value of this lane. CuTe maps (lane, bit) to
// a bit of the matrices, for the source and the destination alike, so this searches for the source
// that maps to the same bit.
template <typename Copy>
int SourceOf(int lane, int value) {
  using Traits = cute::Copy_Traits<Copy>;
  constexpr int kBits = 16;
  const int bit = typename Traits::DstLayout()(lane, value * kBits);
  for (int source = 0; source < 32 * 8; ++source) {
    if (typename Traits::SrcLayout()(source / 8, source % 8 * kBits) == bit) return source;
  }
  return -1;
}

}  // namespace

int IndexInA(int lane, int value) { return Mma::ALayout()(lane, value); }
int IndexInB(int lane, int value) { return Mma::BLayout()(lane, value); }
int IndexInD(int lane, int value) { return Mma::CLayout()(lane, value); }
int Loaded(int lane, int value) { return SourceOf<cute::SM75_U32x4_LDSM_N>(lane, value); }
int LoadedTransposed(int lane, int value) { return SourceOf<cute::SM75_U16x8_LDSM_T>(lane, value); }

}  // namespace shardwell::cuda::cute_layouts
