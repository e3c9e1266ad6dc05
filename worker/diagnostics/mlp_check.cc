#include "worker/diagnostics/mlp_check.h"

#include <algorithm>
#include <cmath>

#include "base/status.h"
#include "kernels/accelerator.h"
#include "worker/diagnostics/compare.h"

namespace shardwell {
namespace {

using Product = ProductCheck::Product;

// This allows for several roundings to bfloat16. FP8 holds the inputs exactly.
constexpr float kTolerance = 0.02F;
// The larger of these is no multiple of 4, so our kernel finishes a product with block scales.
constexpr int kFp8Batches[] = {20, 70};
// With these tokens, the first expert's rows fill more than one tall tile.
constexpr int kPrefillTokens = 160;
constexpr int kMaxExperts = 4;

// Returns logits that send token t to the last of `experts` if t % 7 is 3, and otherwise to the
// first. So the tokens are reordered, and any experts between the two get none.
HostMatrix UnevenLogits(int tokens, int experts) {
  HostMatrix logits(tokens, experts);
  for (int token = 0; token < tokens; ++token)
    logits.Row(token)[token % 7 == 3 ? experts - 1 : 0] = 1;
  return logits;
}

// Runs one product on `tokens` tokens, through the same operations as in a layer. If `gating` is
// not null, the matrix is taken for the gates and ups of an MLP.
absl::StatusOr<HostMatrix> Multiply(Backend& gpu, const Product& product, int tokens,
                                    const Gating* gating = nullptr) {
  const DType dtype = gpu.traits().activation_dtype;
  const int columns = gating != nullptr ? product.outputs / 2 : product.outputs;
  ASSIGN_OR_RETURN(const OwnedView in,
                   UploadMatrix(gpu, RandomFp8Matrix(tokens, product.inputs, /*seed=*/5), dtype));
  ASSIGN_OR_RETURN(const OwnedView gate_up, AllocateView(gpu, tokens, product.outputs, dtype));
  ASSIGN_OR_RETURN(const OwnedView out, AllocateView(gpu, tokens, columns, dtype));
  if (product.held_experts == 0) {
    if (gating != nullptr) {
      gpu.GatedMatMul(*gating, in.view, *product.matrix, gate_up.view, out.view);
    } else {
      gpu.MatMul(in.view, *product.matrix, out.view);
    }
    return DownloadMatrix(gpu, out.view);
  }
  const Routing routing{
      .experts = std::min(product.held_experts, kMaxExperts), .per_token = 1, .normalize = true};
  ASSIGN_OR_RETURN(const OwnedView logits,
                   UploadMatrix(gpu, UnevenLogits(tokens, routing.experts), DType::kF32));
  ASSIGN_OR_RETURN(const OwnedRoutes owned, AllocateRoutes(gpu, routing, tokens));
  ASSIGN_OR_RETURN(const OwnedView sorted, AllocateView(gpu, tokens, product.inputs, dtype));
  ASSIGN_OR_RETURN(const OwnedView results, AllocateView(gpu, tokens, columns, dtype));
  const Routes& routes = owned.routes;
  gpu.Route(routing, nullptr, logits.view, routes);
  if (gating != nullptr) {
    gpu.GatedMatMulExperts(*gating, in.view, *product.matrix, /*biases=*/nullptr, routes,
                           {sorted.view, gate_up.view}, results.view);
  } else {
    gpu.CopyRows(in.view, {.count = tokens, .from = routes.row_tokens}, sorted.view);
    gpu.MatMulExperts(sorted.view, *product.matrix, routes, results.view);
  }
  gpu.SumExperts(results.view, routes, /*accumulate=*/false, out.view);
  return DownloadMatrix(gpu, out.view);
}

// Compares products with and without one feature. The features in `others` are on for both.
struct Comparison {
  absl::Status Run(const Product& product, int tokens, const Gating* gating = nullptr) const {
    trials.Use(others.With({feature}));
    ASSIGN_OR_RETURN(const HostMatrix actual, Multiply(gpu, product, tokens, gating));
    // The feature leaves some matrices to other kernels, which have had their own checks.
    if (!gpu.accelerator().ChosenFeatures().Has(feature)) return absl::OkStatus();
    trials.Use(others);
    ASSIGN_OR_RETURN(const HostMatrix expected, Multiply(gpu, product, tokens, gating));
    return Annotate(
        same_bits ? RequireSameBits(actual, expected) : RequireNear(actual, expected, kTolerance),
        product.name);
  }

  Backend& gpu;
  FeatureTrials& trials;
  GpuFeature feature;
  GpuFeatures others;
  bool same_bits;
};

absl::Status CheckFp8(const Comparison& comparison, const std::vector<Product>& products) {
  for (const Product& product : products) {
    if (product.held_experts > 0 || !product.is_fp8 || product.out_dtype == DType::kF32) continue;
    for (const int tokens : kFp8Batches) RETURN_IF_ERROR(comparison.Run(product, tokens));
  }
  return absl::OkStatus();
}

absl::Status CheckExperts(const Comparison& comparison, const std::vector<Product>& products) {
  for (const Product& product : products) {
    if (product.held_experts > 0) RETURN_IF_ERROR(comparison.Run(product, kPrefillTokens));
  }
  return absl::OkStatus();
}

// The batches reach both forms of the small-batch kernel, and both sizes of the experts' tiles.
absl::Status CheckFusions(const Comparison& comparison, const std::vector<Product>& products,
                          const Gating& gating) {
  for (const Product& product : products) {
    if (!product.is_gated) continue;
    const int larger = product.held_experts > 0 ? kPrefillTokens : ProductCheck::kSmallBatch;
    for (const int tokens : {5, larger}) RETURN_IF_ERROR(comparison.Run(product, tokens, &gating));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckMlpFeatures(Backend& gpu, FeatureTrials& trials,
                              const std::vector<Product>& products, const Gating& gating) {
  using enum GpuFeature;
  const bool is_deterministic = gpu.traits().batch_invariant;
  RETURN_IF_ERROR(trials.TryAlone(kCublasLtFp8, {}, [&] {
    return CheckFp8({gpu, trials, kCublasLtFp8, {}, /*same_bits=*/false}, products);
  }));
  RETURN_IF_ERROR(trials.TryAlone(kCutlassExperts, {}, [&] {
    return CheckExperts({gpu, trials, kCutlassExperts, {}, /*same_bits=*/is_deterministic},
                        products);
  }));
  return trials.TryAlone(kFusedMlp, {}, [&] {
    // CUTLASS takes the larger batches from our kernel, so that is first checked without it.
    RETURN_IF_ERROR(CheckFusions({gpu, trials, kFusedMlp, {kSmallBatchGemm}, /*same_bits=*/true},
                                 products, gating));
    if (!trials.usable().Has(kCutlassExperts)) return absl::OkStatus();
    return CheckFusions({gpu, trials, kFusedMlp, {kCutlassExperts}, /*same_bits=*/true}, products,
                        gating);
  });
}

}  // namespace shardwell
