#include "kernels/latent_trial.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include "base/mix.h"
#include "base/status.h"

namespace shardwell {
namespace {

enum Seed : uint8_t { kLatents, kQueries, kRotated, kIndexKeys, kGates, kIndexQueries, kWeights };

// The made-up values are from -2 to 2. Those of the indexer are integers, and never zero.
float MadeUp(Seed seed, int position, int column) {
  const uint64_t bits = Mix(Mix(seed, position), column);
  if (seed < kIndexKeys) return static_cast<float>(bits % 17) / 4 - 2;
  return static_cast<float>(bits % 4) - (bits % 4 < 2 ? 2.0F : 1.0F);
}

// Owns what one trial has put in a backend's memory.
class TrialRun {
 public:
  TrialRun(const LatentTrial& trial, Backend& backend)
      : trial_(trial), shape_(trial.shape), backend_(backend) {}

  absl::StatusOr<HostMatrix> Attend(Range positions) {
    const int length = trial_.length;
    const BatchLimits limits{1, length, std::max(length, trial_.max_length)};
    ASSIGN_OR_RETURN(kernels_, backend_.CreateLatentAttention(shape_, limits));
    ASSIGN_OR_RETURN(const BatchView all, PlanBatch({0, length}));
    ASSIGN_OR_RETURN(CachedRows cache,
                     MakeCache(trial_.cache_dtype, shape_.latent_dim, shape_.rope_dim));
    if (cache.dtype == DType::kFp8) cache.scale = 0.25F;
    ASSIGN_OR_RETURN(const View latents,
                     MakeRows(kLatents, {0, length}, shape_.latent_dim + shape_.rope_dim));
    kernels_->Store(all, latents.Columns({0, shape_.latent_dim}),
                    latents.Columns({shape_.latent_dim, latents.cols}), cache);
    ASSIGN_OR_RETURN(const CachedRows keys, StoreIndexKeys(all));

    ASSIGN_OR_RETURN(const BatchView batch, PlanBatch(positions));
    if (shape_.top_groups > 0) {
      ASSIGN_OR_RETURN(const View queries,
                       MakeRows(kIndexQueries, positions, shape_.index_heads * shape_.index_dim));
      ASSIGN_OR_RETURN(const View weights, MakeRows(kWeights, positions, shape_.index_heads));
      kernels_->Choose(batch, queries, weights, keys);
    }
    ASSIGN_OR_RETURN(const View queries,
                     MakeRows(kQueries, positions, shape_.heads * shape_.latent_dim,
                              trial_.first_head * shape_.latent_dim));
    ASSIGN_OR_RETURN(const View rotated,
                     MakeRows(kRotated, positions, shape_.heads * shape_.rope_dim + 1,
                              trial_.first_head * shape_.rope_dim));
    kernels_->Attend(batch, rotated.Columns({0, rotated.cols - 1}), cache, queries);
    return DownloadMatrix(backend_, queries);
  }

 private:
  int pages() const { return CeilDiv(trial_.length, kPageTokens); }

  template <typename T>
  absl::StatusOr<const T*> Keep(const std::vector<T>& values) {
    ASSIGN_OR_RETURN(const std::shared_ptr<const T> array, UploadArray<T>(backend_, values));
    memory_.push_back(array);
    return array.get();
  }

  absl::StatusOr<BatchView> PlanBatch(Range run) {
    std::vector<int32_t> positions(run.size());
    std::iota(positions.begin(), positions.end(), run.begin);
    std::vector<uint32_t> table(pages());
    std::iota(table.rbegin(), table.rend(), 0);
    BatchView batch{.sequences = 1, .tokens = run.size()};
    ASSIGN_OR_RETURN(batch.positions, Keep(positions));
    ASSIGN_OR_RETURN(batch.token_sequences, Keep(std::vector<int32_t>(run.size())));
    ASSIGN_OR_RETURN(batch.page_tables, Keep(table));
    kernels_->Plan({&run, 1});
    return batch;
  }

  // Returns the second of two layers in a new pool.
  absl::StatusOr<CachedRows> MakeCache(DType dtype, int first_width, int second_width) {
    const FlatShape shape = FlatShapeOf(/*layers=*/2, dtype, first_width, second_width);
    ASSIGN_OR_RETURN(const std::shared_ptr<FlatPool> pool, backend_.CreateFlatPool(shape, pages()));
    memory_.push_back(pool);
    const std::vector<std::byte> nans(pages() * shape.page_bytes(), std::byte{0xFF});
    backend_.Upload(nans.data(), pool->Page(0), nans.size());
    return RowsOf(*pool, dtype, /*layer=*/1);
  }

  absl::StatusOr<View> MakeRows(Seed seed, Range positions, int cols, int first_column = 0) {
    HostMatrix rows(positions.size(), cols);
    for (int row = 0; row < rows.rows; ++row) {
      for (int c = 0; c < cols; ++c)
        rows.Row(row)[c] = MadeUp(seed, positions.begin + row, first_column + c);
    }
    if (seed == kLatents && trial_.nan_position >= 0) rows.Row(trial_.nan_position)[cols / 2] = NAN;
    const DType dtype = seed == kWeights ? DType::kF32 : backend_.traits().activation_dtype;
    ASSIGN_OR_RETURN(const OwnedView owned, UploadMatrix(backend_, rows, dtype));
    memory_.push_back(owned.memory);
    return owned.view;
  }

  // In each dimension, one token's offset is so high that the pooled key is exactly that token's.
  absl::StatusOr<CachedRows> StoreIndexKeys(const BatchView& all) {
    if (shape_.top_groups == 0) return CachedRows();
    const int dim = shape_.index_dim;
    const int count = shape_.group_tokens;
    const BackendTraits traits = backend_.traits();
    ASSIGN_OR_RETURN(
        const CachedRows cache,
        MakeCache(traits.single_dtype ? traits.activation_dtype : DType::kBF16, dim, dim));
    ASSIGN_OR_RETURN(const View keys, MakeRows(kIndexKeys, {0, all.tokens}, dim));
    ASSIGN_OR_RETURN(const View gates, MakeRows(kGates, {0, all.tokens}, dim));
    kernels_->Store(all, keys, gates, cache);
    std::vector<float> offsets(size_t{1} * count * dim);
    for (int d = 0; d < dim; ++d) offsets[d % count * dim + d] = 40;
    ASSIGN_OR_RETURN(const float* kept, Keep(offsets));
    kernels_->PoolKeys(all, kept, cache);
    return cache;
  }

  const LatentTrial& trial_;
  const LatentShape& shape_;
  Backend& backend_;
  std::vector<std::shared_ptr<const void>> memory_;
  std::unique_ptr<LatentKernels> kernels_;
};

}  // namespace

absl::StatusOr<HostMatrix> LatentTrial::Run(Backend& backend, Range positions) const {
  return TrialRun(*this, backend).Attend(positions);
}

}  // namespace shardwell
