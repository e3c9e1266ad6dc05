#include "kernels/cuda/attention/flashinfer_prefill.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace shardwell::cuda {
namespace {

// The staged keys and values take at most this much, which is 65,536 tokens of Llama-3.1-8B.
constexpr size_t kMaxStagedBytes = size_t{256} << 20;

// The kernel finds a query head's KV head by division.
bool HasEqualGroups(const AttentionLayer& layer) {
  const int size = layer.groups[0].size();
  for (int i = 0; i < layer.groups.size(); ++i) {
    if (layer.groups[i] != Range{i * size, (i + 1) * size}) return false;
  }
  return size > 0;
}

}  // namespace

std::optional<PrefillPlanner> FlashInferPrefill::PlannerFor(Queue& queue,
                                                            const AttentionLayer& layer,
                                                            const KvShape& shape,
                                                            const AttentionSettings& settings) {
  if (!queue.device().IsHopper() || queue.deterministic() || settings.dtype != DType::kBF16 ||
      !PrefillCall::HasHeadDim(shape.head_dim) || layer.first_key != 0 || layer.has_sinks ||
      !HasEqualGroups(layer) || std::ranges::count(shape.layouts, CacheLayout::kK) > 0) {
    return std::nullopt;
  }
  // Attention is a small part of a pass that fits a graph, unless it needs our kernel's splits.
  return PrefillPlanner{.query_heads = layer.query_heads,
                        .window = layer.window > 0 ? layer.window : kUnbounded,
                        .blocks = settings.multiprocessors,
                        .min_pass_tokens = settings.max_graph_tokens + 1};
}

absl::StatusOr<std::unique_ptr<FlashInferPrefill>> FlashInferPrefill::Create(
    Queue& queue, const PrefillPlanner& planner, const KvShape& shape, const BatchLimits& limits) {
  std::unique_ptr<FlashInferPrefill> self(new FlashInferPrefill(queue, planner));
  Device& device = queue.device();
  RETURN_IF_ERROR(self->locate_.Find(device));
  RETURN_IF_ERROR(self->widen_.Find(device));
  const int items = std::max(planner.MaxItems(limits), 1);
  RETURN_IF_ERROR(self->work_indptr_.Allocate(device, planner.blocks + 1));
  for (PlanArray<>* array : {&self->zeros_, &self->head_indices_, &self->qo_indptr_,
                             &self->qo_lens_, &self->kv_indptr_, &self->kv_lens_}) {
    RETURN_IF_ERROR(array->Allocate(device, items));
  }
  RETURN_IF_ERROR(self->first_pages_.Allocate(device, items));
  if (shape.dtype == DType::kFp8) RETURN_IF_ERROR(self->AllocateStagedPages(shape, limits));
  return self;
}

absl::Status FlashInferPrefill::AllocateStagedPages(const KvShape& shape,
                                                    const BatchLimits& limits) {
  const size_t page_bytes = sizeof(uint16_t) * kPageTokens * shape.heads * shape.head_dim;
  const int64_t runs =
      std::clamp(limits.tokens / PrefillPlanner::kMinRunTokens, 1, limits.sequences);
  // Besides its own tokens, a run reads its past within the window, and two partial pages.
  const int64_t past = std::min(planner_.window, limits.length) + 2 * kPageTokens;
  const size_t pages = std::min<size_t>((limits.tokens + runs * past) / kPageTokens,
                                        kMaxStagedBytes / (2 * page_bytes));
  planner_.max_staged_pages = static_cast<int>(pages);
  Device& device = queue_.device();
  ASSIGN_OR_RETURN(staged_keys_, device.Allocate(pages * page_bytes));
  ASSIGN_OR_RETURN(staged_values_, device.Allocate(pages * page_bytes));
  RETURN_IF_ERROR(staged_pages_.Allocate(device, pages));
  RETURN_IF_ERROR(staged_table_.Allocate(device, pages));
  std::vector<int32_t> table(pages);
  std::iota(table.begin(), table.end(), 0);
  staged_table_.Upload(queue_, table);
  return absl::OkStatus();
}

std::vector<int> FlashInferPrefill::Plan(std::span<const Range> runs) {
  PrefillPlan plan;
  if (queue_.uses(GpuFeature::kFlashInferPrefill)) plan = planner_.Plan(runs);
  items_ = static_cast<int>(plan.items.size());
  staged_count_ = static_cast<int>(plan.staged_pages.size());
  if (items_ == 0) return {};
  work_indptr_.Upload(queue_, plan.work_indptr);
  head_indices_.Upload(queue_, plan.items, &PrefillItem::head);
  qo_indptr_.Upload(queue_, plan.items, &PrefillItem::first_token);
  qo_lens_.Upload(queue_, plan.items, &PrefillItem::tokens);
  kv_lens_.Upload(queue_, plan.items, &PrefillItem::keys);
  if (staged_count_ > 0) {
    staged_pages_.Upload(queue_, plan.staged_pages);
    kv_indptr_.Upload(queue_, plan.items, &PrefillItem::first_staged_page);
  } else {
    first_pages_.Upload(queue_, plan.items, &PrefillItem::first_page);
  }
  return std::move(plan.sequences);
}

LayerPages FlashInferPrefill::StagePages(const AttentionWork& work) {
  LayerPages staged = work.pages;
  staged.keys = staged_keys_.get();
  staged.values = staged_values_.get();
  staged.is_fp8 = false;
  const int64_t page_octets = kPageTokens * staged.kv_heads * staged.padded_dim / kOctet;
  queue_.Launch(
      widen_, BlocksFor(staged_count_ * page_octets),
      {staged_pages_.data(), staged_count_, work.batch.page_tables, work.batch.table_stride,
       work.pages, staged, work.layer.key_scales, work.layer.value_scales});
  return staged;
}

absl::Status FlashInferPrefill::Run(const AttentionWork& work) {
  CHECK(work.layer.sinks == nullptr);
  LayerPages pages = work.pages;
  const auto* page_tables = reinterpret_cast<const int32_t*>(work.batch.page_tables);
  if (staged_count_ > 0) {
    pages = StagePages(work);
    page_tables = staged_table_.data();
  } else {
    queue_.Launch(locate_, BlocksFor(items_),
                  {work_indptr_.data() + planner_.blocks, first_pages_.data(),
                   work.batch.table_stride, kv_indptr_.data()});
  }
  return queue_.CallLibrary(PrefillCall{.head_dim = pages.head_dim,
                                        .tokens = work.batch.tokens,
                                        .query_heads = planner_.query_heads,
                                        .kv_heads = pages.kv_heads,
                                        .queries = work.qkv.data,
                                        .query_stride = static_cast<int64_t>(work.qkv.stride),
                                        .out = work.out.data,
                                        .out_stride = static_cast<int64_t>(work.out.stride),
                                        .keys = pages.keys,
                                        .values = pages.values,
                                        .kv_indices = page_tables,
                                        .sm_scale = work.layer.scale,
                                        .window_left = planner_.window - 1,
                                        .work = {.work_indptr = work_indptr_.data(),
                                                 .qo_tile_indices = zeros_.data(),
                                                 .head_indices = head_indices_.data(),
                                                 .batch_indices = zeros_.data(),
                                                 .qo_indptr = qo_indptr_.data(),
                                                 .qo_lens = qo_lens_.data(),
                                                 .kv_indptr = kv_indptr_.data(),
                                                 .kv_lens = kv_lens_.data()}});
}

}  // namespace shardwell::cuda
