#include "worker/diagnostics/latent_check.h"

#include <algorithm>
#include <cmath>

#include "base/status.h"
#include "kernels/accelerator.h"
#include "kernels/latent_trial.h"
#include "worker/diagnostics/compare.h"
#include "worker/model/latent_attention.h"

namespace shardwell {
namespace {

constexpr int kHeads = 17;  // This is more than the kernel takes in one tile.
// A query sees enough tokens to be split, and an indexer has twice as many to choose from.
constexpr int kSeenTokens = 160;
constexpr float kTolerance = 0.03F;

LatentTrial TrialFor(const Decoder& decoder) {
  LatentTrial trial{.shape = LatentShapeOf(decoder.config(), /*cache_class=*/0, decoder.sharding()),
                    .cache_dtype = decoder.cache_shares()[0].shape.dtype,
                    .length = 2 * kSeenTokens};
  trial.shape.scale = 1 / std::sqrt(static_cast<float>(trial.shape.latent_dim));
  return trial;
}

}  // namespace

absl::Status CheckLatentAttention(Backend& gpu, Backend& reference, const Decoder& decoder) {
  if (!decoder.config().attention[0].latent) return absl::OkStatus();
  LatentTrial trial = TrialFor(decoder);
  LatentShape& shape = trial.shape;
  shape.heads = std::min(shape.heads, kHeads);
  if (shape.top_groups > 0) shape.top_groups = std::max(kSeenTokens / shape.group_tokens, 1);
  const Range positions{trial.length - 2, trial.length};
  ASSIGN_OR_RETURN(const HostMatrix expected, trial.Run(reference, positions));
  ASSIGN_OR_RETURN(const HostMatrix actual, trial.Run(gpu, positions));
  return RequireNear(actual, expected, kTolerance);
}

absl::Status CheckFlashInferMla(Backend& gpu, FeatureTrials& trials, const Decoder& decoder) {
  if (!decoder.config().attention[0].latent) return absl::OkStatus();
  const LatentTrial trial = TrialFor(decoder);
  // The first batch's context is split. The second's is not, and it crosses the edge of a tile.
  for (const Range positions : {Range{trial.length - 1, trial.length}, Range{55, 73}}) {
    trials.Use({GpuFeature::kFlashInferMla, GpuFeature::kSplitAttention});
    ASSIGN_OR_RETURN(const HostMatrix actual, trial.Run(gpu, positions));
    if (!gpu.accelerator().ChosenFeatures().Has(GpuFeature::kFlashInferMla)) break;
    trials.Use({});
    ASSIGN_OR_RETURN(const HostMatrix expected, trial.Run(gpu, positions));
    RETURN_IF_ERROR(RequireNear(actual, expected, kTolerance));
  }
  return absl::OkStatus();
}

}  // namespace shardwell
