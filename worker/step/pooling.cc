#include "worker/step/pooling.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>
#include <vector>

#include "base/status.h"

namespace shardwell {
namespace {

absl::Status AddStates(std::span<const PooledRun> runs, Decoder& decoder) {
  // These two have an entry for each token of the batch that is pooled.
  std::vector<int32_t> rows;
  std::vector<Slot*> slots;
  for (const PooledRun& run : runs) {
    const Range pooled = run.slot->pooled_positions();
    for (int row = run.rows.begin; row < run.rows.end; ++row) {
      const int position = run.slot->computed + row - run.rows.begin;
      if (position < pooled.begin || position >= pooled.end) continue;
      rows.push_back(row);
      slots.push_back(run.slot);
    }
  }
  const View states = decoder.hidden_states().OfPass(runs.back().rows.end);
  auto slot = slots.begin();
  return decoder.pooler()->ReadStates(states, rows, [&](const float* state) {
    std::vector<double>& sum = (*slot++)->pooled_sum;
    sum.resize(states.cols);
    for (int i = 0; i < states.cols; ++i) sum[i] += state[i];
  });
}

}  // namespace

absl::Status PoolRuns(std::span<const PooledRun> runs, Decoder& decoder) {
  RETURN_IF_ERROR(AddStates(runs, decoder));
  std::vector<const PooledRun*> ended;
  for (const PooledRun& run : runs) {
    run.slot->computed += run.rows.size();
    if (run.slot->pools() && run.slot->computed == run.slot->length()) ended.push_back(&run);
  }
  HostMatrix means(static_cast<int>(ended.size()), decoder.config().hidden_size);
  for (int i = 0; i < means.rows; ++i) {
    const Slot& slot = *ended[i]->slot;
    const double count = slot.pooled_positions().size();
    std::ranges::transform(slot.pooled_sum, means.Row(i),
                           [count](double sum) { return static_cast<float>(sum / count); });
  }
  ASSIGN_OR_RETURN(const HostMatrix results, decoder.pooler()->Finish(std::move(means)));
  for (int i = 0; i < results.rows; ++i) {
    const std::span<const float> values(results.Row(i), results.cols);
    if (std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
      ended[i]->result->mutable_pooled()->Assign(values.begin(), values.end());
    } else {
      ended[i]->result->set_failed(true);
    }
  }
  return absl::OkStatus();
}

}  // namespace shardwell
