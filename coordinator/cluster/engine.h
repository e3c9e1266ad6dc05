// A Cluster, for many threads and on the real clock.
#ifndef SHARDWELL_COORDINATOR_CLUSTER_ENGINE_H_
#define SHARDWELL_COORDINATOR_CLUSTER_ENGINE_H_

#include <atomic>
#include <cstdint>
#include <thread>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "base/task_queue.h"
#include "coordinator/cluster/cluster.h"
#include "coordinator/cluster/mask_maker.h"

namespace shardwell {

// Each call runs under one lock, on its caller's thread: a step's result becomes the next plan with
// no thread in between, and a peer that floods the coordinator only slows its own stream. Events
// and listeners run under that lock.
class Engine {
 public:
  Engine(ClusterOptions options, Cluster::Events events);
  ~Engine() { closing_.Notify(); }

  // The first of `count` new consecutive ids.
  uint64_t NewSequenceIds(int count) { return next_sequence_.fetch_add(count); }
  bool ready() const { return ready_; }

  // As Cluster's.
  void Submit(std::vector<SequenceSpec> sequences, Listener listener);
  void Cancel(SequenceId id);
  WorkerId Attach(Link link, rank::Register registration);
  void Deliver(WorkerId id, rank::WorkerMessage message);
  void Detach(WorkerId id);
  v1::ServerStatus Describe();

  // Carries one worker's stream, from its registration until `read` fails. Returns false if its
  // first message is no registration. Nothing uses `link` afterwards.
  bool Serve(Link link, absl::FunctionRef<bool(rank::WorkerMessage&)> read);

  // Returns once the workers have gone, which takes at most the shutdown timeout and 40 seconds.
  void Stop();

 private:
  ClusterOptions WithThreads(ClusterOptions options);
  Cluster::Events Watched(Cluster::Events events);
  // The cluster, with its clock brought up to date.
  Cluster& Now() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  std::atomic<uint64_t> next_sequence_ = 0;
  std::atomic<bool> ready_ = false;
  absl::Mutex mutex_;
  Clock clock_ ABSL_GUARDED_BY(mutex_);
  absl::Time last_call_ ABSL_GUARDED_BY(mutex_);
  Cluster cluster_ ABSL_GUARDED_BY(mutex_);
  TaskQueue aside_{kMaskJobs};
  absl::Notification closing_;
  std::jthread ticker_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_ENGINE_H_
