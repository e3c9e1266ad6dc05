// Chooses and launches the kernels for quantised weights.
#include "kernels/cuda/gemm/quantized_matmul.h"

#include <algorithm>
#include <functional>

#include "absl/log/check.h"

namespace shardwell::cuda {
namespace {

constexpr int kTallRows = ExpertTileRows(/*tall=*/true);
static_assert(sizeof(uint16_t) * kTallRows * kMaxQuantizedInputs <= kGemmWorkspaceBytes);

QuantizedWeights WeightsOf(const DeviceMatrix& matrix) {
  return {matrix.weights.get(), matrix.records.get(),
          static_cast<const float*>(matrix.row_scales.get()),
          StripLayout::Of(matrix.encoding, matrix.inputs)};
}

QuantizedProduct ProductOf(View in, const DeviceMatrix& matrix, View out) {
  CHECK(in.stride == matrix.inputs && out.stride >= matrix.outputs);
  return {WeightsOf(matrix), matrix.bias.get(), matrix.outputs, in, out};
}

const int32_t* OrdersOf(const DeviceMatrix& matrix) {
  return static_cast<const int32_t*>(matrix.input_orders.get());
}

}  // namespace

QuantizedMatmul::QuantizedMatmul(Queue& queue, Fp8Activations& fp8_activations)
    : queue_(queue),
      fp8_activations_(fp8_activations),
      small_batch_(GpuFeature::kSmallBatchGemm, /*batch_invariant=*/false,
                   std::bind_front(&QuantizedMatmul::LaunchSmallBatch, this)),
      tiled_(std::bind_front(&QuantizedMatmul::LaunchTiled, this)),
      own_kernels_([this](const MatrixProduct& work) {
        MultiplyInOrder(work);
        return absl::OkStatus();
      }) {}

absl::Status QuantizedMatmul::Init(DType dtype, void* workspace, size_t workspace_bytes) {
  workspace_ = workspace;
  workspace_bytes_ = workspace_bytes;
  Device& device = queue_.device();
  if (device.IsHopper() && !queue_.deterministic()) {
    cublas_ = std::make_unique<CublasFp8>(queue_, fp8_activations_, own_kernels_, workspace);
  }
  for (size_t i = 0; i < std::size(kQuantizedVariants); ++i) {
    const std::string variant = kQuantizedVariants[i].name + VariantOf(dtype);
    RETURN_IF_ERROR(kernels_[i].small[0].Find(device, variant + "/8"));
    RETURN_IF_ERROR(kernels_[i].small[1].Find(device, variant + "/16"));
    RETURN_IF_ERROR(kernels_[i].tiled[0].Find(device, variant + "/short"));
    RETURN_IF_ERROR(kernels_[i].tiled[1].Find(device, variant + "/tall"));
    RETURN_IF_ERROR(kernels_[i].embed.Find(device, kQuantizedVariants[i].name));
  }
  return reorder_.Find(device);
}

const QuantizedMatmul::Kernels& QuantizedMatmul::KernelsFor(const Encoding& encoding) const {
  const auto* found = std::ranges::find_if(kQuantizedVariants, [&](const auto& variant) {
    return variant.values == encoding.values && variant.grouped == (encoding.group_size > 0);
  });
  CHECK(found != std::end(kQuantizedVariants)) << encoding.Describe();
  return kernels_[found - kQuantizedVariants];
}

View QuantizedMatmul::WorkspaceFor(const DeviceMatrix& matrix, DType dtype) const {
  const size_t stride = matrix.inputs;
  const auto tiles = static_cast<int>(workspace_bytes_ / (kTallRows * stride * SizeOf(dtype)));
  CHECK_GT(tiles, 0);
  return {workspace_, tiles * kTallRows, matrix.inputs, stride, dtype};
}

void QuantizedMatmul::Multiply(const MatrixProduct& work) {
  const auto& [in, matrix, out] = work;
  CHECK(in.stride == matrix.inputs && out.stride >= matrix.outputs);
  if (matrix.input_orders == nullptr) {
    RunFirst<MatrixProduct>(queue_, {cublas_.get(), &own_kernels_}, work);
    return;
  }
  const View workspace = WorkspaceFor(matrix, in.dtype);
  for (int first = 0; first < in.rows; first += workspace.rows) {
    const Range rows{first, std::min(first + workspace.rows, in.rows)};
    const View ordered = workspace.Rows({0, rows.size()});
    queue_.Launch(reorder_, BlocksForOctets(ordered),
                  {OrdersOf(matrix), /*tiles=*/nullptr, /*tile_rows=*/0, in.Rows(rows), ordered});
    MultiplyInOrder({ordered, matrix, out.Rows(rows)});
  }
}

void QuantizedMatmul::MultiplyInOrder(const MatrixProduct& work) {
  if (work.in.rows == 0) return;
  const bool is_small = work.in.rows <= kSmallGemmRows;
  RunFirst<MatrixProduct>(queue_, {is_small ? &small_batch_ : nullptr, &tiled_}, work);
}

absl::Status QuantizedMatmul::LaunchSmallBatch(const MatrixProduct& work) {
  const auto& [in, matrix, out] = work;
  queue_.Launch(KernelsFor(matrix.encoding).small[in.rows <= 8 ? 0 : 1],
                matrix.outputs / kStripOutputs, {ProductOf(in, matrix, out)});
  return absl::OkStatus();
}

absl::Status QuantizedMatmul::LaunchTiled(const MatrixProduct& work) {
  const auto& [in, matrix, out] = work;
  const auto [tall, blocks, grid] = TileMatrix(in.rows, matrix.outputs);
  queue_.Launch(KernelsFor(matrix.encoding).tiled[tall ? 1 : 0], blocks,
                {ProductOf(in, matrix, out), grid, /*in_has_whole_tiles=*/false});
  return absl::OkStatus();
}

void QuantizedMatmul::MultiplyExperts(const ExpertProduct& work) {
  const auto& [in, stack, routes, out, gathers, gating] = work;
  CHECK(gating == nullptr && (!gathers || stack.input_orders == nullptr));
  auto [tall, blocks, grid] = TileExperts(routes, stack.outputs);
  grid.row_tokens = work.row_tokens();
  const auto& kernel = KernelsFor(stack.encoding).tiled[tall ? 1 : 0];
  if (stack.input_orders == nullptr) {
    queue_.Launch(kernel, blocks, {ProductOf(in, stack, out), grid, /*in_has_whole_tiles=*/false});
    return;
  }
  // Only the GPU knows each tile's rows, so the workspace has room for a whole tile for each.
  const View workspace = WorkspaceFor(stack, in.dtype);
  const int tile_rows = ExpertTileRows(tall);
  const int tiles = MaxExpertTiles(routes);
  const int most = workspace.rows / tile_rows;
  for (int first = 0; first < tiles; first += most) {
    const int count = std::min(most, tiles - first);
    const TileGrid part{grid.tiles + first, grid.band};
    const View ordered = workspace.Rows({0, count * tile_rows});
    queue_.Launch(reorder_, BlocksForOctets(ordered),
                  {OrdersOf(stack), part.tiles, tile_rows, in, ordered});
    queue_.Launch(kernel, blocks / tiles * count,
                  {ProductOf(ordered, stack, out), part, /*in_has_whole_tiles=*/true});
  }
}

void QuantizedMatmul::Embed(const DeviceMatrix& table, Range held, const BatchView& batch,
                            View out) {
  CHECK(table.input_orders == nullptr);
  queue_.Launch(KernelsFor(table.encoding).embed, batch.tokens,
                {WeightsOf(table), held, batch.token_ids, out});
}

}  // namespace shardwell::cuda
