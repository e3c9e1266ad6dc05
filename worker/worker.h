// A worker's side of the rank protocol, apart from its transport and heartbeats, which are in
// worker_client.h.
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
#include "worker/adapter_receiver.h"
#include "worker/collective/rendezvous.h"
#include "worker/rank_loader.h"

namespace shardwell {

struct WorkerOptions {
  DeviceOptions device;
  bool no_shared_memory = false;  // Makes CPU ranks use gRPC even when they share a host.
  // The address at which other ranks reach this one. If it is empty, the address that the
  // coordinator sees is used.
  std::string advertise_address;
  std::string placement_group;  // This is as in rank::Register.
  Trust trust;
};

// Acts on the coordinator's messages. Preparing, loading, joining and steps run in order on an
// executor thread that the worker owns. Restores, masks, the chunks of adapters and aborts take
// effect as they arrive. One thread must make all calls.
class Worker {
 public:
  explicit Worker(WorkerOptions options);
  ~Worker() { EndEpoch(); }

  // Registers on a new stream. `send` must not block, and may be called long after the stream has
  // ended.
  void Connect(Rank::Send send);
  // Handles any message but Dismiss, without waiting for the work. An error means that the caller
  // must drop the stream.
  absl::Status Handle(rank::CoordinatorMessage message);
  // Leaves the epoch, and keeps the weights. Returns false if a step is stuck.
  bool Disconnect();

  // Writes the queued saves, and returns false if some are left at `deadline`. Call it after
  // Disconnect.
  bool FlushSaves(absl::Time deadline);

 private:
  // This worker's part in one epoch.
  struct Epoch {
    uint64_t number = 0;
    Rank::Send send;  // Sends on the stream on which the epoch began.
    std::unique_ptr<MaskMailbox> masks;
    AdapterReceiver adapters;  // The executor does not use it.
    // The fields from here on are guarded by the worker's mutex_.
    bool ended = false;
    std::shared_ptr<Collective> collective;
    Rank* rank = nullptr;  // Null until the rank has joined the collective and warmed up.
  };
  using EpochPtr = std::shared_ptr<Epoch>;

  // Returns how long to wait for other ranks, for token masks, or for a step to end. It is longer
  // than the coordinator's step timeout, because only the coordinator can tell who is to blame.
  absl::Duration wait_timeout() const {
    return kWorkerTimeoutFactor * absl::Milliseconds(step_timeout_ms_.load());
  }

  // The first handles a message that decides what the worker holds, or else returns false. The
  // second handles all others.
  bool HandleSetup(const rank::CoordinatorMessage& message);
  void HandleInEpoch(rank::CoordinatorMessage message);

  // Queues a task on the executor.
  void Post(absl::AnyInvocable<void()> task);
  // Queues a task that prepares or loads. If it fails, the coordinator dismisses this worker, or
  // after ABORTED has it restart. `ticket` is that of the Seat, if the task loads.
  void PostSetupTask(absl::AnyInvocable<absl::Status()> task, uint64_t ticket = 0);
  // Queues a task of epoch `number`, and begins that epoch if this is its first message. If the
  // task fails, so does the epoch.
  void PostInEpoch(uint64_t number, absl::AnyInvocable<absl::Status(Epoch&)> task);
  void DropExpiredBlocks();
  void BeginEpoch(uint64_t number);
  void Restore(rank::Restore restore, bool prefetch);
  void ExpectAdapter(const rank::LoadAdapter& order);
  absl::Status AddAdapterChunk(const rank::AdapterChunk& chunk);
  // Unless `why` is OK or the epoch has already ended, aborts the epoch and reports the failure.
  // Any thread may call it.
  void FailEpoch(Epoch& epoch, const absl::Status& why);
  // Aborts the current epoch, if there is one, and queues the task that leaves it.
  void EndEpoch();
  // Sends a message of the Rank's on the latest stream, since a Rank outlives streams. Any thread
  // may call it.
  void Relay(rank::WorkerMessage message);

  // The remaining methods run on the executor.
  absl::Status Prepare(const rank::Welcome& welcome, const Rank::Send& send);
  absl::Status UseWeights(uint64_t check, const Rank::Send& send);
  void StartFingerprinting(uint64_t check, const Rank::Send& send);
  absl::Status Load(const rank::Seat& seat, const Rank::Send& send);
  absl::Status PrepareNccl(bool one_host);
  absl::Status SendUniqueId(bool one_host, const Epoch& epoch);
  absl::Status Join(const rank::Join& join, Epoch& epoch);
  absl::Status Step(const rank::StepPlan& plan, Epoch& epoch);
  absl::StatusOr<Rank*> JoinedRank(Epoch& epoch);
  absl::Status RequestAdapter(const rank::LoadAdapter& order, Epoch& epoch);
  absl::Status LoadAdapter(const AdapterReceiver::Received& adapter, Epoch& epoch);
  void Leave(Epoch& epoch);

  const WorkerOptions options_;
  EpochPtr epoch_;                     // Null between epochs.
  std::atomic<int> queued_tasks_ = 0;  // The number of tasks that the executor has yet to finish.
  std::atomic<int64_t> step_timeout_ms_ = 0;
  std::atomic<bool> has_rank_ = false;  // Whether a rank is loaded, and no load is under way.
  // The number of Seat and Unload messages so far. The executor acts only on the latest.
  std::atomic<uint64_t> seat_changes_ = 0;

  absl::Mutex mutex_;
  // The number of epochs that have ended, and that the executor has yet to leave.
  int epochs_to_leave_ ABSL_GUARDED_BY(mutex_) = 0;

  absl::Mutex relay_mutex_ ABSL_ACQUIRED_AFTER(mutex_);
  // Sends on the latest stream. The calling thread writes it under relay_mutex_, and so may read it
  // without the lock. Other threads need the lock.
  Rank::Send send_;
  // The rank's latest store counters, which are sent again with each Loaded.
  std::optional<rank::WorkerMessage> store_status_ ABSL_GUARDED_BY(relay_mutex_);

  // Only the executor uses these four.
  Rendezvous rendezvous_;
  BlockNetwork block_network_;
  RankLoader loader_;
  absl::Status broken_;  // An error if this process must restart before it can serve again.

  TaskQueue executor_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_WORKER_H_
