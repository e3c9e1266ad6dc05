#ifndef SHARDWELL_WORKER_WORKER_H_
#define SHARDWELL_WORKER_WORKER_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "base/task_queue.h"
#include "kernels/collective.h"
#include "proto/rank.pb.h"
#include "worker/peer_network.h"
#include "worker/rank.h"

namespace shardwell {

struct WorkerOptions {
  DeviceOptions device;
  bool no_shared_memory = false;
  std::string advertise_address;  // Empty for the one that the coordinator sees.
};

// A worker's side of the rank protocol, apart from its transport. Loading, joining and steps run in
// order on one thread; restores and aborts take effect as they arrive.
class Worker {
 public:
  // `send` must not block.
  Worker(WorkerOptions options, Rank::Send send);

  rank::WorkerMessage Registration() const;

  // One thread calls these two. Shutdown is the transport's to handle.
  void Handle(rank::CoordinatorMessage message);
  // Leaves the collective, and finishes the saves. Returns false if some are left at `deadline`.
  bool Finish(absl::Time deadline);

 private:
  absl::Status Load(const rank::Assign& assign);
  absl::Status SendUniqueId(uint64_t epoch);
  absl::StatusOr<std::unique_ptr<Collective>> Connect(const rank::Join& join);
  absl::Status Join(const rank::Join& join);
  absl::Status Step(const rank::StepPlan& plan);
  void Abort(uint64_t epoch);
  void ReportFailure(uint64_t epoch, const absl::Status& status);

  const WorkerOptions options_;
  const Rank::Send send_;
  // Written by Load, before loaded_.
  ExchangeOptions place_;
  std::unique_ptr<PeerNetwork> network_;
  std::unique_ptr<Rank> rank_;
  std::atomic<bool> loaded_ = false;

  absl::Mutex mutex_;
  uint64_t ended_epoch_ ABSL_GUARDED_BY(mutex_) = 0;
  std::shared_ptr<Collective> collective_ ABSL_GUARDED_BY(mutex_);  // Null between epochs.
  TaskQueue executor_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_WORKER_H_
