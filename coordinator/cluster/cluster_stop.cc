// The Cluster's part in stopping: of one worker that has asked to, and of the whole server.
#include <algorithm>

#include "coordinator/cluster/cluster.h"

namespace shardwell {
namespace {

// The time beyond the shutdown timeout that the last saves get to reach the ranks.
constexpr absl::Duration kMaxTimeToSendSaves = absl::Seconds(5);

}  // namespace

// Takes the next step in letting a worker go that has asked to stop.
void Cluster::LetGo(Member& member) {
  if (MustKeepServing(member)) {
    if (!member.group->accepts_requests() &&
        std::ranges::any_of(groups_, &Group::accepts_requests)) {
      dispatcher_.Evacuate(*member.group);
    }
    return;
  }
  Unseat(member, absl::OkStatus(), /*lasting=*/false);
  if (!HoldsWantedBlocks(member)) Dismiss(member, absl::OkStatus(), rank::Dismiss::EXIT);
}

// Returns whether a worker that has asked to stop, and has no seat, must stay so that the requests
// which it had can fetch their blocks.
bool Cluster::HoldsWantedBlocks(const Member& member) const {
  const auto will_fetch = [](const Group& g) { return g.accepts_requests() || g.starting(); };
  return clock_.now < *member.serves_until && directory_.HasBlocksOf(member.id) &&
         std::ranges::any_of(groups_, will_fetch) &&
         dispatcher_.HasRequestsInTransit(member.idle_since);
}

// Returns whether a worker that has asked to stop must keep its seat. Until its time is up, a rank
// serves on while its successor loads, while it has streams that no other group could take, or
// while it puts their blocks into its host tier for another group.
bool Cluster::MustKeepServing(const Member& member) const {
  const Group* group = member.group;
  if (group == nullptr || group->epoch() == nullptr || clock_.now >= *member.serves_until ||
      group->seats()[member.rank].holder != &member) {
    return false;
  }
  // A group with a leaving rank accepts requests only if that rank has a successor.
  if (group->accepts_requests()) return true;
  return !group->scheduler().idle() && (directory_.HasBlocksOf(member.id) ||
                                        std::ranges::none_of(groups_, &Group::accepts_requests));
}

void Cluster::Drain() {
  if (state_ >= State::kDraining) return;
  state_ = state_ == State::kOpen ? State::kDraining : State::kStopping;
  drain_until_ = clock_.now + options_.timeouts.shutdown;
  Reconcile();
}

void Cluster::Stop() {
  Drain();
  if (state_ != State::kDraining) return;
  state_ = State::kStopping;
  Reconcile();
}

// While stopping, fails the requests that have outlasted the shutdown timeout. Once none is open
// and the ranks have exported their last saves, it dismisses the workers.
void Cluster::AdvanceStop() {
  if (clock_.now >= drain_until_) dispatcher_.FailAll(ShuttingDown());
  dispatcher_.PlaceRequests();
  const auto is_busy = [](const Group& g) {
    return g.epoch() != nullptr && !g.epoch()->scheduler().idle();
  };
  if (dispatcher_.open_sequences() > 0 ||
      (std::ranges::any_of(groups_, is_busy) && clock_.now < drain_until_ + kMaxTimeToSendSaves)) {
    return;
  }
  state_ = State::kClosing;
  reloader_.Abandon(ShuttingDown());
  for (auto& [id, member] : roster_) {
    Dismiss(member, absl::OkStatus(),
            options_.own_spares ? rank::Dismiss::EXIT : rank::Dismiss::WAIT);
  }
}

}  // namespace shardwell
