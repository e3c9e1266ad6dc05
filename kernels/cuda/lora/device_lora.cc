// Lays adapters out as lora_params.h describes, and launches their kernels.
#include "kernels/cuda/lora/device_lora.h"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "absl/log/check.h"
#include "kernels/cuda/lora/lora_params.h"

namespace shardwell::cuda {
namespace {

// The bits of a bfloat16 or a float16.
using Half = uint16_t;

int Padded(Range columns) { return RoundUp(columns.size(), kLoraPadding); }

// Returns the rows of `values`, which is [rank][column], as `dtype` and padded with zeros.
std::vector<Half> PadRows(const LoraWeights& weights, std::span<const std::byte> values,
                          Range columns, DType dtype) {
  const size_t stride = Padded(columns);
  std::vector<Half> padded(RoundUp(weights.rank, kLoraRankTile) * stride);
  for (size_t rank = 0; rank < weights.rank; ++rank) {
    Convert(&values[rank * columns.size() * SizeOf(weights.dtype)], weights.dtype,
            &padded[rank * stride], dtype, columns.size());
  }
  return padded;
}

// Turns [rank][output] into [rank tile][output][kLoraRankTile].
std::vector<Half> TransposeRankTiles(std::span<const Half> rows, size_t outputs) {
  std::vector<Half> tiles;
  tiles.reserve(rows.size());
  for (size_t tile = 0; tile < rows.size(); tile += kLoraRankTile * outputs) {
    for (size_t output = 0; output < outputs; ++output) {
      for (size_t rank = 0; rank < kLoraRankTile; ++rank) {
        tiles.push_back(rows[tile + rank * outputs + output]);
      }
    }
  }
  return tiles;
}

class DeviceLora final : public LoraKernels {
 public:
  DeviceLora(Queue& queue, const LoraLayout& layout, DType dtype)
      : queue_(queue),
        layout_(layout),
        dtype_(dtype),
        rank_tiles_(CeilDiv(layout.max_rank, kLoraRankTile)),
        scales_(layout.parts.size() * layout.slots) {}

  absl::Status Init(int max_tokens) {
    Device& device = queue_.device();
    RETURN_IF_ERROR(shrink_.Find(device, VariantOf(dtype_)));
    RETURN_IF_ERROR(expand_.Find(device, VariantOf(dtype_)));
    RETURN_IF_ERROR(expand_chunks_.Find(device, VariantOf(dtype_) + "/chunks"));
    std::vector<LoraPiece> pieces;
    size_t most_splits = 0;
    for (const Range parts : layout_.matrices) {
      matrices_.push_back(PlaceMatrix(parts, pieces));
      most_splits = std::max<size_t>(most_splits, matrices_.back().splits.size());
    }
    ASSIGN_OR_RETURN(weights_, device.Allocate(sizeof(Half) * slot_weights_ * layout_.slots));
    ASSIGN_OR_RETURN(sums_, device.Allocate(sizeof(float) * max_tokens * most_splits * rank_tiles_ *
                                            kLoraRankTile));
    ASSIGN_OR_RETURN(tiles_,
                     device.Allocate(sizeof(LoraTile) * MostLoraTiles(max_tokens, layout_.slots)));
    ASSIGN_OR_RETURN(device_scales_, device.Allocate(std::span(scales_).size_bytes()));
    ASSIGN_OR_RETURN(pieces_, device.Allocate(std::span(pieces).size_bytes()));
    queue_.Upload(pieces.data(), pieces_.get(), std::span(pieces).size_bytes());
    return queue_.Await();
  }

  absl::Status Load(int slot, std::span<const LoraWeights> weights) override {
    Half* const start = static_cast<Half*>(weights_.get()) + slot * slot_weights_;
    const auto upload = [&](std::span<const Half> values, int64_t index) {
      queue_.Upload(values.data(), start + index, values.size_bytes());
    };
    for (size_t i = 0; i < weights.size(); ++i) {
      const LoraWeights& own = weights[i];
      const auto [inputs, outputs] = layout_.parts[i];
      scales_[i * layout_.slots + slot] = {CeilDiv(own.rank, kLoraRankTile), own.scale};
      upload(PadRows(own, own.a, inputs, dtype_), parts_[i].a);
      upload(TransposeRankTiles(PadRows(own, own.b, outputs, dtype_), Padded(outputs)),
             parts_[i].b);
    }
    queue_.Upload(scales_.data(), device_scales_.get(), std::span(scales_).size_bytes());
    return queue_.Await();
  }

  void Plan(std::span<const int32_t> token_slots) override {
    std::vector<LoraTile> tiles = MakeLoraTiles(token_slots);
    if (tiles == planned_) return;
    const size_t used_before = planned_.size();
    planned_ = tiles;
    tiles.resize(std::max(tiles.size(), used_before));
    queue_.Upload(tiles.data(), tiles_.get(), std::span(tiles).size_bytes());
    // The upload must not be the kernel just before one that reads the tiles, so this copies a word
    // of scratch memory in between.
    auto* word = static_cast<uint32_t*>(sums_.get());
    queue_.CopyRows({.from = word, .to = word + 1, .moves = {1}, .words = 1});
  }

