#include "kernels/cuda/latent/flashinfer_mla.h"

#include <algorithm>
#include <cstdint>

namespace shardwell::cuda {

absl::StatusOr<std::unique_ptr<FlashInferMla>> FlashInferMla::Create(Queue& queue,
                                                                     const LatentShape& shape,
                                                                     DType dtype,
                                                                     const BatchLimits& limits,
                                                                     int multiprocessors) {
  if (!queue.device().IsHopper() || queue.deterministic() || dtype != DType::kBF16 ||
      shape.latent_dim != MlaCall::kLatentDim || shape.rope_dim != MlaCall::kRopeDim ||
      shape.heads > MlaPlanner::kMaxHeads || shape.first_key != 0 || shape.top_groups > 0) {
    return nullptr;
  }
  std::unique_ptr<FlashInferMla> self(new FlashInferMla(queue, shape, limits, multiprocessors));
  RETURN_IF_ERROR(self->Allocate());
  return self;
}

absl::Status FlashInferMla::Allocate() {
  Device& device = queue_.device();
  RETURN_IF_ERROR(locate_.Find(device));
  const int items = planner_.MaxItems(limits_);
  RETURN_IF_ERROR(first_pages_.Allocate(device, items));
  RETURN_IF_ERROR(work_indptr_.Allocate(device, planner_.clusters() + 1));
  for (PlanArray<>* array : {&q_indptr_, &q_len_, &kv_indptr_, &kv_len_, &zeros_, &kv_start_,
                             &kv_end_, &partial_indptr_}) {
    RETURN_IF_ERROR(array->Allocate(device, items));
  }
  for (PlanArray<>* array : {&merge_start_, &merge_end_, &merge_partial_start_, &merge_partial_end_,
                             &merge_partial_stride_}) {
    RETURN_IF_ERROR(array->Allocate(device, planner_.blocks()));
  }
  const size_t rows = planner_.MaxPartialRows();
  ASSIGN_OR_RETURN(partial_out_, device.Allocate(rows * MlaCall::kLatentDim * sizeof(uint16_t)));
  ASSIGN_OR_RETURN(partial_lse_, device.Allocate(rows * sizeof(float)));
  return absl::OkStatus();
}

void FlashInferMla::Plan(std::span<const Range> runs) {
  if (!queue_.uses(GpuFeature::kFlashInferMla)) return;
  const auto [items, work_indptr, merges] =
      planner_.Plan(runs, queue_.uses(GpuFeature::kSplitAttention));
  work_indptr_.Upload(queue_, work_indptr);
  first_pages_.Upload(queue_, items,
                      [](const MlaItem& item) { return ContextPage{item.sequence, 0}; });
  q_indptr_.Upload(queue_, items, &MlaItem::first_token);
  q_len_.Upload(queue_, items, &MlaItem::tokens);
  kv_len_.Upload(queue_, items, &MlaItem::context);
  kv_start_.Upload(queue_, items, &MlaItem::first_key);
  kv_end_.Upload(queue_, items, &MlaItem::end_key);
  partial_indptr_.Upload(queue_, items, &MlaItem::partial);
  merge_start_.Upload(queue_, merges, &MlaMerge::start);
  merge_end_.Upload(queue_, merges, &MlaMerge::end);
  merge_partial_start_.Upload(queue_, merges, &MlaMerge::partial_start);
  merge_partial_end_.Upload(queue_, merges, &MlaMerge::partial_end);
  merge_partial_stride_.Upload(queue_, merges, &MlaMerge::partial_stride);
}

bool FlashInferMla::Takes(const LatentAttentionWork& work) {
  const size_t largest_offset =
      std::max({work.batch.tokens * std::max(work.queries.stride, work.rotated.stride),
                limits_.sequences * work.batch.table_stride * kPageTokens, work.cache.page_bytes});
  return work.cache.dtype == DType::kBF16 && largest_offset <= INT32_MAX;
}

absl::Status FlashInferMla::Run(const LatentAttentionWork& work) {
  const auto& [batch, rotated, cache, queries] = work;
  queue_.Launch(locate_, BlocksFor(planner_.MaxItems({.tokens = batch.tokens})),
                {work_indptr_.data() + planner_.clusters(), first_pages_.data(), batch.table_stride,
                 kv_indptr_.data()});
  return queue_.CallLibrary(MlaCall{
      .cluster_blocks = planner_.cluster_blocks(),
      .clusters = planner_.clusters(),
      .heads = shape_.heads,
      .queries = queries.data,
      .query_stride = static_cast<uint32_t>(queries.stride),
      .rotated_queries = rotated.data,
      .rotated_stride = static_cast<uint32_t>(rotated.stride),
      .latents = cache.first_page,
      .rotated_keys = cache.first_page + kPageTokens * cache.first_width * cache.element_bytes,
      .page_stride = static_cast<uint32_t>(cache.page_bytes / cache.element_bytes),
      .kv_indices = reinterpret_cast<const int32_t*>(batch.page_tables),
      .sm_scale = shape_.scale,
      .partial_out = partial_out_.get(),
      .partial_lse = static_cast<float*>(partial_lse_.get()),
      .work = {.work_indptr = work_indptr_.data(),
               .q_indptr = q_indptr_.data(),
               .q_len = q_len_.data(),
               .kv_indptr = kv_indptr_.data(),
               .kv_len = kv_len_.data(),
               .q_start = zeros_.data(),
               .kv_start = kv_start_.data(),
               .kv_end = kv_end_.data(),
               .partial_indptr = partial_indptr_.data(),
               .merge_start = merge_start_.data(),
               .merge_end = merge_end_.data(),
               .merge_partial_start = merge_partial_start_.data(),
               .merge_partial_end = merge_partial_end_.data(),
               .merge_partial_stride = merge_partial_stride_.data()}});
}

}  // namespace shardwell::cuda
