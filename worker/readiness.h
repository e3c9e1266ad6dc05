#ifndef SHARDWELL_WORKER_READINESS_H_
#define SHARDWELL_WORKER_READINESS_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <utility>

#include "absl/synchronization/mutex.h"
#include "proto/rank.pb.h"

namespace shardwell {

// Tells from one stream's messages whether a worker is of use to its coordinator: as a spare whose
// checkpoint is hashed, or with its rank loaded. That does not depend on the other ranks, so a
// rolling update can pass through a group that has two builds. Thread-safe.
class Readiness {
 public:
  // Called at each change, from false at first. It may be null.
  using OnChange = std::function<void(bool ready)>;

  explicit Readiness(OnChange on_change) : on_change_(std::move(on_change)) {}

  void OnSent(const rank::WorkerMessage& message);
  void OnReceived(const rank::CoordinatorMessage& message);
  // It is never ready after this.
  void OnEnd();

 private:
  void Update() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const OnChange on_change_;
  absl::Mutex mutex_;
  bool hashed_ ABSL_GUARDED_BY(mutex_) = false;
  std::optional<uint64_t> seat_ticket_ ABSL_GUARDED_BY(mutex_);
  std::optional<uint64_t> loaded_ticket_ ABSL_GUARDED_BY(mutex_);
  bool ended_ ABSL_GUARDED_BY(mutex_) = false;
  bool ready_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_READINESS_H_
