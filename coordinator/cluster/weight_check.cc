#include "coordinator/cluster/weight_check.h"

#include <algorithm>
#include <utility>

#include "base/status.h"

namespace shardwell {
namespace {

bool IsChecker(const Member& member) {
  return member.prepared && !member.dismissed_at &&
         (member.verified || !member.fingerprint.empty());
}

}  // namespace

void WeightCheck::Begin(const std::string& model, const std::string& revision) {
  request_.set_model(model);
  request_.set_revision(revision);
  AskAll();
}

Members WeightCheck::Checkers() const {
  Members checkers;
  for (auto& [id, member] : roster_) {
    if (IsChecker(member)) checkers.push_back(&member);
  }
  return checkers;
}

void WeightCheck::AskAll() {
  request_.set_check(request_.check() + 1);
  answers_.clear();
  const Members checkers = Checkers();
  const auto parts = static_cast<int>(checkers.size());
  for (int part = 0; part < parts; ++part) Ask(*checkers[part], part, parts);
}

void WeightCheck::Ask(const Member& member, int part, int parts) {
  answers_[member.id] = {.reads_values = parts > 0};
  rank::CoordinatorMessage message;
  rank::CheckWeights& request = *message.mutable_check_weights() = request_;
  request.set_part(part);
  request.set_parts(parts);
  member.Send(std::move(message));
}

// Returns whether a worker has gone before it had read its part of the values, or all the readers
// have gone, so that nothing shows the later workers to have the files that were read.
bool WeightCheck::LeavesValuesUnread() const {
  bool has_reader = false;
  for (const auto& [id, answer] : answers_) {
    if (!answer.reads_values) continue;
    if (const Member* member = roster_.Find(id); member != nullptr && IsChecker(*member)) {
      has_reader = true;
    } else if (!answer.checked || !answer.checked->error().empty()) {
      return true;
    }
  }
  return !has_reader;
}

absl::StatusOr<bool> WeightCheck::Advance() {
  const Members checkers = Checkers();
  if (checkers.empty()) return false;
  if (LeavesValuesUnread()) AskAll();
  bool all_answered = true;
  for (const Member* member : checkers) {
    if (!answers_.contains(member->id)) Ask(*member, /*part=*/0, /*parts=*/0);
    const std::optional<rank::WeightsChecked>& checked = answers_[member->id].checked;
    if (checked && !checked->error().empty()) {
      return Invalid(member->Name(), ": ", Printable(checked->error()));
    }
    all_answered &= checked.has_value();
  }
  if (!all_answered) return false;
  return Compare(checkers);
}

// Returns whether the checkers, which have all answered, are known to have the same checkpoint.
absl::StatusOr<bool> WeightCheck::Compare(const Members& checkers) const {
  bool known = true;
  for (const Member* member : checkers) {
    const Answer& first = answers_.at(checkers[0]->id);
    const Answer& own = answers_.at(member->id);
    if (own.checked->files() == first.checked->files()) continue;
    if (own.fingerprint.empty() || first.fingerprint.empty()) {
      known = false;
    } else if (own.fingerprint != first.fingerprint) {
      return Invalid(member->Name(), " finds other weights there than ", checkers[0]->Name(),
                     "; give every host the same checkpoint");
    }
  }
  return known;
}

void WeightCheck::Close() {
  answers_.clear();
  rank::CoordinatorMessage message;
  message.mutable_check_weights();
  for (const auto& [id, member] : roster_) {
    if (member.prepared && !member.dismissed_at) member.Send(message);
  }
}

WeightCheck::Answer* WeightCheck::AnswerOf(const Member& member, uint64_t check) {
  const auto it = answers_.find(member.id);
  return it != answers_.end() && check == request_.check() ? &it->second : nullptr;
}

void WeightCheck::OnChecked(const Member& member, const rank::WeightsChecked& checked) {
  if (Answer* answer = AnswerOf(member, checked.check())) answer->checked = checked;
}

void WeightCheck::OnFingerprint(const Member& member, const rank::Fingerprint& fingerprint) {
  if (Answer* answer = AnswerOf(member, fingerprint.check())) {
    answer->fingerprint = fingerprint.weights();
  }
}

bool WeightCheck::Adopt(Member& member) const {
  if (!IsChecker(member)) return false;
  const Answer& answer = answers_.at(member.id);
  member.prepared->set_files(answer.checked->files());
  member.fingerprint = answer.fingerprint;
  member.weights_check = request_.check();
  member.held = {};
  rank::CoordinatorMessage message;
  message.mutable_use_weights()->set_check(request_.check());
  member.Send(std::move(message));
  return true;
}

bool WeightCheck::OldFilesChanged() const {
  return OldFilesAreGone() || std::ranges::any_of(answers_, [](const auto& entry) {
           return entry.second.checked && entry.second.checked->old_files_changed();
         });
}

bool WeightCheck::OldFilesAreGone() const {
  return std::ranges::all_of(Checkers(), [this](const Member* member) {
    return !member->verified || answers_.at(member->id).checked->old_files_changed();
  });
}

}  // namespace shardwell
