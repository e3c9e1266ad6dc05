// Decides what a worker's readiness probe answers.
#ifndef SHARDWELL_WORKER_READINESS_H_
#define SHARDWELL_WORKER_READINESS_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <utility>

#include "absl/synchronization/mutex.h"
#include "proto/rank.pb.h"

namespace shardwell {

// Watches the messages of one stream to the coordinator. A spare is ready once it has sent its
// checkpoint's fingerprint, and a worker that has been given a rank is ready once it has loaded it.
// Readiness does not depend on the other ranks, so a rolling update can proceed while a group has
// two builds. Thread-safe.
class Readiness {
 public:
  // This is called, under a lock, whenever readiness changes. A worker starts as not ready. The
  // function may be null.
  using OnChange = std::function<void(bool ready)>;

  explicit Readiness(OnChange on_change) : on_change_(std::move(on_change)) {}

  void OnSent(const rank::WorkerMessage& message);
  void OnReceived(const rank::CoordinatorMessage& message);
  // Notes that the stream has ended. The worker is never ready on it again.
  void OnEnd();

 private:
  void Update() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const OnChange on_change_;
  absl::Mutex mutex_;
  bool fingerprint_sent_ ABSL_GUARDED_BY(mutex_) = false;
  // The tickets of the last Seat that was received, unless an Unload came after it, and of the last
  // Loaded that was sent.
  std::optional<uint64_t> seat_ticket_ ABSL_GUARDED_BY(mutex_);
  std::optional<uint64_t> loaded_ticket_ ABSL_GUARDED_BY(mutex_);
  bool ended_ ABSL_GUARDED_BY(mutex_) = false;
  bool ready_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_READINESS_H_
