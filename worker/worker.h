// A worker's side of the rank protocol, apart from its transport and heartbeats. Preparing,
// loading, joining and steps run in order on one thread; restores, masks and aborts take effect as
// they arrive.
#ifndef SHARDWELL_WORKER_WORKER_H_
#define SHARDWELL_WORKER_WORKER_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "base/net/trust.h"
#include "base/rank_timing.h"
#include "base/task_queue.h"
#include "kernels/collective.h"
#include "proto/rank.pb.h"
#include "worker/collective/rendezvous.h"
#include "worker/standby.h"

namespace shardwell {

struct WorkerOptions {
  DeviceOptions device;
  bool no_shared_memory = false;
  std::string advertise_address;  // Empty for the one that the coordinator sees.
  Trust trust;
};

// One thread calls it.
class Worker {
 public:
  explicit Worker(WorkerOptions options);
  ~Worker() { EndEpoch(); }

  // Registers on a new stream. `send` must not block, and may be called long after the stream has
  // ended.
  void Connect(Rank::Send send);
  // All but Dismiss. An error means that the stream must be dropped.
  absl::Status Handle(rank::CoordinatorMessage message);
  // Leaves the epoch, and keeps the weights. Returns false if a step is stuck.
  bool Disconnect();

  // Follows Disconnect. Returns false if some are left at `deadline`.
  bool FlushSaves(absl::Time deadline);

 private:
  // This worker's part in one epoch.
  struct Epoch {
    uint64_t number = 0;
    Rank::Send send;
    std::unique_ptr<MaskMailbox> masks;
    // The rest is under the worker's mutex.
    bool ended = false;
    std::shared_ptr<Collective> collective;
    Rank* rank = nullptr;  // Set once it has joined.
  };
  using EpochPtr = std::shared_ptr<Epoch>;

  absl::Duration patience() const {
    return kWorkerPatience * absl::Milliseconds(step_timeout_ms_.load());
  }

  void Post(absl::AnyInvocable<void()> task);
  void PostOrQuit(absl::AnyInvocable<absl::Status()> task);
  void PostInEpoch(uint64_t number, absl::AnyInvocable<absl::Status(Epoch&)> task);
  void BeginEpoch(uint64_t number);
  void Restore(rank::Restore restore, bool prefetch);
  void FailEpoch(Epoch& epoch, const absl::Status& why);
  void EndEpoch();
  void Relay(rank::WorkerMessage message);

  // On the executor.
  absl::Status Prepare(const rank::Welcome& welcome, const Rank::Send& send);
  absl::Status Load(const rank::Seat& seat, const Rank::Send& send);
  absl::Status PrepareNccl(bool one_host);
  absl::Status SendUniqueId(bool one_host, const Epoch& epoch);
  absl::Status Join(const rank::Join& join, Epoch& epoch);
  absl::Status Step(const rank::StepPlan& plan, Epoch& epoch);
  void Leave(Epoch& epoch);

  const WorkerOptions options_;
  EpochPtr epoch_;  // Null between epochs.
  std::atomic<int> queued_ = 0;
  std::atomic<int64_t> step_timeout_ms_ = 0;
  std::atomic<bool> has_slice_ = false;

  absl::Mutex mutex_;
  int leaving_ ABSL_GUARDED_BY(mutex_) = 0;  // Epochs that have ended, and are yet to be left.

  absl::Mutex relay_mutex_ ABSL_ACQUIRED_AFTER(mutex_);
  Rank::Send send_;  // Written under relay_mutex_, by the one thread that reads it without.
  std::optional<rank::WorkerMessage> store_status_ ABSL_GUARDED_BY(relay_mutex_);

  // The executor's.
  Rendezvous rendezvous_;
  Standby standby_;
  absl::Status broken_;

  TaskQueue executor_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_WORKER_H_
