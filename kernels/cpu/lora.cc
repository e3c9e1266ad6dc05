// Packs adapters into panels, and divides their products among the threads.
#include "kernels/cpu/lora.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <utility>
#include <vector>

#include "base/status.h"
#include "kernels/cpu/cache_line.h"
#include "kernels/cpu/lora_tile.h"
#include "kernels/host_backend.h"

namespace shardwell::cpu {
namespace {

// One task of Expand computes at most this many outputs.
constexpr int kTaskOutputs = 2048;

// Returns the bytes that so many outputs' panels take.
size_t PanelBytes(const LoraPanels& matrix, int outputs) {
  return SizeOf(matrix.dtype) * matrix.inputs * RoundUp(outputs, kLoraPanelWidth);
}

// Writes the panels of `matrix`. Its weight for an output and an input is at index output *
// output_step + input * input_step of `from`.
template <typename T>
void FillPanels(const LoraPanels& matrix, const std::byte* from, size_t output_step,
                size_t input_step, std::byte* to) {
  for (int first = 0; first < matrix.outputs; first += kLoraPanelWidth) {
    const int count = std::min(kLoraPanelWidth, matrix.outputs - first);
    for (int input = 0; input < matrix.inputs; ++input, to += kLoraPanelWidth * sizeof(T)) {
      for (int i = 0; i < count; ++i) {
        const size_t index = (first + i) * output_step + input * input_step;
        std::memcpy(to + i * sizeof(T), from + index * sizeof(T), sizeof(T));
      }
    }
  }
}

class Lora final : public LoraKernels {
 public:
  Lora(const LoraLayout& layout, int max_tokens, ThreadPool& threads)
      : layout_(layout),
        threads_(threads),
        max_tokens_(max_tokens),
        slots_(layout.slots, Adapter{std::vector<Weights>(layout.parts.size())}) {
    int most_parts = 0;
    for (const Range parts : layout.matrices) most_parts = std::max(most_parts, parts.size());
    shrunk_.resize(max_tokens_ * most_parts * layout.max_rank);
  }

  absl::Status Load(int slot, std::span<const LoraWeights> weights) override {
    slots_[slot] = {std::vector<Weights>(weights.size())};
    std::vector<Weights> parts;
    size_t bytes = kCacheLineBytes;  // An allocation cannot be empty.
    for (size_t i = 0; i < weights.size(); ++i) {
      const auto [inputs, outputs] = layout_.parts[i];
      const LoraWeights& own = weights[i];
      const Weights& part = parts.emplace_back(
          Weights{.a = {.dtype = own.dtype, .inputs = inputs.size(), .outputs = own.rank},
                  .b = {.dtype = own.dtype, .inputs = own.rank, .outputs = outputs.size()},
                  .scale = own.scale});
      bytes += RoomFor(part.a) + RoomFor(part.b);
    }
    ASSIGN_OR_RETURN(Buffer memory, AllocateHugeHost(bytes));
    auto* next = static_cast<std::byte*>(memory.get());
    // The matrices follow each other in the order of their use, which helps the prefetches.
    for (const Range of_matrix : layout_.matrices) {
      for (int i = of_matrix.begin; i < of_matrix.end; ++i) {
        Place(weights[i].a, parts[i].a.inputs, /*input_step=*/1, parts[i].a, next);
      }
      for (int i = of_matrix.begin; i < of_matrix.end; ++i) {
        Place(weights[i].b, /*output_step=*/1, parts[i].b.outputs, parts[i].b, next);
      }
    }
    slots_[slot] = {std::move(parts), std::move(memory)};
    return absl::OkStatus();
  }

  void Plan(std::span<const int32_t> token_slots) override { tiles_ = MakeLoraTiles(token_slots); }

