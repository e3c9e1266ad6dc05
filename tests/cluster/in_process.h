// Helpers for tests that run the real engine and workers in one process, with queues in place of
// gRPC.
#ifndef SHARDWELL_TESTS_CLUSTER_IN_PROCESS_H_
#define SHARDWELL_TESTS_CLUSTER_IN_PROCESS_H_

#include <functional>
#include <memory>
#include <string>

#include "base/task_queue.h"
#include "coordinator/cluster/engine.h"
#include "worker/worker.h"

namespace shardwell {

inline constexpr int kTinyVocab = 97;

// What the first of the tiny model's two layers is.
enum class TinyLayer : uint8_t { kSliding, kRecurrent };

// Returns options for `groups` groups of `size` ranks. The model is tiny, and has random weights
// and an MTP module. The ranks have a host tier, and a store in the directory `store`.
ClusterOptions TinyCluster(int size, int groups, const std::string& store,
                           TinyLayer first_layer = TinyLayer::kSliding);
Cluster::Events IgnoredEvents();

// A Worker that is attached to an Engine, and attaches again whenever its stream ends. Thread-safe.
class InProcessWorker {
 public:
  // `tap` sees each message that the worker is given.
  explicit InProcessWorker(Engine& engine,
                           std::function<void(const rank::CoordinatorMessage&)> tap = nullptr);
  // The engine must have stopped first.
  ~InProcessWorker();

  // Drops the stream, as a network failure would.
  void BreakStream();
  // Asks the coordinator to hand the rank over, as a worker does when it is told to stop.
  void Leave();

 private:
  // One of the worker's streams to the coordinator.
  struct Stream {
    WorkerId id{};
  };

  void Connect();
  void Receive(const rank::CoordinatorMessage& message);
  void Disconnect();

  Engine& engine_;
  const std::function<void(const rank::CoordinatorMessage&)> tap_;
  TaskQueue to_engine_;  // Carries the worker's messages to the engine.
  // Only to_worker_'s thread uses these three.
  std::shared_ptr<Stream> stream_;
  Rank::Send send_;
  Worker worker_{{.device = {"cpu", 2}}};
  TaskQueue to_worker_;  // Carries the engine's messages to the worker.
};

}  // namespace shardwell

#endif  // SHARDWELL_TESTS_CLUSTER_IN_PROCESS_H_
