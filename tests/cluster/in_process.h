// The real request path, engine and workers in one process, with queues in place of gRPC.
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

// A tiny model with made-up weights, a window and an MTP head, a host tier and a store.
ClusterOptions TinyCluster(int size, int groups, const std::string& store);
Cluster::Events IgnoredEvents();
// Ends the test if that takes minutes.
void WaitUntil(const std::function<bool()>& done);

// Any thread may call it.
class InProcessWorker {
 public:
  // `tap` sees each message that the worker is given.
  explicit InProcessWorker(Engine& engine,
                           std::function<void(const rank::CoordinatorMessage&)> tap = nullptr);
  // The engine must have stopped.
  ~InProcessWorker();

  // Each is followed by a new stream.
  void BreakStream();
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
  TaskQueue up_;
  // The rest belongs to down_'s thread.
  std::shared_ptr<Stream> stream_;
  Rank::Send send_;
  Worker worker_{{.device = {"cpu", 2}}};
  TaskQueue down_;
};

}  // namespace shardwell

#endif  // SHARDWELL_TESTS_CLUSTER_IN_PROCESS_H_
