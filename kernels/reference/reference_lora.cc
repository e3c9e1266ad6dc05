// LoRA in its plainest form: one token and one part at a time, with sums in double.
#include "kernels/reference/reference_lora.h"

#include <map>
#include <utility>
#include <vector>

#include "kernels/reference/reference_math.h"

namespace shardwell {
namespace {

std::vector<float> Widen(const std::vector<std::byte>& values, DType dtype) {
  std::vector<float> floats(values.size() / SizeOf(dtype));
  Convert(values.data(), dtype, floats.data(), DType::kF32, floats.size());
  return floats;
}

class ReferenceLora final : public LoraKernels {
 public:
  explicit ReferenceLora(const LoraLayout& layout)
      : layout_(layout), slots_(layout.slots, std::vector<Weights>(layout.parts.size())) {}

  absl::Status Load(int slot, std::span<const LoraWeights> weights) override {
    for (size_t part = 0; part < weights.size(); ++part) {
      const LoraWeights& own = weights[part];
      slots_[slot][part] = {own.rank, own.scale, Widen(own.a, own.dtype), Widen(own.b, own.dtype)};
    }
    return absl::OkStatus();
  }

  void Plan(std::span<const int32_t> token_slots) override {
    token_slots_.assign(token_slots.begin(), token_slots.end());
  }

  void Shrink(int matrix, View in) override {
    shrunk_.clear();
    const Range parts = layout_.matrices[matrix];
    for (int token = 0; token < token_slots_.size(); ++token) {
      if (token_slots_[token] == kNoAdapter) continue;
      for (int part = parts.begin; part < parts.end; ++part) {
        const Weights& weights = slots_[token_slots_[token]][part];
        const Range inputs = layout_.parts[part].inputs;
        for (size_t rank = 0; rank < weights.rank; ++rank) {
          shrunk_[{token, part}].push_back(reference::Dot(
              in.Row(token) + inputs.begin, &weights.a[rank * inputs.size()], inputs.size()));
        }
      }
    }
  }

  void Expand(int /*matrix*/, View out) override {
    for (const auto& [place, shrunk] : shrunk_) {
      const auto [token, part] = place;
      const Weights& weights = slots_[token_slots_[token]][part];
      const Range outputs = layout_.parts[part].outputs;
      for (int c = 0; c < outputs.size(); ++c) {
        double sum = 0;
        for (size_t rank = 0; rank < shrunk.size(); ++rank) {
          sum += shrunk[rank] * weights.b[rank * outputs.size() + c];
        }
        float& value = out.Row(token)[outputs.begin + c];
        value = static_cast<float>(value + weights.scale * sum);
      }
    }
  }

 private:
  // A LoraWeights in float32.
  struct Weights {
    int rank = 0;
    float scale = 1;
    std::vector<float> a;
    std::vector<float> b;
  };

  const LoraLayout layout_;
  std::vector<std::vector<Weights>> slots_;  // It is indexed by slot, and then by part.
  std::vector<int32_t> token_slots_;
  std::map<std::pair<int, int>, std::vector<double>> shrunk_;  // The key is a token and a part.
};

}  // namespace

std::unique_ptr<LoraKernels> MakeReferenceLora(const LoraLayout& layout) {
  return std::make_unique<ReferenceLora>(layout);
}

}  // namespace shardwell
