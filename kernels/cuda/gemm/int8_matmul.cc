// Chooses and launches the GEMM kernel for 8-bit weights.
#include "kernels/cuda/gemm/int8_matmul.h"

#include "absl/log/check.h"

namespace shardwell::cuda {
namespace {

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
  if (!deterministic_ && queue_.uses(GpuFeature::kSmallBatchGemm) && in.rows <= kSmallGemmRows) {
    queue_.Launch(small_[in.rows <= 8 ? 0 : 1], matrix.outputs / kSmallGemmOutputs, {product});
    return;
  }
  const auto [tall, blocks, grid] = TileMatrix(in.rows, matrix.outputs);
  queue_.Launch(tall ? tall_ : short_, blocks, {product, grid});
}

void Int8Matmul::MultiplyExperts(View in, const DeviceMatrix& stack, const Routes& routes,
                                 View out) {
  const auto [tall, blocks, grid] = TileExperts(routes, stack.outputs);
  queue_.Launch(tall ? tall_ : short_, blocks, {ProductOf(in, stack, out), grid});
}

}  // namespace shardwell::cuda
