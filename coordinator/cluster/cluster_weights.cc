// The Cluster's part in what a trainer asks of it: new weights, sleep, and an empty prefix cache.
#include <utility>

#include "base/host.h"
#include "base/status.h"
#include "coordinator/cluster/cluster.h"

namespace shardwell {

absl::Status Cluster::CheckOpen() const {
  if (state_ == State::kOpen) return absl::OkStatus();
  if (state_ > State::kOpen) return ShuttingDown();
  return absl::UnavailableError("the server is still starting; try again once it is ready");
}

absl::Status Cluster::CheckMayReload() const {
  RETURN_IF_ERROR(CheckOpen());
  if (resizer_.resizing()) {
    return absl::FailedPreconditionError("a resize is under way; try again when it has ended");
  }
  return reloader_.CheckIdle();
}

void Cluster::UpdateWeights(NewWeights weights, Done done) {
  if (const absl::Status status = CheckMayReload(); !status.ok()) return done(status);
  reloader_.UpdateWeights(std::move(weights), std::move(done));
  Reconcile();
}

void Cluster::Sleep(Done done) {
  if (const absl::Status status = CheckMayReload(); !status.ok()) return done(status);
  reloader_.Sleep(std::move(done));
  Reconcile();
}

void Cluster::WakeUp(Done done) {
  if (const absl::Status status = CheckMayReload(); !status.ok()) return done(status);
  reloader_.WakeUp(std::move(done));
  Reconcile();
}

// Other servers may share the store, so nothing is deleted there. With another salt, no later
// request has the key of any block that exists now.
absl::Status Cluster::ResetPrefixCache() {
  RETURN_IF_ERROR(CheckOpen());
  reset_salt_ = RandomId();
  for (const Group& group : groups_) {
    if (group.epoch() != nullptr) group.scheduler().EvictCachedPages();
  }
  return absl::OkStatus();
}

// The salt of a reset has a fixed length, so no two salts of clients become equal behind it.
void Cluster::AddResetSalt(std::vector<SequenceSpec>& sequences) const {
  if (reset_salt_.empty()) return;
  PrefixScope scope = sequences[0].tokens.scope();
  scope.salt.insert(0, reset_salt_);
  const SequenceTokens prompt(sequences[0].tokens.prompt(), std::move(scope));
  for (SequenceSpec& spec : sequences) {
    SequenceTokens tokens = prompt;
    for (const TokenId token : spec.tokens.output()) tokens.Append(token);
    spec.tokens = std::move(tokens);
  }
}

}  // namespace shardwell
