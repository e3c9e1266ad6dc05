// Launches the mixture-of-experts kernels.
#include "kernels/cuda/experts/experts.h"

#include <functional>

#include "absl/log/check.h"

namespace shardwell::cuda {

Experts::Experts(Queue& queue, QuantizedMatmul& quantized, Fp8Activations& fp8_activations)
    : queue_(queue),
      quantized_(quantized),
      fp8_activations_(fp8_activations),
      plain_(std::bind_front(&Experts::LaunchOwnKernel, this)) {}

absl::Status Experts::Init(DType dtype, bool stable_order, int multiprocessors) {
  Device& device = queue_.device();
  if (device.IsHopper() && dtype == DType::kBF16) {
    ASSIGN_OR_RETURN(grouped_gemm_, GroupedGemm::Create(queue_, multiprocessors));
    cutlass_ = std::make_unique<CutlassExperts>(queue_, *grouped_gemm_, plain_);
    if (!queue_.deterministic()) {
      cutlass_fp8_ = std::make_unique<CutlassFp8Experts>(*grouped_gemm_, fp8_activations_);
    }
  }
  RETURN_IF_ERROR(choose_.Find(device));
  RETURN_IF_ERROR(sort_.Find(device, stable_order ? "/stable" : ""));
  RETURN_IF_ERROR(short_gemm_.Find(device, VariantOf(dtype) + "/short"));
  RETURN_IF_ERROR(tall_gemm_.Find(device, VariantOf(dtype) + "/tall"));
  RETURN_IF_ERROR(adjust_.Find(device, VariantOf(dtype)));
  return sum_.Find(device, VariantOf(dtype));
}

void Experts::Route(const Routing& routing, const float* bias, View logits, const Routes& routes) {
  queue_.Launch(choose_, BlocksFor(routes.tokens * kWarpThreads), {routing, bias, logits, routes});
  queue_.Launch(sort_, 1, {routes});
}

void Experts::Multiply(const ExpertProduct& work) {
  RunFirst<ExpertProduct>(queue_, {cutlass_.get(), cutlass_fp8_.get(), &plain_}, work);
}

bool Experts::ShouldGather(const ExpertProduct& work) {
  return work.stack.input_orders == nullptr && !MayRun<ExpertProduct>(queue_, cutlass_.get(), work);
}

absl::Status Experts::LaunchOwnKernel(const ExpertProduct& work) {
  const auto& [in, stack, routes, out, gathers, gating] = work;
  if (stack.encoding.quantized()) {
    quantized_.MultiplyExperts(work);
    return absl::OkStatus();
  }
  CHECK(in.stride == stack.inputs && (gating != nullptr || out.stride >= stack.outputs));
  auto [tall, blocks, grid] = TileExperts(routes, stack.outputs);
  grid.row_tokens = work.row_tokens();
  queue_.Launch(tall ? tall_gemm_ : short_gemm_, blocks,
                {stack.weights.get(), nullptr, stack.outputs, grid, in, out,
                 /*gates=*/gating != nullptr, gating != nullptr ? *gating : Gating()});
  return absl::OkStatus();
}

void Experts::Adjust(const ExpertTerms& terms, const Routes& routes, View rows) {
  queue_.Launch(adjust_, BlocksForOctets(rows), {terms, routes, rows});
}

void Experts::Sum(View rows, const Routes& routes, bool accumulate, View out) {
  queue_.Launch(sum_, BlocksForOctets(out), {rows, routes, accumulate, out});
}

}  // namespace shardwell::cuda
