#include "coordinator/cluster/mask_maker.h"

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"

namespace shardwell {
namespace {

// A step waits for a request's masks for half as long as the last step took, within these bounds.
constexpr absl::Duration kMinPatience = absl::Milliseconds(3);
constexpr absl::Duration kMaxPatience = absl::Milliseconds(20);

}  // namespace

// The masks of one step, while they are being made.
struct MaskMaker::StepMasks {
  enum class State : uint8_t { kAwaited, kMade, kOverdue };
  struct Row {
    State state = State::kAwaited;
    // There is one for each position. Those that stay empty allow every token.
    std::vector<std::string> masks;
  };

  rank::Masks message;
  std::vector<Row> rows;
  // The number of rows that are awaited, plus one until all jobs have been handed over.
  size_t unsettled = 1;
};

MaskMaker::MaskMaker(Scheduler& scheduler, const ClusterOptions& options, Events events)
    : scheduler_(scheduler),
      options_(options),
      events_(std::move(events)),
      patience_(kMinPatience) {}

void MaskMaker::RecordStepTime(absl::Duration time) {
  patience_ = std::clamp(time / 2, kMinPatience, kMaxPatience);
}

void MaskMaker::MakeForStep(const rank::MaskRequest& request, std::vector<MaskQuery> queries) {
  const auto step = std::make_shared<StepMasks>();
  step->message.set_epoch(request.epoch());
  step->message.set_step(request.step());
  std::vector<MaskJob> jobs;
  for (MaskQuery& query : queries) {
    StepMasks::Row& row = step->rows.emplace_back();
    row.masks.resize(query.drafts.size() + 1);
    if (query.mask_in_hand) row.masks[0] = *std::move(query.mask_in_hand);
    if (query.source) jobs.push_back(JobFor(std::move(query), step, step->rows.size() - 1));
  }
  step->unsettled += jobs.size();
  if (!jobs.empty()) options_.make_masks(std::move(jobs));
  Settle(*step);
}

MaskJob MaskMaker::JobFor(MaskQuery query, const std::shared_ptr<StepMasks>& step, size_t row) {
  using State = StepMasks::State;
  const SequenceId id = query.id;
  const std::weak_ptr<MaskMaker*> weak = self_;
  const auto overdue = [weak, step, row, id] {
    const auto self = weak.lock();
    if (self == nullptr || step->rows[row].state != State::kAwaited) return;
    step->rows[row].state = State::kOverdue;
    (*self)->scheduler_.DeferRow(id);
    (*self)->Settle(*step);
  };
  const auto done = [weak, step, row, id](std::vector<std::string> masks, MaskCost cost) {
    const auto self = weak.lock();
    if (self == nullptr) return;
    StepMasks::Row& own = step->rows[row];
    if (own.state == State::kOverdue) return (*self)->Deliver(id, std::move(masks), cost);
    masks.resize(own.masks.size());
    own = {State::kMade, std::move(masks)};
    (*self)->Settle(*step);
  };
  return {std::move(query), patience_, overdue, done};
}

// Counts one row as made or overdue. After the last, it sends each distinct mask once.
void MaskMaker::Settle(StepMasks& step) const {
  if (--step.unsettled > 0) return;
  absl::flat_hash_map<std::string_view, uint32_t> indexes;
  for (const StepMasks::Row& row : step.rows) {
    for (const std::string& mask : row.masks) {
      const auto [entry, is_new] = indexes.try_emplace(mask, indexes.size());
      if (is_new) step.message.add_masks(mask);
      step.message.add_mask_indexes(entry->second);
    }
  }
  // An overdue job keeps `step` for as long as it takes.
  for (StepMasks::Row& row : step.rows) row.masks.clear();
  events_.masks(std::move(step.message));
}

void MaskMaker::MakeAhead(std::vector<MaskQuery> queries) {
  std::vector<MaskJob> jobs;
  for (MaskQuery& query : queries) {
    const auto done = [weak = std::weak_ptr(self_), id = query.id](std::vector<std::string> masks,
                                                                   MaskCost cost) {
      if (const auto self = weak.lock()) (*self)->Deliver(id, std::move(masks), cost);
    };
    jobs.push_back({std::move(query), patience_, /*overdue=*/[] {}, done});
  }
  if (!jobs.empty()) options_.make_masks(std::move(jobs));
}

// Gives the scheduler the mask for a sequence's next token. Those for drafts are of no more use.
void MaskMaker::Deliver(SequenceId id, std::vector<std::string> masks, MaskCost cost) {
  masks.resize(1);
  scheduler_.CommitMask(id, std::move(masks[0]), cost);
  events_.sequence_ready();
}

}  // namespace shardwell
