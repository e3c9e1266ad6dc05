// The Cluster's part in shrinking, growing, resizing and autoscaling.
#include <algorithm>
#include <map>
#include <optional>
#include <string>

#include "base/status.h"
#include "coordinator/cluster/cluster.h"

namespace shardwell {

absl::Status Cluster::Resize(std::optional<int> tensor_parallel_size,
                             std::optional<int> data_parallel_size) {
  RETURN_IF_ERROR(CheckOpen());
  RETURN_IF_ERROR(reloader_.CheckIdle());
  if (reloader_.sleeping()) {
    return absl::FailedPreconditionError("the server is asleep; resize it once it is awake");
  }
  const Sizes sizes{tensor_parallel_size.value_or(resizer_.target().ranks),
                    data_parallel_size.value_or(resizer_.target().groups)};
  // Whoever asks may have freed the memory that some load lacked, so the check forgets such loads.
  std::map<WorkerId, std::optional<MemoryShortage>> forgotten;
  for (auto& [id, member] : roster_) forgotten[id].swap(member.shortage);
  const absl::Status status = resizer_.Check(sizes);
  if (!status.ok() || sizes == resizer_.target()) {
    for (auto& [id, member] : roster_) forgotten[id].swap(member.shortage);
  }
  RETURN_IF_ERROR(status);
  while (groups_.size() < sizes.groups) AddGroup(/*size=*/0);
  resizer_.Begin(sizes);
  Reconcile();
  return absl::OkStatus();
}

// Handles a load that has failed for lack of memory. An error means that the worker must be
// dismissed, since it cannot hold a rank of the cluster's own size.
absl::Status Cluster::OnOutOfMemory(Member& member, const rank::Failure& failure) {
  if (!member.loading() || failure.ticket() != member.ticket) return absl::OkStatus();
  const int size = member.size;
  const std::string message = Printable(failure.message());
  const Sizes settled = resizer_.settled();
  if (const Group* group = member.group;
      group != nullptr && (group->index() < settled.groups || options_.max_groups > 0) &&
      size == options_.RanksOf(group->index(), settled)) {
    return Invalid(message);
  }
  const absl::Status why = absl::ResourceExhaustedError(
      absl::StrCat(member.Name(), " cannot load a rank of size ", size, ": ", message));
  events_.fault(why, /*lasting=*/false);
  member.shortage = {why, size, clock_.now + options_.timeouts.load};
  if (member.last_loaded_size == size) member.last_loaded_size = 0;
  if (member.group != nullptr) member.group->OnOutOfMemory(member, why);
  member.QueueUnload();
  member.held = {};
  if (size == resizer_.target().ranks) resizer_.GiveUp(why);
  return absl::OkStatus();
}

// Takes the next steps of a resize, and adds, removes, shrinks and grows groups.
void Cluster::AdjustSizes() {
  // The workers of `serve` are all on their way, and it stops if one of them cannot start.
  if (state_ == State::kStarting && options_.own_spares) return;
  if (state_ == State::kStopping && dispatcher_.open_sequences() == 0) return;
  if (state_ == State::kOpen || resizer_.going_back()) resizer_.Advance();
  if (!draining() && !resizer_.resizing()) autoscaler_.Adjust(resizer_.target());
  const int groups = resizer_.target().groups;
  elasticity_.Shrink(groups, draining());
  if (state_ == State::kOpen && !resizer_.resizing()) elasticity_.Grow(groups);
  if (resizer_.resizing() || std::ranges::any_of(groups_, &Group::reloading_by_plan)) {
    dispatcher_.RenewPatience();
  }
  dispatcher_.HoldRequestsBeyond(draining() ? std::nullopt : resizer_.old_pool_tokens());
  if (state_ == State::kOpen) UnloadUselessSlices();
}

// A spare may come with a slice of a size that no group has any more. That would never be used, and
// may be in the way of the ranks on its host.
void Cluster::UnloadUselessSlices() {
  for (Member* spare : roster_.Spares()) {
    const int size = spare->held.size;
    const auto could_use = [size](const Group& group) {
      return group.size() == size || group.full_size() == size;
    };
    if (size != 0 && spare->preloads_for == nullptr && std::ranges::none_of(groups_, could_use)) {
      spare->QueueUnload();
    }
  }
}

}  // namespace shardwell
