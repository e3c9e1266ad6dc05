// How a Group hears of its ranks' self-checks, and switches a GPU feature off for all of them.
#include <utility>

#include "base/status.h"
#include "coordinator/cluster/group.h"

namespace shardwell {

absl::Status Group::OnFeatureCheck(Member& member, const rank::FeatureCheck& check) {
  ASSIGN_OR_RETURN(const GpuFeature feature, ParseGpuFeature(check.feature()));
  const bool was_checking = member.check.has_value();
  member.check.reset();
  if (check.state() == rank::FeatureCheck::STARTED) {
    member.check = {feature, clock_.now};
  } else if (check.state() == rank::FeatureCheck::FAILED) {
    SwitchOff(feature, member, Printable(check.reason()));
  } else if (check.state() == rank::FeatureCheck::SUSPECT && was_checking) {
    Suspect(feature, member, Printable(check.reason()));
  }
  return absl::OkStatus();
}

void Group::SwitchOff(GpuFeature feature, const Member& witness, std::string_view why) {
  std::string reason = absl::StrCat("rank ", witness.rank, ", ", witness.Name(), ": ", why);
  const absl::Status warning = absl::InternalError(absl::StrCat(
      "the GPU feature ", NameOf(feature), " failed its self-check, and is switched off (", reason,
      "); answers stay right, but may be slower. Please report this line"));
  if (!switches_.SwitchOff(feature, std::move(reason))) return;
  events_.switched_off(*this, warning);
  SeatAllAgain();
}

void Group::Suspect(GpuFeature feature, const Member& witness, std::string_view why) {
  // The other ranks will notice the same failure, and it counts only once.
  for (Member* member : Members()) member->check.reset();
  if (switches_.SuspectAgain(feature)) {
    SwitchOff(feature, witness, absl::StrCat(why, ", for the second time"));
  } else if (epoch_ == nullptr) {
    // Joining begins anew. If the group is ready, only a successor was lost, and it serves on.
    SeatAllAgain();
  }
}

// The rank that has been checking for longest is the one that the others may be waiting for.
Member* Group::SwitchOffHungFeature() {
  Member* hung = nullptr;
  absl::Time earliest = clock_.now - options_.timeouts.step;
  for (Member* member : Members()) {
    if (!member->check || member->check->since >= earliest) continue;
    hung = member;
    earliest = member->check->since;
  }
  if (hung == nullptr) return nullptr;
  const GpuFeature feature = std::exchange(hung->check, std::nullopt).value().feature;
  for (Member* member : Members()) {
    if (member->check && member->check->feature != feature) member->check->since = clock_.now;
  }
  SwitchOff(feature, *hung,
            absl::StrCat("it hung for ", absl::FormatDuration(options_.timeouts.step)));
  return hung;
}

// A rank keeps its weights, and answers at once.
void Group::SeatAllAgain() {
  EndEpoch(absl::OkStatus());
  for (Member* member : Members()) SendSeat(*member);
}

}  // namespace shardwell
