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

Members Roster::Spares() {
  Members spares;
  for (auto& [id, member] : members_) {
    if (member.IsSpare()) spares.push_back(&member);
  }
  return spares;
}

bool Roster::HasVerifiedWorker() const {
  return std::ranges::any_of(members_, [](const auto& entry) {
    return entry.second.verified && !entry.second.dismissed_at;
  });
}

absl::Status Roster::Verify(Member& member, bool are_immutable) {
  if (!member.prepared) return absl::OkStatus();
  // Weights that are kept bind even if nobody has hashed them, since a folder may hold others by
  // now, which must not serve under their version.
  const bool is_kept =
      reference_ && reference_->kept && !(are_immutable && reference_->fingerprint.empty());
  const bool is_bound = member.verified || is_kept || (reference_ && HasVerifiedWorker());
  if (!is_bound) reference_ = {member.Name(), member.prepared->files()};
  std::string& expected = reference_->fingerprint;
  const bool same_files = member.prepared->files() == reference_->files;
  if (same_files && expected.empty()) expected = member.fingerprint;
  const bool comparable = !expected.empty() && !member.fingerprint.empty();
  if (comparable && member.fingerprint != expected) {
    constexpr size_t kDigits = 12;
    return Invalid("its weights (fingerprint ", Printable(member.fingerprint.substr(0, kDigits)),
                   ") are not the cluster's (", Printable(expected.substr(0, kDigits)),
                   ", first seen on ", reference_->worker,
                   "); give every host the same checkpoint");
  }
  const bool verified = same_files || comparable;
  if (verified && !member.verified && last_setback_) last_setback_->refusing = false;
  member.verified = verified;
  return absl::OkStatus();
}

void Roster::KeepWeights() {
  if (reference_) reference_->kept = true;
}

void Roster::NoteSetback(std::string_view description, absl::Time now, bool refused) {
  const bool was_refusing = last_setback_ && last_setback_->refusing;
  last_setback_ = {Printable(description), now, refused || was_refusing};
}

}  // namespace shardwell
