// How a Group follows its ranks' self-checks, and switches a GPU feature off for all of them.
#include <utility>

#include "base/status.h"
#include "coordinator/cluster/group.h"

namespace shardwell {

// Returns all the workers that run self-checks for the group.
Members Group::MembersAndPreloaders() const {
  Members members = HoldersAndSuccessors();
  const Members preloaders = events_.preloaders(*this);
  members.insert(members.end(), preloaders.begin(), preloaders.end());
  return members;
}

absl::Status Group::OnFeatureCheck(Member& member, const rank::FeatureCheck& check) {
  ASSIGN_OR_RETURN(const GpuFeature feature, ParseGpuFeature(check.feature()));
  const bool was_checking = member.check.has_value();
  member.check.reset();
  if (check.state() == rank::FeatureCheck::STARTED) {
    member.check = {feature, clock_.now};
  } else if (check.state() == rank::FeatureCheck::FAILED) {
    SwitchOffFeature(feature, member, Printable(check.reason()));
  } else if (check.state() == rank::FeatureCheck::SUSPECT && was_checking) {
    SuspectFeature(feature, member, Printable(check.reason()));
  }
  return absl::OkStatus();
}

// Switches a feature off for the whole group, unless it is off already.
void Group::SwitchOffFeature(GpuFeature feature, const Member& reporter, std::string_view why) {
  std::string reason = absl::StrCat("rank ", reporter.rank, ", ", reporter.Name(), ": ", why);
  const absl::Status warning = absl::InternalError(absl::StrCat(
      "the GPU feature ", NameOf(feature), " failed its self-check, and is switched off (", reason,
      "); answers stay right, but may be slower. Please report this line"));
  if (!switches_.SwitchOff(feature, std::move(reason))) return;
  events_.warning(*this, warning);
  ResendSeats();
}

// Handles a failure during a feature's check that may have had another cause. The first time, the
// ranks try again. The second time, the feature is switched off.
void Group::SuspectFeature(GpuFeature feature, const Member& reporter, std::string_view why) {
  // The other ranks will notice the same failure, and it counts only once.
  for (Member* member : MembersAndPreloaders()) member->check.reset();
  if (switches_.SuspectAgain(feature)) {
    SwitchOffFeature(feature, reporter, absl::StrCat(why, ", for the second time"));
  } else if (epoch_ == nullptr) {
    // Joining begins anew. If the group is ready, no holder was lost, and it serves on.
    ResendSeats();
  }
}

void Group::BlameCheckForLoss(const Member& member, const absl::Status& fault) {
  if (member.check && !fault.ok()) {
    SuspectFeature(member.check->feature, member, "it was lost meanwhile");
  }
}

Member* Group::SwitchOffHungFeature() {
  // The rank that has been checking for longest is the one that the others may be waiting for.
  Member* hung = nullptr;
  absl::Time earliest = clock_.now - options_.timeouts.step;
  for (Member* member : MembersAndPreloaders()) {
    if (!member->check || member->check->since >= earliest) continue;
    hung = member;
    earliest = member->check->since;
  }
  if (hung == nullptr) return nullptr;
  const GpuFeature feature = hung->check->feature;
  hung->check.reset();
  // Checks of other features may only have waited for the hung rank, so their time starts again.
  for (Member* member : MembersAndPreloaders()) {
    if (member->check && member->check->feature != feature) member->check->since = clock_.now;
  }
  SwitchOffFeature(feature, *hung,
                   absl::StrCat("it hung for ", absl::FormatDuration(options_.timeouts.step)));
  return hung;
}

// Ends the epoch, and gives every member its seat again with the present list of disabled features.
// A rank that still has its weights answers at once.
void Group::ResendSeats() {
  EndEpoch(absl::OkStatus());
  for (Member* member : MembersAndPreloaders()) {
    member->QueueSeat({member->rank, member->size}, switches_.disabled(), clock_.now);
  }
}

}  // namespace shardwell
