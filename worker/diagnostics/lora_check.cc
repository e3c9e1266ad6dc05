#include "worker/diagnostics/lora_check.h"

#include <algorithm>
#include <vector>

#include "base/status.h"
#include "kernels/lora_trial.h"
#include "worker/diagnostics/compare.h"

namespace shardwell {
namespace {

// Each slot then has more than half a tile of tokens.
constexpr int kTokens = 30;
constexpr int kSlots = 2;
// A larger rank only repeats the same work.
constexpr int kMaxCheckedRank = 40;
constexpr float kTolerance = 0.02F;

// The second batch has other tokens and slots than the first, so a kernel that starts too early, or
// a graph that kept the first plan, gives wrong results.
absl::StatusOr<std::vector<HostMatrix>> RunTrial(Backend& backend, const LoraTrial::Shape& shape,
                                                 bool from_graph) {
  ASSIGN_OR_RETURN(LoraTrial trial, LoraTrial::Create(backend, shape));
  RETURN_IF_ERROR(trial.Load(/*slot=*/0, /*adapter=*/1, /*rank=*/1));
  RETURN_IF_ERROR(trial.Load(/*slot=*/1, /*adapter=*/2, shape.max_rank));
  std::vector<HostMatrix> results;
  for (const int first : {0, kTokens + 1}) {
    std::vector<int> tokens;
    std::vector<int32_t> slots;
    for (int token = first; token < first + kTokens; ++token) {
      tokens.push_back(token);
      slots.push_back(token % (kSlots + 1) - 1);
    }
    ASSIGN_OR_RETURN(HostMatrix result, trial.Run(tokens, slots, from_graph));
    results.push_back(std::move(result));
  }
  return results;
}

}  // namespace

absl::Status CheckLora(Backend& gpu, Backend& reference, const Decoder& decoder, bool from_graph) {
  if (decoder.adapters() == nullptr) return absl::OkStatus();
  const Range inputs{0, decoder.config().hidden_size};
  const int rank = std::min(decoder.adapters()->layout().max_rank, kMaxCheckedRank);
  // Aligned activations take one kernel, and all other outputs take another.
  for (const bool gives_floats : {false, true}) {
    const LoraTrial::Shape shape{
        {{inputs, {0, 520}}, {inputs, {520, 576}}}, kSlots, rank, kTokens, gives_floats};
    ASSIGN_OR_RETURN(const auto expected, RunTrial(reference, shape, /*from_graph=*/false));
    ASSIGN_OR_RETURN(const auto actual, RunTrial(gpu, shape, from_graph));
    for (size_t i = 0; i < expected.size(); ++i) {
      RETURN_IF_ERROR(Annotate(RequireNear(actual[i], expected[i], kTolerance), "LoRA"));
    }
  }
  return absl::OkStatus();
}

}  // namespace shardwell
