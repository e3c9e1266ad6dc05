// Launches the kernels of latent attention. The grids depend on the number of tokens alone, so that
// a graph serves any batch of its size.
#include "kernels/cuda/latent/device_latent_attention.h"

#include <algorithm>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "kernels/cuda/latent/flashinfer_mla.h"
#include "kernels/cuda/latent/latent_params.h"

namespace shardwell::cuda {
namespace {

// As many tokens choose together as have scores that fit in this, but at least one.
constexpr size_t kWaveBytes = size_t{256} << 20;
// However many tokens a wave has, each is scored by up to this many thread blocks. Otherwise one
// long context among short ones would leave most of the GPU idle.
constexpr int kMinScoringBlocks = 16;

class DeviceLatentAttention final : public LatentKernels {
 public:
  // The step that measures memory has as many positions as a step has tokens.
  DeviceLatentAttention(Queue& queue, const LatentShape& shape, const BatchLimits& limits,
                        int multiprocessors, std::unique_ptr<FlashInferMla> flashinfer)
      : queue_(queue),
        shape_(shape),
        max_tokens_(limits.tokens),
        last_position_(std::max(limits.length, limits.tokens) - 1),
        multiprocessors_(multiprocessors),
        flashinfer_(std::move(flashinfer)),
        plain_(std::bind_front(&DeviceLatentAttention::LaunchOwnKernels, this)) {}

  absl::Status Init(DType dtype) {
    Device& device = queue_.device();
    const std::string type = VariantOf(dtype);
    RETURN_IF_ERROR(norm_.Find(device, type));
    RETURN_IF_ERROR(rotate_.Find(device, type));
    RETURN_IF_ERROR(store_.Find(device, type));
    RETURN_IF_ERROR(pool_.Find(device, type));
    RETURN_IF_ERROR(score_.Find(device, type));
    RETURN_IF_ERROR(choose_.Find(device));
    RETURN_IF_ERROR(attend_.Find(device, type));
    RETURN_IF_ERROR(merge_.Find(device, type));
    ASSIGN_OR_RETURN(sequences_, device.Allocate(sizeof(int32_t) * max_tokens_));
    const int most_keys =
        std::min(last_position_ + 1, shape_.top_groups > 0
                                         ? (shape_.top_groups + 1) * shape_.group_tokens - 1
                                         : last_position_ + 1);
    parts_ = std::min(CeilDiv(most_keys, kMinLatentPartKeys), kMaxLatentParts);
    if (parts_ > 1) {
      const size_t floats = size_t{1} * shape_.heads * parts_ * LatentSplits::floats(shape_);
      ASSIGN_OR_RETURN(partials_, device.Allocate(sizeof(float) * floats * MaxSplitTokens()));
      ASSIGN_OR_RETURN(slot_tokens_, device.Allocate(sizeof(int32_t) * MaxSplitTokens()));
      ASSIGN_OR_RETURN(token_slots_, device.Allocate(sizeof(int32_t) * max_tokens_));
    }
    if (!shape_.Chooses(last_position_)) return absl::OkStatus();
    const size_t row_bytes = sizeof(uint32_t) * OrderStride();
    wave_tokens_ = static_cast<int>(std::clamp<size_t>(kWaveBytes / row_bytes, 1, max_tokens_));
    ASSIGN_OR_RETURN(orders_, device.Allocate(row_bytes * wave_tokens_));
    ASSIGN_OR_RETURN(chosen_, device.Allocate(sizeof(int32_t) * shape_.top_groups * max_tokens_));
    return absl::OkStatus();
  }

  void Plan(std::span<const Range> runs) override {
    std::vector<int32_t> sequences;
    for (int i = 0; i < runs.size(); ++i) sequences.insert(sequences.end(), runs[i].size(), i);
    queue_.Upload(sequences.data(), sequences_.get(), std::span(sequences).size_bytes());
    if (parts_ > 1) PlanSplits(runs);
    if (flashinfer_ != nullptr) flashinfer_->Plan(runs);
  }

  void Norm(View in, const RowNorm& norm, View out) override {
    queue_.Launch(norm_, BlocksFor(in.rows * kWarpThreads), {in, norm, out});
  }

  void Rotate(View angles, bool interleaved, int heads, View rows) override {
    queue_.Launch(rotate_, BlocksFor(int64_t{rows.rows} * heads * shape_.rope_dim / 2),
                  {angles, interleaved, heads, rows});
  }

  void Store(const BatchView& batch, View first, View second, const CachedRows& cache) override {
    queue_.Launch(store_, BlocksForOctets({.rows = first.rows, .cols = first.cols + second.cols}),
                  {WorkOf(batch, cache), first, second, /*moves_nans=*/flashinfer_ != nullptr});
  }

  void PoolKeys(const BatchView& batch, const float* offsets, const CachedRows& keys) override {
    queue_.Launch(pool_, BlocksFor(int64_t{batch.tokens} * shape_.index_dim),
                  {WorkOf(batch, keys), offsets});
  }

  void Choose(const BatchView& batch, View queries, View weights, const CachedRows& keys) override {
    if (!shape_.Chooses(last_position_)) return;
    const int groups = shape_.Groups(last_position_);
    const LatentWork work = WorkOf(batch, keys);
    for (int first = 0; first < batch.tokens; first += wave_tokens_) {
      const int tokens = std::min(wave_tokens_, batch.tokens - first);
      const int token_blocks =
          std::min(std::max(CeilDiv(score_.info.resident_blocks, tokens), kMinScoringBlocks),
                   CeilDiv(groups, kScoredBlockGroups));
      const IndexerWave wave{first, static_cast<uint32_t*>(orders_.get()), OrderStride()};
      queue_.Launch(score_, tokens * token_blocks, {work, wave, token_blocks, queries, weights});
      queue_.Launch(choose_, tokens, {work, wave});
    }
  }

