#include "worker/readiness.h"

namespace shardwell {

void Readiness::OnSent(const rank::WorkerMessage& message) {
  if (!message.has_fingerprint() && !message.has_loaded()) return;
  const absl::MutexLock lock(mutex_);
  if (message.has_loaded()) {
    loaded_ticket_ = message.loaded().ticket();
  } else {
    fingerprint_sent_ = true;
  }
  Update();
}

void Readiness::OnReceived(const rank::CoordinatorMessage& message) {
  if (message.has_dismiss()) return OnEnd();
  if (!message.has_seat() && !message.has_unload()) return;
  const absl::MutexLock lock(mutex_);
  seat_ticket_ = message.has_seat() ? std::optional(message.seat().ticket()) : std::nullopt;
  Update();
}

void Readiness::OnEnd() {
  const absl::MutexLock lock(mutex_);
  ended_ = true;
  Update();
}

void Readiness::Update() {
  const bool ready = !ended_ && (seat_ticket_ ? loaded_ticket_ == seat_ticket_ : fingerprint_sent_);
  if (ready == ready_) return;
  ready_ = ready;
  if (on_change_) on_change_(ready);
}

}  // namespace shardwell
