#ifndef SHARDWELL_COORDINATOR_CLUSTER_ENGINE_H_
#define SHARDWELL_COORDINATOR_CLUSTER_ENGINE_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/notification.h"
#include "absl/time/time.h"
#include "base/task_queue.h"
#include "coordinator/cluster/group.h"

namespace shardwell {

// The coordinator's one thread of decisions: which workers there are, and whose sequences run on
// them. Any thread may call it. Callbacks run on its thread; they must not block, and may call
// back.
class Engine {
 public:
  // More are refused with RESOURCE_EXHAUSTED.
  static constexpr size_t kMaxOpenSequences = 8192;

  struct Events {
    std::function<void(const v1::ServerStatus&)> ready;
    // A worker was lost or sent away, or the epoch ended. Not called while stopping.
    std::function<void(const absl::Status&)> trouble;
  };

  // Gets each output of a request's sequences. An error ends them all.
  using Listener = std::function<void(absl::StatusOr<SequenceOutput>)>;

  Engine(GroupOptions options, Events events);

  // The first of `count` new consecutive ids.
  uint64_t NewSequenceIds(int count) { return next_sequence_.fetch_add(count); }
  void Submit(std::vector<SequenceSpec> sequences, Listener listener);
  void Cancel(SequenceId id);

  // From the transport. A worker is attached once, and detached once when its stream ends.
  void Attach(Member member);
  void Deliver(std::string worker_id, rank::WorkerMessage message);
  void Detach(std::string worker_id);

  bool ready() const { return ready_; }
  void GetStatus(std::function<void(v1::ServerStatus)> done);

  // Fails the open requests, has the workers finish their saves and exit, and waits for that until
  // `deadline`. Returns whether they all did.
  bool Stop(absl::Time deadline);

  // Waits until the calls made so far have taken effect.
  void Drain() { thread_.Drain(); }

 private:
  struct Attached {
    Member member;
    std::optional<int> rank;
    bool dismissed = false;
  };

  absl::Status Admit(std::vector<SequenceSpec> sequences,
                     const std::shared_ptr<Listener>& listener);
  void Dispatch(std::vector<SequenceOutput> outputs);
  void FailAll(const absl::Status& why);
  void Unseat(Attached& worker, const absl::Status& why);
  static void Dismiss(Attached& worker, const absl::Status& why);
  void SeatSpares();
  void AdvanceStop();
  v1::ServerStatus Describe() const;

  const Events events_;
  std::atomic<uint64_t> next_sequence_ = 0;
  std::atomic<bool> ready_ = false;
  absl::Notification stopped_;

  // Only on the engine's thread.
  Group group_;
  std::map<std::string, Attached> workers_;
  absl::flat_hash_map<SequenceId, std::shared_ptr<Listener>> listeners_;
  bool stopping_ = false;

  TaskQueue thread_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_ENGINE_H_