  void Shrink(int matrix, View in) override {
    ListTasks(matrix, /*divides_outputs=*/false);
    threads_.Run(static_cast<int>(tasks_.size()), [&](int index, int /*thread*/) {
      const Task& task = tasks_[index];
      const LoraPanels& a = task.weights->a;
      const size_t count = task.tile->count;
      const float* inputs[kLoraTileRows];
      float* sums[kLoraTileRows];
      for (size_t i = 0; i < count; ++i) {
        inputs[i] = in.Row(task.tile->rows[i]) + task.part->inputs.begin;
        sums[i] = Shrunk(task, i);
        std::fill_n(sums[i], a.outputs, 0.0F);
      }
      AddLoraProducts({inputs, count}, a, /*scale=*/1, {sums, count});
    });
  }

  void Expand(int matrix, View out) override {
    ListTasks(matrix, /*divides_outputs=*/true);
    threads_.Run(static_cast<int>(tasks_.size()), [&](int index, int /*thread*/) {
      const Task& task = tasks_[index];
      LoraPanels b = task.weights->b;
      b.data += PanelBytes(b, task.first_output);
      b.outputs = std::min(kTaskOutputs, b.outputs - task.first_output);
      const size_t count = task.tile->count;
      const float* inputs[kLoraTileRows];
      float* sums[kLoraTileRows];
      for (size_t i = 0; i < count; ++i) {
        inputs[i] = Shrunk(task, i);
        sums[i] = out.Row(task.tile->rows[i]) + task.part->outputs.begin + task.first_output;
      }
      AddLoraProducts({inputs, count}, b, task.weights->scale, {sums, count});
    });
  }

 private:
  struct Weights {
    LoraPanels a;  // It has no outputs if the adapter leaves the part alone.
    LoraPanels b;
    float scale = 1;
  };

  struct Adapter {
    std::vector<Weights> parts;
    Buffer memory;
  };

  // One tile's product with one part, or with some of its outputs.
  struct Task {
    const LoraTile* tile;
    const LoraPart* part;
    const Weights* weights;
    int part_in_matrix;
    int first_output;
  };

  static size_t RoomFor(const LoraPanels& matrix) {
    return RoundUp<size_t>(PanelBytes(matrix, matrix.outputs), kCacheLineBytes);
  }

  // Packs `values` at `next` as FillPanels does, and advances `next`.
  static void Place(const std::vector<std::byte>& values, size_t output_step, size_t input_step,
                    LoraPanels& matrix, std::byte*& next) {
    const auto fill = matrix.dtype == DType::kF32 ? FillPanels<float> : FillPanels<uint16_t>;
    fill(matrix, values.data(), output_step, input_step, next);
    matrix.data = next;
    next += RoomFor(matrix);
  }

  void ListTasks(int matrix, bool divides_outputs) {
    tasks_.clear();
    const Range parts = layout_.matrices[matrix];
    for (const LoraTile& tile : tiles_) {
      for (int i = parts.begin; i < parts.end; ++i) {
        const Weights& weights = slots_[tile.slot].parts[i];
        if (weights.a.outputs == 0) continue;
        const int end = divides_outputs ? weights.b.outputs : 1;
        for (int first = 0; first < end; first += kTaskOutputs) {
          tasks_.push_back({&tile, &layout_.parts[i], &weights, i - parts.begin, first});
        }
      }
    }
  }

  // Returns the products with A of the token in one row of a task's tile.
  float* Shrunk(const Task& task, size_t row) {
    return &shrunk_[(task.part_in_matrix * max_tokens_ + task.tile->rows[row]) * layout_.max_rank];
  }

  const LoraLayout layout_;
  ThreadPool& threads_;
  const size_t max_tokens_;
  std::vector<Adapter> slots_;
  std::vector<LoraTile> tiles_;
  std::vector<Task> tasks_;
  std::vector<float> shrunk_;  // It is [part of the matrix][token][rank].
};

}  // namespace

std::unique_ptr<LoraKernels> MakeLora(const LoraLayout& layout, int max_tokens,
                                      ThreadPool& threads) {
  return std::make_unique<Lora>(layout, max_tokens, threads);
}

}  // namespace shardwell::cpu
