// Allocates and uploads attention's plan, and launches its kernels.
#include "kernels/cuda/attention/paged_attention.h"

#include <algorithm>
#include <functional>
#include <numbers>
#include <utility>

#include "kernels/cuda/pages/page_pool.h"
#include "kernels/kv_scales.h"

namespace shardwell::cuda {
namespace {

constexpr int kMaxHeadDim = 512;
// The values of the partial results take between 128 MiB and 512 MiB.
constexpr size_t kMinPartialFloats = size_t{32} << 20;
constexpr size_t kMaxPartialFloats = size_t{128} << 20;

// Returns the number of floats to allocate for partial results. A planner that may split anywhere
// needs only a few parts for each thread block. The fixed splits of deterministic mode need more:
// room for four wide strips over the longest context, which unsplit would leave most of the GPU
// idle.
size_t PartialFloats(const AttentionPlanner::Options& options, const BatchLimits& limits) {
  const size_t part = size_t{1} * StripRows(options.padded_dim, /*wide=*/true) * options.padded_dim;
  const size_t fixed = size_t{4} * options.kv_heads * CeilDiv(limits.length, kSplitKeys) * part;
  return std::clamp(options.deterministic ? fixed : 0, kMinPartialFloats, kMaxPartialFloats);
}

}  // namespace

PagedAttention::PagedAttention(Queue& queue, KvShape shape)
    : queue_(queue),
      shape_(std::move(shape)),
      plain_(std::bind_front(&PagedAttention::LaunchOwnKernels, this)) {}

template <typename T>
absl::StatusOr<T*> PagedAttention::Allocate(size_t count) {
  ASSIGN_OR_RETURN(buffers_.emplace_back(), queue_.device().Allocate(count * sizeof(T)));
  return static_cast<T*>(buffers_.back().get());
}

absl::Status PagedAttention::FindKernels(const AttentionLayer& layer, DType dtype) {
  if (shape_.head_dim > kMaxHeadDim) {
    return Invalid("the model's heads have ", shape_.head_dim,
                   " dimensions, and CUDA takes at most ", kMaxHeadDim, "; use --device cpu");
  }
  // The RoPE kernel gives each thread eight pairs of dimensions, which lie either all within the
  // first 2 * distance dimensions or all after them. A head's threads must suffice for both kinds.
  if (const int distance = layer.rotation.distance;
      RoundUp(distance, kOctet) + shape_.head_dim / 2 - distance >
      PaddedHeadDim(shape_.head_dim) / 2) {
    return Invalid("RoPE turns ", 2 * distance, " of a head's ", shape_.head_dim,
                   " dimensions, and CUDA needs a multiple of 16; use --device cpu");
  }
  const int dim = PaddedHeadDim(shape_.head_dim);
  options_ = {.kv_heads = shape_.heads,
              .group_size = std::ranges::max(layer.groups, {}, &Range::size).size(),
              .padded_dim = dim,
              .window = layer.window > 0 ? layer.window : kUnbounded,
              .first_key = layer.first_key};
  const std::string type = VariantOf(dtype);
  for (const int wide : {0, 1}) {
    RETURN_IF_ERROR(attend_[wide].Find(queue_.device(),
                                       absl::StrCat(type, wide != 0 ? "/wide/" : "/narrow/", dim)));
    options_.blocks[wide] = attend_[wide].info.resident_blocks;
  }
  RETURN_IF_ERROR(rotate_.Find(queue_.device(), type));
  return merge_.Find(queue_.device(), type);
}

absl::StatusOr<std::vector<Range>> PagedAttention::TestRuns(Queue& queue,
                                                            const AttentionLayer& layer,
                                                            const KvShape& shape,
                                                            const AttentionSettings& settings) {
  PagedAttention self(queue, shape);
  RETURN_IF_ERROR(self.FindKernels(layer, settings.dtype));
  std::vector<Range> runs = AttentionPlanner(self.options_).TestRuns();
  if (const auto prefill = FlashInferPrefill::PlannerFor(queue, layer, shape, settings)) {
    for (const Range run : prefill->TestRuns()) runs.push_back(run);
  }
  return runs;
}

absl::StatusOr<std::unique_ptr<PagedAttention>> PagedAttention::Create(
    Queue& queue, const AttentionLayer& layer, const KvShape& shape,
    const AttentionSettings& settings, const BatchLimits& limits) {
  std::unique_ptr<PagedAttention> self(new PagedAttention(queue, shape));
  RETURN_IF_ERROR(self->FindKernels(layer, settings.dtype));
  if (const auto prefill = FlashInferPrefill::PlannerFor(queue, layer, shape, settings)) {
    ASSIGN_OR_RETURN(self->flashinfer_, FlashInferPrefill::Create(queue, *prefill, shape, limits));
  }
  AttentionPlanner::Options& options = self->options_;
  options.deterministic = queue.deterministic();
  const size_t partial_floats = PartialFloats(options, limits);
  options.partial_rows = static_cast<int>(partial_floats / options.padded_dim);
  self->planner_ = std::make_unique<AttentionPlanner>(options);

  for (const int wide : {0, 1}) {
    ASSIGN_OR_RETURN(self->items_[wide],
                     self->Allocate<AttentionItem>(self->planner_->MaxItems(limits, wide != 0)));
  }
  ASSIGN_OR_RETURN(self->header_, self->Allocate<PlanHeader>(1));
  ASSIGN_OR_RETURN(self->merges_, self->Allocate<MergeItem>(AttentionPlanner::kMaxMerges));
  ASSIGN_OR_RETURN(self->partials_.values, self->Allocate<float>(partial_floats));
  ASSIGN_OR_RETURN(self->partials_.stats, self->Allocate<RowStats>(options.partial_rows));
  ASSIGN_OR_RETURN(self->finished_parts_,
                   self->Allocate<int>(size_t{AttentionPlanner::kMaxMerges} * shape.heads));
  if (options.deterministic) {
    ASSIGN_OR_RETURN(self->carry_, self->Allocate<float>(size_t{kCarryFloats} *
                                                         std::ranges::max(options.blocks)));
  }
  ASSIGN_OR_RETURN(self->groups_, self->Allocate<Range>(layer.groups.size()));
  queue.Upload(layer.groups.data(), self->groups_, layer.groups.size_bytes());
  return self;
}

void PagedAttention::Plan(std::span<const Range> runs) {
  const std::vector<int> taken =
      flashinfer_ != nullptr ? flashinfer_->Plan(runs) : std::vector<int>();
  planner_->Plan(runs, queue_.uses(GpuFeature::kSplitAttention), taken);
  PlanHeader header{.wide_merges = planner_->wide_merges()};
  for (const int wide : {0, 1}) {
    const std::span<const AttentionItem> items = planner_->items(wide != 0);
    header.items[wide] = static_cast<int>(items.size());
    queue_.Upload(items.data(), items_[wide], items.size_bytes());
  }
  queue_.Upload(planner_->merges().data(), merges_, planner_->merges().size_bytes());
  queue_.Upload(&header, header_, sizeof(header));
}

void PagedAttention::RotateAndStore(const AttentionLayer& layer, const BatchView& batch,
                                    View angles, View qkv, KvPool& pool) {
  const LayerPages pages = static_cast<const PagePool&>(pool).Layer(layer.index);
  const KvScales scales = ScalesOf(layer, shape_);
  const int64_t heads = int64_t{batch.tokens} * (layer.query_heads + pages.kv_heads);
  queue_.Launch(
      rotate_, BlocksFor(heads * pages.padded_dim / (2 * kOctet)),
      {batch, angles, qkv, pages, layer.query_heads, layer.query_norm, layer.key_norm,
       layer.norms_values, layer.norm_epsilon, layer.rotation, scales.keys, scales.values});
}

void PagedAttention::Attend(const AttentionLayer& layer, const BatchView& batch, View qkv,
                            const KvPool& pool, View out) {
  const AttentionWork work{layer, batch, qkv, static_cast<const PagePool&>(pool).Layer(layer.index),
                           out};
  // Plan has divided the runs between the two.
  if (MayRun<AttentionWork>(queue_, flashinfer_.get(), work))
    RunCandidate<AttentionWork>(queue_, *flashinfer_, work);
  RunCandidate(queue_, plain_, work);
}

absl::Status PagedAttention::LaunchOwnKernels(const AttentionWork& work) {
  const auto& [layer, batch, qkv, pages, out] = work;
  const KvScales scales = ScalesOf(layer, shape_);
  AttentionParams params{
      {header_, merges_, groups_, pages, partials_, out, scales.values, layer.sinks}};
  params.items = items_[0];
  params.group_size = options_.group_size;
  params.page_tables = batch.page_tables;
  params.table_stride = batch.table_stride;
  params.queries = qkv;
  params.scale = layer.scale * std::numbers::log2e_v<float>;
  params.key_scales = scales.keys;
  params.window = options_.window;
  params.first_key = options_.first_key;
  // Only under CacheLayout::kK does the kernel rotate keys as it reads.
  params.rotation = pages.keys == pages.values ? layer.rotation : Rotation();
  params.key_norm = layer.key_norm;
  params.key_angles = layer.key_angles;
  params.split_keys = options_.deterministic ? kSplitKeys : kUnbounded;
  params.carry = carry_;
  params.finished_parts = finished_parts_;
  queue_.Launch(attend_[0], options_.blocks[0], params);
  // A batch of single tokens has no items for the wide kernel.
  if (batch.one_token_per_sequence) return absl::OkStatus();
  params.items = items_[1];
  queue_.Launch(attend_[1], options_.blocks[1], params);
  queue_.Launch<MergeParams>(merge_, merge_.info.resident_blocks, params);
  return absl::OkStatus();
}

}  // namespace shardwell::cuda
