#include "cli/dead_end.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace shardwell {
namespace {

// The pauses between five starts add up to at least 15 seconds, in which a checkpoint may be put
// back, or a GPU's memory be freed.
constexpr int kMaxRefusals = 5;
constexpr int kMaxFailures = 3;

bool IsPreparing(const v1::WorkerStatus& spare) { return spare.state() == "preparing"; }

bool IsReady(const v1::GroupStatus& group) { return group.state() == "ready"; }

// Says what an outage that is not known to be hopeless is waiting for.
std::string DescribeHang(const v1::ServerStatus& status) {
  std::string cause = "its workers hang (--load-timeout)";
  for (const v1::WorkerStatus& spare : status.spares()) {
    if (!IsPreparing(spare)) continue;
    absl::StrAppend(&cause, "; ", spare.worker_id(), " has yet to open or verify the checkpoint");
  }
  return absl::StrCat(cause, "; the last failure was: ", status.groups(0).last_failure());
}

// Returns the fewest ranks with which some group could serve.
int FewestRanks(const v1::ServerStatus& status, int min_ranks) {
  if (min_ranks > 0) return min_ranks;
  // A resize that cannot go on goes back to a size that the status does not show.
  if (status.resizing()) return 1;
  int fewest = status.tensor_parallel_size();
  for (const v1::GroupStatus& group : status.groups()) fewest = std::min(fewest, group.size());
  return std::max(fewest, 1);
}

}  // namespace

bool DeadEndDetector::KeepsFailing(int64_t count, Marks& marks) const {
  if (outage_->length <= timeouts_.recovery) marks.at_timeout = count;
  return count - marks.at_start >= kMaxFailures && count > marks.at_timeout;
}

absl::Status DeadEndDetector::Check(absl::Duration elapsed, const v1::ServerStatus& status,
                                    std::span<const WorkerFailures> workers) {
  // A server that was told to sleep is in no outage, however long it sleeps, or its groups take to
  // finish their requests first.
  if (status.ready() || status.sleeping() || std::ranges::any_of(status.groups(), IsReady)) {
    outage_.reset();
    return absl::OkStatus();
  }
  // A group may have been ready for only a moment between two calls.
  if (!outage_ || outage_->recoveries != status.recoveries()) {
    outage_ = {.recoveries = status.recoveries()};
    for (const WorkerFailures& worker : workers) outage_->workers.push_back({worker.count});
  }
  // A resize may add groups. A group's next epoch is its first attempt, and no sign of a failure.
  for (auto i = static_cast<int>(outage_->groups.size()); i < status.groups_size(); ++i) {
    outage_->groups.push_back({status.groups(i).epoch() + 1});
  }
  outage_->length += elapsed;

  std::string cause;
  int hopeful_workers = 0;
  for (size_t i = 0; i < workers.size(); ++i) {
    Marks& marks = outage_->workers[i];
    const int64_t refusals =
        std::min<int64_t>(workers[i].refusals, workers[i].count - marks.at_start);
    if (KeepsFailing(workers[i].count, marks) || refusals >= kMaxRefusals) {
      cause = workers[i].last;
    } else {
      ++hopeful_workers;
    }
  }
  int failing_groups = 0;
  bool attempt_under_way = std::ranges::any_of(status.spares(), IsPreparing);
  for (int i = 0; i < status.groups_size(); ++i) {
    const v1::GroupStatus& group = status.groups(i);
    if (KeepsFailing(group.epoch(), outage_->groups[i])) {
      cause = absl::StrCat("group ", i, " cannot start: ", group.last_failure());
      ++failing_groups;
    } else if (group.size() > 0 && group.ranks_size() == group.size()) {
      attempt_under_way = true;
    }
  }
  // The failing groups may hold all the workers that are left. But they may also be failing because
  // of the hopeless ones, while another group is on its way.
  const int possible_groups = hopeful_workers / FewestRanks(status, min_ranks_);
  const bool hopeless = possible_groups == 0 || failing_groups == status.groups_size() ||
                        (failing_groups >= possible_groups && !attempt_under_way);
  if (!hopeless) {
    if (outage_->length <= timeouts_.recovery + 2 * timeouts_.load) return absl::OkStatus();
    // The workers that are left may be enough in number, and yet lack the memory to shrink.
    if (cause.empty() || attempt_under_way) cause = DescribeHang(status);
  }
  return absl::UnavailableError(absl::StrCat(
      "the server cannot recover, and has had no ready group for ",
      absl::FormatDuration(absl::Trunc(outage_->length, absl::Seconds(1))), ": ", cause));
}

}  // namespace shardwell
