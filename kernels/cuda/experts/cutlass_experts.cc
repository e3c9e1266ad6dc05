#include "kernels/cuda/experts/cutlass_experts.h"

#include <cstring>
#include <vector>

#include "absl/log/log.h"

namespace shardwell::cuda {
namespace {

// CUTLASS's tiles have as many rows as our tall ones, so they suit the same batches.
bool SuitsGroupedGemm(const ExpertProduct& work) {
  return UsesTallTiles(work.routes) && work.routes.held.size() > 0 && work.stack.inputs > 0 &&
         work.stack.outputs > 0 && work.gating == nullptr && work.out.dtype == DType::kBF16;
}

// Calls `visit` with a reference to each of the pointers.
template <typename Visit>
void ForEachArray(GroupArrays& a, Visit visit) {
  [&](auto&... array) { (visit(array), ...); }(a.shapes, a.in, a.in_strides, a.weights,
                                               a.weight_strides, a.out, a.out_strides, a.in_scales,
                                               a.weight_scales);
}

}  // namespace

absl::StatusOr<std::unique_ptr<GroupedGemm>> GroupedGemm::Create(Queue& queue,
                                                                 int multiprocessors) {
  std::unique_ptr<GroupedGemm> self(new GroupedGemm(queue, multiprocessors));
  Device& device = queue.device();
  RETURN_IF_ERROR(self->describe_.Find(device));
  ASSIGN_OR_RETURN(self->workspace_, device.Allocate(GroupedGemmCall::kWorkspaceBytes));
  size_t bytes = 0;
  ForEachArray(self->arrays_, [&]<typename T>(T*& /*array*/) { bytes += kMaxExperts * sizeof(T); });
  ASSIGN_OR_RETURN(self->array_memory_, device.Allocate(bytes));
  void* next = self->array_memory_.get();
  ForEachArray(self->arrays_, [&]<typename T>(T*& array) {
    array = static_cast<T*>(next);
    next = static_cast<void*>(array + kMaxExperts);
  });
  return self;
}

absl::Status GroupedGemm::Run(const ExpertProduct& work, View in, const float* in_scales) {
  const DeviceMatrix& stack = work.stack;
  CHECK(in.stride == stack.inputs && work.out.stride >= stack.outputs);
  const int groups = work.routes.held.size();
  queue_.Launch(describe_, BlocksFor(groups),
                {work.routes, in, stack.weights.get(), stack.outputs, work.out, in_scales,
                 static_cast<const float*>(stack.block_scales.get()), arrays_});
  return queue_.CallLibrary(GroupedGemmCall{.is_fp8 = in.dtype == DType::kFp8,
                                            .groups = groups,
                                            .multiprocessors = multiprocessors_,
                                            .arrays = arrays_,
                                            .workspace = workspace_.get()});
}

// TMA loads whole tiles of consecutive rows, so it cannot gather.
bool CutlassExperts::Takes(const ExpertProduct& work) {
  if (work.stack.encoding.quantized() || work.gathers || !SuitsGroupedGemm(work)) return false;
  if (queue_.deterministic() && !passed_bit_test_ && !queue_.capturing()) {
    const absl::StatusOr<bool> passes = PassesBitTest();
    queue_.RecordError(Annotate(passes.status(), name()));
    passed_bit_test_ = passes.value_or(false);
    LOG_IF(INFO, passes.ok() && !*passes && !queue_.device().only_counts())
        << name() << " does not give the bits of shardwell's kernel, so --deterministic omits it";
  }
  return true;
}

// Both kernels have one shape of tile, and never split a sum. So one product on FillProbeParams's
// operands stands for all.
absl::StatusOr<bool> CutlassExperts::PassesBitTest() {
  constexpr int kRows = ExpertTileRows(/*tall=*/true);
  constexpr int kOutputs = ExpertTileOutputs(/*tall=*/true);
  constexpr int kInputs = 1024;
  constexpr size_t kOutBytes = sizeof(uint16_t) * kRows * kOutputs;
  struct OneExpert {
    int32_t starts[2] = {0, kRows};
    ExpertTile tile{0, 0, kRows};
  } const one_expert;

  Device& device = queue_.device();
  Kernel<FillProbeParams> fill;
  RETURN_IF_ERROR(fill.Find(device, VariantOf(DType::kBF16)));
  RETURN_IF_ERROR(queue_.Await());
  DeviceMatrix stack;
  stack.outputs = kOutputs;
  stack.inputs = kInputs;
  ASSIGN_OR_RETURN(stack.weights, device.Allocate(sizeof(uint16_t) * kOutputs * kInputs));
  ASSIGN_OR_RETURN(const Buffer in_memory, device.Allocate(sizeof(uint16_t) * kRows * kInputs));
  ASSIGN_OR_RETURN(const Buffer out_memory, device.Allocate(2 * kOutBytes));
  ASSIGN_OR_RETURN(const Buffer route_memory, device.Allocate(sizeof(one_expert)));
  auto* routed = static_cast<OneExpert*>(route_memory.get());
  const Routes routes{.tokens = kRows,
                      .per_token = 1,
                      .experts = 1,
                      .held = {0, 1},
                      .starts = routed->starts,
                      .tiles = &routed->tile};
  const View in{in_memory.get(), kRows, kInputs, kInputs, DType::kBF16};
  const View outs{out_memory.get(), 2 * kRows, kOutputs, kOutputs, DType::kBF16};

  queue_.Upload(&one_expert, routed, sizeof(one_expert));
  queue_.Launch(fill, kOutputs,
                {{stack.weights.get(), kOutputs, kInputs, kInputs}, /*is_weights=*/true});
  queue_.Launch(fill, kRows, {in, /*is_weights=*/false});
  RETURN_IF_ERROR(plain_.Run({in, stack, routes, outs.Rows({0, kRows})}));
  RETURN_IF_ERROR(Run({in, stack, routes, outs.Rows({kRows, 2 * kRows})}));
  std::vector<std::byte> results(2 * kOutBytes);
  RETURN_IF_ERROR(queue_.Download(outs.data, results.data(), results.size()));
  return std::memcmp(results.data(), results.data() + kOutBytes, kOutBytes) == 0;
}

bool CutlassFp8Experts::Takes(const ExpertProduct& work) {
  return work.stack.block_scales != nullptr && SuitsGroupedGemm(work) &&
         activations_.Reserve(work.routes.rows(), work.in.stride);
}

absl::Status CutlassFp8Experts::Run(const ExpertProduct& work) {
  const auto [values, scales] = activations_.RoundChoices(work.in, work.row_tokens(), work.routes);
  return gemm_.Run(work, values, scales);
}

}  // namespace shardwell::cuda
