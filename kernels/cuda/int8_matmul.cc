#include "kernels/cuda/int8_matmul.h"

#include <algorithm>

#include "absl/log/check.h"

namespace shardwell::cuda {
namespace {

// Up to here, half of a tall tile's warps would have no rows.
constexpr int kMaxShortRows = ExpertTileRows(/*tall=*/true) / 2;
// Eight tall tiles of 4,096 inputs are 8 MiB, which an L2 cache holds beside the weights.
constexpr int kMaxBand = 8;

Int8Product ProductOf(View in, const DeviceMatrix& matrix, View out) {
  CHECK(in.stride == matrix.inputs && out.stride >= matrix.outputs);
  return {matrix.weights.get(), matrix.row_scales(), matrix.bias.get(), matrix.outputs, in, out};
}

}  // namespace

absl::Status Int8Matmul::Init(DType dtype) {
  Device& device = queue_.device();
  RETURN_IF_ERROR(small_[0].Find(device, VariantOf(dtype) + "/8"));
  RETURN_IF_ERROR(small_[1].Find(device, VariantOf(dtype) + "/16"));
  RETURN_IF_ERROR(short_.Find(device, VariantOf(dtype) + "/short"));
  return tall_.Find(device, VariantOf(dtype) + "/tall");
}

void Int8Matmul::Multiply(View in, const DeviceMatrix& matrix, View out) {
  const Int8Product product = ProductOf(in, matrix, out);
  if (!deterministic_ && in.rows <= kSmallGemmRows) {
    queue_.Launch(small_[in.rows <= 8 ? 0 : 1], matrix.outputs / kSmallGemmOutputs, {product});
    return;
  }
  const bool tall = in.rows > kMaxShortRows;
  const int tiles = CeilDiv(in.rows, ExpertTileRows(tall));
  const int band = std::clamp(tiles, 1, kMaxBand);
  queue_.Launch(tall ? tall_ : short_,
                RoundUp(tiles, band) * CeilDiv(matrix.outputs, ExpertTileOutputs(tall)),
                {product, nullptr, band});
}

void Int8Matmul::MultiplyExperts(View in, const DeviceMatrix& stack, const Routes& routes,
                                 View out) {
  const bool tall = UsesTallTiles(routes);
  queue_.Launch(tall ? tall_ : short_,
                MaxExpertTiles(routes) * CeilDiv(stack.outputs, ExpertTileOutputs(tall)),
                {ProductOf(in, stack, out), routes.tiles, 1});
}

}  // namespace shardwell::cuda