  void Shrink(int matrix, View in) override {
    CHECK(in.dtype == dtype_ && HasAlignedRows(in));
    const Range splits = matrices_[matrix].splits;
    queue_.Launch(shrink_, Tiles(in) * splits.size() * rank_tiles_,
                  {OperandsOf(matrix, splits), in});
  }

  void Expand(int matrix, View out) override {
    const PlacedMatrix& placed = matrices_[matrix];
    const bool in_chunks = placed.has_whole_chunks && out.dtype == dtype_ && HasAlignedRows(out);
    queue_.Launch(in_chunks ? expand_chunks_ : expand_, Tiles(out) * placed.strips.size(),
                  {OperandsOf(matrix, placed.strips), out});
  }

 private:
  // The indexes within a slot at which a part's two matrices begin.
  struct PlacedPart {
    int64_t a;
    int64_t b;
  };

  struct PlacedMatrix {
    // These are indexes in pieces_.
    Range splits;
    Range strips;
    bool has_whole_chunks = true;  // Whether the parts' outputs all begin and end with an octet.
  };

  static bool HasAlignedRows(const View& view) {
    return view.stride % kOctet == 0 &&
           reinterpret_cast<uintptr_t>(view.data) % (kOctet * sizeof(Half)) == 0;
  }

  // Gives a matrix's parts their room in a slot, and appends its splits and strips to `pieces`.
  PlacedMatrix PlaceMatrix(Range parts, std::vector<LoraPiece>& pieces) {
    const int64_t ranks = rank_tiles_ * kLoraRankTile;
    PlacedMatrix matrix;
    std::vector<LoraPiece> strips;
    const auto first_split = static_cast<int>(pieces.size());
    int sums = 0;
    for (int part = parts.begin; part < parts.end; ++part) {
      const auto [inputs, outputs] = layout_.parts[part];
      CHECK_EQ(inputs.begin % kOctet, 0);
      const PlacedPart placed{slot_weights_, slot_weights_ + ranks * Padded(inputs)};
      parts_.push_back(placed);
      slot_weights_ = placed.b + ranks * Padded(outputs);
      const int first_sum = sums;
      for (int at = 0; at < inputs.size(); at += kLoraSplitInputs, ++sums) {
        pieces.push_back({.part = part,
                          .column = inputs.begin + at,
                          .columns = std::min(kLoraSplitInputs, inputs.size() - at),
                          .weights = placed.a + at,
                          .padded_size = Padded(inputs),
                          .sums = {sums, sums + 1}});
      }
      for (int at = 0; at < outputs.size(); at += kLoraStripOutputs) {
        strips.push_back({.part = part,
                          .column = outputs.begin + at,
                          .columns = std::min(kLoraStripOutputs, outputs.size() - at),
                          .weights = placed.b + int64_t{at} * kLoraRankTile,
                          .padded_size = Padded(outputs),
                          .sums = {first_sum, sums}});
      }
      if (outputs.begin % kOctet != 0 || outputs.end % kOctet != 0) matrix.has_whole_chunks = false;
    }
    matrix.splits = {first_split, first_split + sums};
    pieces.insert(pieces.end(), strips.begin(), strips.end());
    matrix.strips = {matrix.splits.end, static_cast<int>(pieces.size())};
    return matrix;
  }

  // Returns how many tiles a launch covers. A graph must cover those of any batch of its size.
  int Tiles(const View& view) const {
    if (queue_.capturing()) return MostLoraTiles(view.rows, layout_.slots);
    return static_cast<int>(planned_.size());
  }

  LoraOperands OperandsOf(int matrix, Range pieces) const {
    return {.tiles = static_cast<const LoraTile*>(tiles_.get()),
            .pieces = static_cast<const LoraPiece*>(pieces_.get()) + pieces.begin,
            .piece_count = pieces.size(),
            .scales = static_cast<const LoraScale*>(device_scales_.get()),
            .slots = layout_.slots,
            .weights = weights_.get(),
            .slot_weights = slot_weights_,
            .sums = static_cast<float*>(sums_.get()),
            .token_sums = matrices_[matrix].splits.size(),
            .rank_tiles = rank_tiles_};
  }

  Queue& queue_;
  const LoraLayout layout_;
  const DType dtype_;
  const int rank_tiles_;
  Kernel<LoraShrinkParams> shrink_;
  Kernel<LoraExpandParams> expand_;
  Kernel<LoraExpandParams> expand_chunks_;
  std::vector<PlacedPart> parts_;
  std::vector<PlacedMatrix> matrices_;
  int64_t slot_weights_ = 0;
  // These two are host copies of device_scales_, and of those of tiles_ that have rows.
  std::vector<LoraScale> scales_;
  std::vector<LoraTile> planned_;
  Buffer weights_;
  Buffer device_scales_;
  Buffer pieces_;
  Buffer tiles_;
  Buffer sums_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<LoraKernels>> CreateDeviceLora(Queue& queue,
                                                              const LoraLayout& layout, DType dtype,
                                                              int max_tokens) {
  auto kernels = std::make_unique<DeviceLora>(queue, layout, dtype);
  RETURN_IF_ERROR(kernels->Init(max_tokens));
  return kernels;
}

}  // namespace shardwell::cuda
