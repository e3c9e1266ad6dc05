// How a Group changes its size. The decisions to do so are in elasticity.h and resizer.h.
#include <algorithm>

#include "absl/log/check.h"
#include "coordinator/cluster/group.h"

namespace shardwell {

Members ArrangeByRank(const Members& members, int size) {
  Members ranks(size);
  Members others;
  for (Member* member : members) {
    const auto [rank, held_size] = member->held;
    if (held_size == size && rank >= 0 && rank < size && ranks[rank] == nullptr) {
      ranks[rank] = member;
    } else {
      others.push_back(member);
    }
  }
  auto next = others.begin();
  for (Member*& member : ranks) {
    if (member == nullptr && next != others.end()) member = *next++;
  }
  return ranks;
}

Members Group::StayingHolders() const {
  Members holders;
  for (const Seat& seat : seats_) {
    if (seat.holder != nullptr && !seat.holder->serves_until) holders.push_back(seat.holder);
  }
  return holders;
}

void Group::Reform(const Members& ranks, Change change) {
  CHECK_LE(ranks.size(), full_size_);
  EndEpoch(absl::OkStatus());
  if (vacancies() == 0) incomplete_since_ = clock_.now;
  // Workers from elsewhere may be confined to their host, even by an earlier coordinator.
  const auto is_own = [this](const Member* m) { return m != nullptr && m->group == this; };
  if (std::ranges::none_of(ranks, is_own)) spans_hosts_ = false;
  for (Member* member : HoldersAndSuccessors()) {
    MakeSpare(*member);
    member->QueueUnload();
  }
  seats_.assign(ranks.size(), {});
  for (int rank = 0; rank < size(); ++rank) {
    if (ranks[rank] != nullptr) Add(*ranks[rank], rank);
  }
  unexplained_fault_ = absl::OkStatus();
  next_attempt_at_ = absl::InfinitePast();
  change_ = change;
  failed_starts_ = 0;
}

void Group::Resize(const Members& ranks) {
  full_size_ = static_cast<int>(ranks.size());
  if (!std::ranges::equal(ranks, seats_, {}, {}, &Seat::holder)) Reform(ranks, Change::kPlanned);
}

void Group::SetFullSize(int full_size) {
  full_size_ = full_size;
  if (size() > full_size || AnyHolder() == nullptr) {
    Reform(ArrangeByRank(StayingHolders(), full_size), Change::kPlanned);
  }
  if (full_size == 0) failed_at_.reset();
}

void Group::WaitAtFullSize() {
  Reform(ArrangeByRank(StayingHolders(), full_size_), Change::kForced);
}

std::optional<int64_t> Group::ProvenMemory() const {
  const auto it = served_sizes_.find(full_size_);
  if (it == served_sizes_.end()) return std::nullopt;
  return it->second;
}

void Group::Preload(Member& spare, RankSlice slice) {
  if (spare.preloads_for == this && RankSlice{spare.rank, spare.size} == slice) return;
  spare.preloads_for = this;
  spare.QueueSeat(slice, switches_.disabled(), clock_.now);
}

void Group::RemovePreloader(Member& spare, const absl::Status& fault) {
  BlameCheckForLoss(spare, fault);
  spare.QueueUnload();
}

void Group::OnOutOfMemory(Member& member, const absl::Status& why) {
  history_.set_last_failure(why.message());
  const bool was_holder = seats_[member.rank].holder == &member;
  Remove(member);
  if (was_holder && size() < full_size_) WaitAtFullSize();
}

}  // namespace shardwell
