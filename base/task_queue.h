#ifndef SHARDWELL_BASE_TASK_QUEUE_H_
#define SHARDWELL_BASE_TASK_QUEUE_H_

#include <deque>
#include <memory>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/any_invocable.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace shardwell {

// Runs tasks on threads of its own; with one thread, in order. Thread-safe.
class TaskQueue {
 public:
  explicit TaskQueue(int threads = 1);
  // Runs what is queued first.
  ~TaskQueue();

  void Post(absl::AnyInvocable<void()> task);

  // Waits until no task is queued or running. Returns false if `deadline` comes first.
  bool Drain(absl::Time deadline = absl::InfiniteFuture());

 private:
  void Serve();

  absl::Mutex mutex_;
  std::deque<absl::AnyInvocable<void()>> tasks_ ABSL_GUARDED_BY(mutex_);
  int unfinished_ ABSL_GUARDED_BY(mutex_) = 0;
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_;
};

// Runs its tasks in order, one at a time, on a queue's threads. Thread-safe.
class Strand : public std::enable_shared_from_this<Strand> {
 public:
  explicit Strand(TaskQueue& queue) : queue_(queue) {}

  void Post(absl::AnyInvocable<void()> task);

 private:
  void RunAll();

  TaskQueue& queue_;
  absl::Mutex mutex_;
  // The first is running, or about to.
  std::deque<absl::AnyInvocable<void()>> tasks_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace shardwell

#endif  // SHARDWELL_BASE_TASK_QUEUE_H_
