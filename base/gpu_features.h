// Names the GPU's fast paths. Each has a plain path that can replace it, is compared with that path
// at start-up, and can be switched off by name. docs/cuda.md describes them.
#ifndef SHARDWELL_BASE_GPU_FEATURES_H_
#define SHARDWELL_BASE_GPU_FEATURES_H_

#include <array>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace shardwell {

enum class GpuFeature : uint8_t {
  kCublasLt,
  kSmallBatchGemm,
  kSplitAttention,
  kOverlappedLaunches,
  kGraphs,
  kNcclAllReduce,
  kNcclAllToAll,
  kFusedMlp,
  kFlashInferPrefill,
  kFlashInferMla,
  kCublasLtFp8,
  kCutlassExperts,
  kNcclSymmetric,
  kShardedSampling,
};

// The features' names, in the order of the enum. Flags, metrics and the rank protocol all use them.
inline constexpr std::array<std::string_view, 14> kGpuFeatureNames = {"cublaslt",
                                                                      "small-batch-gemm",
                                                                      "split-attention",
                                                                      "overlapped-launches",
                                                                      "graphs",
                                                                      "nccl-all-reduce",
                                                                      "nccl-all-to-all",
                                                                      "fused-mlp",
                                                                      "flashinfer-prefill",
                                                                      "flashinfer-mla",
                                                                      "cublaslt-fp8",
                                                                      "cutlass-experts",
                                                                      "nccl-symmetric",
                                                                      "sharded-sampling"};

inline std::string_view NameOf(GpuFeature feature) {
  return kGpuFeatureNames[static_cast<size_t>(feature)];
}

// Returns the feature with exactly this name, or an error that lists the names.
absl::StatusOr<GpuFeature> ParseGpuFeature(std::string_view name);

// A set of features.
class GpuFeatures {
 public:
  static constexpr GpuFeatures All() { return GpuFeatures((1U << kGpuFeatureNames.size()) - 1); }
  // Parses names that are separated by commas or white space. Case does not matter, `_` may stand
  // for `-`, and `all` means every feature.
  static absl::StatusOr<GpuFeatures> Parse(std::string_view list);

  constexpr GpuFeatures() = default;
  constexpr GpuFeatures(std::initializer_list<GpuFeature> features) {
    for (const GpuFeature feature : features) bits_ |= BitOf(feature);
  }

  bool Has(GpuFeature feature) const { return (bits_ & BitOf(feature)) != 0; }
  // These three return the union, the difference and the intersection.
  GpuFeatures With(GpuFeatures others) const { return GpuFeatures(bits_ | others.bits_); }
  GpuFeatures Without(GpuFeatures others) const { return GpuFeatures(bits_ & ~others.bits_); }
  GpuFeatures Within(GpuFeatures others) const { return GpuFeatures(bits_ & others.bits_); }
  bool empty() const { return bits_ == 0; }

  // Returns the members in the order of the enum.
  std::vector<GpuFeature> List() const;
  // Returns the members' names, separated by commas.
  std::string ToString() const;

 private:
  explicit constexpr GpuFeatures(uint32_t bits) : bits_(bits) {}
  static constexpr uint32_t BitOf(GpuFeature feature) { return 1U << static_cast<int>(feature); }

  uint32_t bits_ = 0;
};

}  // namespace shardwell

#endif  // SHARDWELL_BASE_GPU_FEATURES_H_
