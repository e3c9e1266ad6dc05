#include "worker/diagnostics/delta_net_check.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "base/status.h"
#include "kernels/delta_net_trial.h"
#include "worker/diagnostics/compare.h"
#include "worker/model/delta_net.h"

namespace shardwell {
namespace {

constexpr int kHeads = 3;
constexpr int kRows = 21;  // This is more than the kernel takes in one tile.
constexpr float kOutputTolerance = 0.02F;
constexpr float kStateTolerance = 1e-3F;

struct Results {
  std::vector<HostMatrix> outputs;
  std::vector<HostMatrix> states;
};

// One sequence prefills into page 0, and takes a snapshot in page 1. It then verifies two drafts,
// beside a sequence that starts in page 2 from that snapshot.
absl::StatusOr<Results> RunTrial(Backend& backend, const DeltaNetShape& shape) {
  ASSIGN_OR_RETURN(DeltaNetTrial trial,
                   DeltaNetTrial::Create(backend, shape, {2, kRows, kRows}, /*pages=*/3));
  std::vector<int> tokens(kRows);
  std::iota(tokens.begin(), tokens.end(), 0);
  const StateRun prefill{
      .rows = {0, kRows}, .from_zero = true, .write_count = 2, .writes = {{18, 1}, {kRows, 0}}};
  const StateRun next[] = {
      {.rows = {0, 3}, .write_count = 1, .writes = {{1, 0}}},
      {.rows = {3, 5}, .page = 2, .repeats_token = true, .write_count = 1, .writes = {{2, 2}}}};
  Results results;
  ASSIGN_OR_RETURN(HostMatrix prefilled, trial.Run({&prefill, 1}, tokens));
  trial.pool().CopyPage(1, 2);
  ASSIGN_OR_RETURN(HostMatrix decoded, trial.Run(next, std::span(tokens).first(5)));
  results.outputs = {std::move(prefilled), std::move(decoded)};
  for (const uint32_t page : {0, 2}) {
    ASSIGN_OR_RETURN(HostMatrix state, trial.State(page));
    results.states.push_back(std::move(state));
  }
  return results;
}

}  // namespace

absl::Status CheckDeltaNet(Backend& gpu, Backend& reference, const Decoder& decoder) {
  if (!decoder.config().delta_net) return absl::OkStatus();
  DeltaNetShape shape = DeltaNetShapeOf(decoder.config(), decoder.sharding());
  shape.layers = 2;
  shape.value_heads.end = std::min(shape.value_heads.end, shape.value_heads.begin + kHeads);
  ASSIGN_OR_RETURN(const Results expected, RunTrial(reference, shape));
  ASSIGN_OR_RETURN(const Results actual, RunTrial(gpu, shape));
  for (size_t i = 0; i < expected.outputs.size(); ++i) {
    RETURN_IF_ERROR(RequireNear(actual.outputs[i], expected.outputs[i], kOutputTolerance));
    RETURN_IF_ERROR(
        Annotate(RequireNear(actual.states[i], expected.states[i], kStateTolerance), "a state"));
  }
  return absl::OkStatus();
}

}  // namespace shardwell
