// The thread-safe face of a Cluster, which drives it on the real clock.
#ifndef SHARDWELL_COORDINATOR_CLUSTER_ENGINE_H_
#define SHARDWELL_COORDINATOR_CLUSTER_ENGINE_H_

#include <atomic>
#include <cstdint>
#include <optional>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "coordinator/cluster/cluster.h"
#include "coordinator/cluster/mask_threads.h"

namespace shardwell {

// Each call runs under one lock, on its caller's thread: a step's result becomes the next plan with
// no thread in between, and a peer that floods the coordinator only slows its own stream. Events,
// listeners and each Done run under that lock.
class Engine {
 public:
  Engine(ClusterOptions options, Cluster::Events events);
  ~Engine() { closing_.Notify(); }

  // Reserves `count` consecutive sequence ids, and returns the first.
  uint64_t NewSequenceIds(int count) { return next_sequence_.fetch_add(count); }
  // Returns whether the cluster takes requests. It does not take the lock.
  bool ready() const { return ready_; }

  // These call the Cluster's functions of the same names.
  void Submit(std::vector<SequenceSpec> sequences, Listener listener, PhaseListener phases = {});
  void Cancel(SequenceId id);
  void Drain();
  absl::Status Resize(std::optional<int> tensor_parallel_size,
                      std::optional<int> data_parallel_size);
  void UpdateWeights(NewWeights weights, Done done);
  void Sleep(Done done);
  void WakeUp(Done done);
  absl::Status ResetPrefixCache();
  WorkerId Attach(Link link, rank::Register registration);
  void Deliver(WorkerId id, rank::WorkerMessage message);
  void Detach(WorkerId id);
  void NoteWorkerFailure(std::string_view description);

  // Returns the result of DescribeCluster.
  v1::ServerStatus Describe();
  // Returns the most tokens of one sequence that the KV pool of every ready group can hold, or
  // nothing if no group is ready.
  std::optional<int64_t> MaxSequenceTokens();

  // Serves one worker's stream on the calling thread, from its registration until `read` fails.
  // Returns false if its first message is not a registration. Nothing uses `link` afterwards.
  bool Serve(Link link, absl::FunctionRef<bool(rank::WorkerMessage&)> read);

  // Stops the cluster, and returns once the workers have gone. That takes at most the shutdown
  // timeout plus 40 seconds.
  void Stop();

 private:
  ClusterOptions WithMaskThreads(ClusterOptions options);
  Cluster::Events TrackingReadiness(Cluster::Events events);
  // Brings the cluster's clock up to date, and returns the cluster.
  Cluster& ClusterAtPresentTime() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  std::atomic<uint64_t> next_sequence_ = 0;
  std::atomic<bool> ready_ = false;
  absl::Mutex mutex_;
  Clock clock_ ABSL_GUARDED_BY(mutex_);
  absl::Time last_call_ ABSL_GUARDED_BY(mutex_);
  Cluster cluster_ ABSL_GUARDED_BY(mutex_);
  MaskThreads mask_threads_;
  absl::Notification closing_;
  std::jthread ticker_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_ENGINE_H_
