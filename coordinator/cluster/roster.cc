#include "coordinator/cluster/roster.h"

#include <algorithm>
#include <utility>

#include "base/status.h"

namespace shardwell {

Member& Roster::Add(WorkerId id, Link link, rank::Register registration) {
  registration.set_host(Printable(registration.host()));
  registration.set_build(Printable(registration.build()));
  return members_[id] = {
             .id = id, .link = std::move(link), .registration = std::move(registration)};
}

Member* Roster::Find(WorkerId id) {
  const auto it = members_.find(id);
  return it == members_.end() ? nullptr : &it->second;
}

// With no fingerprint, and no worker left to give one, there is nothing to compare with.
bool Roster::HasReference() const {
  return reference_ && ((served_ && !reference_->weights.empty()) ||
                        std::ranges::any_of(members_, [](const auto& entry) {
                          return entry.second.verified && !entry.second.dismissed_at;
                        }));
}

absl::Status Roster::Verify(Member& member) {
  if (!member.prepared) return absl::OkStatus();
  if (!member.verified && !HasReference()) reference_ = {member.Name(), member.prepared->files()};
  std::string& weights = reference_->weights;
  const bool same_files = member.prepared->files() == reference_->files;
  if (same_files && weights.empty()) weights = member.weights;
  const bool comparable = !weights.empty() && !member.weights.empty();
  if (comparable && member.weights != weights) {
    constexpr size_t kDigits = 12;
    return Invalid("its weights (fingerprint ", Printable(member.weights.substr(0, kDigits)),
                   ") are not the cluster's (", Printable(weights.substr(0, kDigits)),
                   ", first seen on ", reference_->worker,
                   "); give every host the same checkpoint");
  }
  member.verified = same_files || comparable;
  return absl::OkStatus();
}

}  // namespace shardwell
