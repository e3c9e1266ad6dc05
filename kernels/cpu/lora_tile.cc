#include "kernels/cpu/lora_tile.h"

#include <algorithm>
#include <cstddef>

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/lora_tile.cc"
#include "hwy/foreach_target.h"  // Must come before highway.h.
#include "kernels/cpu/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace shardwell::cpu::HWY_NAMESPACE {
namespace {

constexpr int kPanelVectors = kLoraPanelWidth / kLanes;
// The sums of this many rows leave registers for the weights and an input.
constexpr int kMostRows = std::min(8, (kRegisters - 1) / kPanelVectors - 1);
// In a decode step each weight is used for a row or two, so memory is the limit. This distance
// covers its latency.
constexpr size_t kPrefetchBytes = 2048;

// Adds the products with one panel to the outputs from `first` on, of which `count` exist.
template <int kRows, typename T>
HWY_INLINE void AddPanel(const float* const* in, const T* panel, int inputs, float scale, int first,
                         int count, float* const* out) {
  Vec sums[kRows][kPanelVectors];
  HWY_UNROLL(32)
  for (int i = 0; i < kRows * kPanelVectors; ++i) {
    sums[i / kPanelVectors][i % kPanelVectors] = hn::Zero(kFloats);
  }
  for (int k = 0; k < inputs; ++k, panel += kLoraPanelWidth) {
    hwy::Prefetch(reinterpret_cast<const std::byte*>(panel) + kPrefetchBytes);
    Vec weights[kPanelVectors];
    HWY_UNROLL(4)
    for (int v = 0; v < kPanelVectors; ++v) weights[v] = LoadAsFloats(panel + v * kLanes);
    HWY_UNROLL(32)
    for (int i = 0; i < kRows * kPanelVectors; ++i) {
      Vec& sum = sums[i / kPanelVectors][i % kPanelVectors];
      sum = hn::MulAdd(hn::Set(kFloats, in[i / kPanelVectors][k]), weights[i % kPanelVectors], sum);
    }
  }
  HWY_UNROLL(32)
  for (int i = 0; i < kRows * kPanelVectors; ++i) {
    const int at = i % kPanelVectors * kLanes;
    float* const row = out[i / kPanelVectors] + first;
    const Vec sum = sums[i / kPanelVectors][i % kPanelVectors];
    const auto add = [&](auto part) HWY_ATTR {
      part.Store(hn::MulAdd(sum, hn::Set(kFloats, scale), part.Load(row)), row);
    };
    if (at + kLanes <= count) {
      add(Part<true>{at, kLanes});
    } else if (at < count) {
      add(Part<false>{at, count - at});
    }
  }
}

}  // namespace

void AddProducts(std::span<const float* const> in, const LoraPanels& weights, float scale,
                 std::span<float* const> out) {
  const auto rows = static_cast<int>(in.size());
  WithType(weights.dtype, [&]<typename T>(T* /*type*/) HWY_ATTR {
    const T* panels = reinterpret_cast<const T*>(weights.data);
    for (int row = 0; row < rows; row += kMostRows) {
      WithCount<kMostRows>(std::min(kMostRows, rows - row), [&](auto count) HWY_ATTR {
        for (int first = 0; first < weights.outputs; first += kLoraPanelWidth) {
          AddPanel<decltype(count)::value>(&in[row], panels + size_t{1} * first * weights.inputs,
                                           weights.inputs, scale, first, weights.outputs - first,
                                           &out[row]);
        }
      });
    }
  });
}

}  // namespace shardwell::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardwell::cpu {

HWY_EXPORT(AddProducts);

void AddLoraProducts(std::span<const float* const> in, const LoraPanels& weights, float scale,
                     std::span<float* const> out) {
  HWY_DYNAMIC_DISPATCH(AddProducts)(in, weights, scale, out);
}

}  // namespace shardwell::cpu
#endif