  void Attend(const BatchView& batch, View rotated, const CachedRows& cache,
              View queries) override {
    RunFirst<LatentAttentionWork>(queue_, {flashinfer_.get(), &plain_},
                                  {batch, rotated, cache, queries});
  }

 private:
  absl::Status LaunchOwnKernels(const LatentAttentionWork& arguments) {
    const auto& [batch, rotated, cache, queries] = arguments;
    const LatentWork work = WorkOf(batch, cache);
    const bool may_split = parts_ > 1 && queue_.uses(GpuFeature::kSplitAttention);
    const LatentSplits splits{.slots = may_split ? std::min(batch.tokens, MaxSplitTokens()) : 0,
                              .parts = parts_,
                              .slot_tokens = static_cast<const int32_t*>(slot_tokens_.get()),
                              .token_slots = static_cast<const int32_t*>(token_slots_.get()),
                              .partials = static_cast<float*>(partials_.get())};
    const int tiles = CeilDiv(shape_.heads, kLatentTileHeads);
    queue_.Launch(attend_, (batch.tokens + splits.slots * parts_) * tiles,
                  {work, rotated, queries, splits});
    if (!may_split) return absl::OkStatus();
    queue_.Launch(merge_, BlocksFor(int64_t{splits.slots} * queries.cols), {work, splits, queries});
    return absl::OkStatus();
  }

  // Returns the most tokens whose KV is split. More than these fill the GPU without that.
  int MaxSplitTokens() const {
    return std::clamp(multiprocessors_ / CeilDiv(shape_.heads, kLatentTileHeads), 1, max_tokens_);
  }

  size_t OrderStride() const { return RoundUp(shape_.Groups(last_position_), kChunkOrders); }

  // Splits the tokens that have the most keys, so that a step never waits for one thread block to
  // walk a context that is far longer than the others.
  void PlanSplits(std::span<const Range> runs) {
    std::vector<std::pair<int, int32_t>> keys_and_tokens;
    int32_t tokens = 0;
    for (const Range& run : runs) {
      for (int position = run.begin; position < run.end; ++position, ++tokens) {
        const int keys = shape_.KeyCount(position);
        if (keys > kMinLatentPartKeys) keys_and_tokens.emplace_back(keys, tokens);
      }
    }
    const int used = std::min(MaxSplitTokens(), static_cast<int>(keys_and_tokens.size()));
    std::ranges::nth_element(keys_and_tokens, keys_and_tokens.begin() + used, std::greater());
    std::vector<int32_t> slot_tokens(MaxSplitTokens(), LatentSplits::kNone);
    std::vector<int32_t> token_slots(tokens, LatentSplits::kNone);
    for (int slot = 0; slot < used; ++slot) {
      slot_tokens[slot] = keys_and_tokens[slot].second;
      token_slots[slot_tokens[slot]] = slot;
    }
    queue_.Upload(slot_tokens.data(), slot_tokens_.get(), std::span(slot_tokens).size_bytes());
    queue_.Upload(token_slots.data(), token_slots_.get(), std::span(token_slots).size_bytes());
  }

  LatentWork WorkOf(const BatchView& batch, const CachedRows& cache) const {
    return {shape_, batch, static_cast<const int32_t*>(sequences_.get()),
            static_cast<int32_t*>(chosen_.get()), cache};
  }

  Queue& queue_;
  const LatentShape shape_;
  const int max_tokens_;
  const int last_position_;
  const int multiprocessors_;
  const std::unique_ptr<FlashInferMla> flashinfer_;  // This is null if it can never run.
  SimpleCandidate<LatentAttentionWork> plain_;
  int parts_ = 0;  // The most that a query has.
  int wave_tokens_ = 0;
  Kernel<LatentNormParams> norm_;
  Kernel<LatentRotateParams> rotate_;
  Kernel<LatentStoreParams> store_;
  Kernel<PoolKeysParams> pool_;
  Kernel<ScoreGroupsParams> score_;
  Kernel<ChooseGroupsParams> choose_;
  Kernel<LatentAttendParams> attend_;
  Kernel<LatentMergeParams> merge_;
  // These hold the arrays in latent_params.h that have the same names.
  Buffer sequences_;
  Buffer chosen_;
  Buffer orders_;
  Buffer slot_tokens_;
  Buffer token_slots_;
  Buffer partials_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<LatentKernels>> CreateDeviceLatentAttention(
    Queue& queue, const LatentShape& shape, DType dtype, const BatchLimits& limits,
    int multiprocessors) {
  if (shape.latent_dim > kMaxLatentDim || shape.rope_dim > kMaxLatentRope) {
    return Invalid("the model's latent has ", shape.latent_dim, " + ", shape.rope_dim,
                   " dimensions, and CUDA takes at most ", kMaxLatentDim, " + ", kMaxLatentRope,
                   "; use --device cpu");
  }
  ASSIGN_OR_RETURN(auto flashinfer,
                   FlashInferMla::Create(queue, shape, dtype, limits, multiprocessors));
  auto kernels = std::make_unique<DeviceLatentAttention>(queue, shape, limits, multiprocessors,
                                                         std::move(flashinfer));
  RETURN_IF_ERROR(kernels->Init(dtype));
  return kernels;
}

}  // namespace shardwell::cuda
