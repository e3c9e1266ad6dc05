#include "kernels/lora_trial.h"

#include <cmath>
#include <numeric>

#include "base/mix.h"
#include "base/status.h"

namespace shardwell {
namespace {

// Returns the given rows and columns of an endless matrix of multiples of 1/128, from -1 to 1.
HostMatrix MadeUp(uint64_t seed, std::span<const int> rows, Range columns) {
  HostMatrix matrix(static_cast<int>(rows.size()), columns.size());
  for (int row = 0; row < matrix.rows; ++row) {
    const uint64_t row_seed = Mix(seed, rows[row]);
    for (int c = 0; c < matrix.cols; ++c) {
      matrix.Row(row)[c] = static_cast<float>(Mix(row_seed, columns.begin + c) >> 56) / 128 - 1;
    }
  }
  return matrix;
}

std::vector<std::byte> MadeUpWeights(uint64_t seed, int rank, Range columns, DType dtype) {
  std::vector<int> rows(rank);
  std::iota(rows.begin(), rows.end(), 0);
  const std::vector<float> values = MadeUp(seed, rows, columns).values;
  std::vector<std::byte> bytes(values.size() * SizeOf(dtype));
  Convert(values.data(), DType::kF32, bytes.data(), dtype, values.size());
  return bytes;
}

}  // namespace

absl::StatusOr<LoraTrial> LoraTrial::Create(Backend& backend, const Shape& shape) {
  LoraTrial trial(backend, shape);
  const Range all_parts{0, static_cast<int>(shape.parts.size())};
  ASSIGN_OR_RETURN(trial.kernels_,
                   backend.CreateLora({shape.slots, shape.max_rank, shape.parts, {all_parts}},
                                      shape.max_tokens));
  const DType dtype = backend.traits().activation_dtype;
  const auto [inputs, outputs] = shape.parts.back();
  ASSIGN_OR_RETURN(trial.in_, AllocateView(backend, shape.max_tokens, inputs.end, dtype));
  ASSIGN_OR_RETURN(trial.out_, AllocateView(backend, shape.max_tokens, outputs.end,
                                            shape.gives_floats ? DType::kF32 : dtype));
  return trial;
}

absl::Status LoraTrial::Load(int slot, int adapter, int rank, DType dtype) {
  std::vector<LoraWeights> weights(parts_.size());
  for (int i = 0; i < parts_.size(); ++i) {
    if (i == adapter) continue;
    const auto [inputs, outputs] = parts_[i];
    const uint64_t seed = Mix(adapter, i);
    // With this scale, an adapter changes the outputs by about their own size.
    weights[i] = {.rank = rank,
                  .scale = 3 / std::sqrt(static_cast<float>(rank * inputs.size())),
                  .dtype = dtype,
                  .a = MadeUpWeights(seed, rank, inputs, dtype),
                  .b = MadeUpWeights(seed + 1, rank, outputs, dtype)};
  }
  return kernels_->Load(slot, weights);
}

absl::StatusOr<HostMatrix> LoraTrial::Run(std::span<const int> tokens,
                                          std::span<const int32_t> slots, bool from_graph) {
  const Range rows{0, static_cast<int>(tokens.size())};
  const auto queue = [this](Range batch) {
    kernels_->Shrink(0, in_.view.Rows(batch));
    kernels_->Expand(0, out_.view.Rows(batch));
    return absl::OkStatus();
  };
  if (from_graph && graph_ == nullptr) {
    ASSIGN_OR_RETURN(graph_,
                     backend_.accelerator().Capture([&] { return queue({0, in_.view.rows}); }));
  }
  kernels_->Plan(slots);
  UploadMatrix(backend_, MadeUp(1, tokens, {0, in_.view.cols}), in_.view.Rows(rows));
  UploadMatrix(backend_, MadeUp(2, tokens, {0, out_.view.cols}), out_.view.Rows(rows));
  if (from_graph) {
    graph_->Replay();
  } else {
    RETURN_IF_ERROR(queue(rows));
  }
  return DownloadMatrix(backend_, out_.view.Rows(rows));
}

}  // namespace shardwell
