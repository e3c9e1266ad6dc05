// A thread pool, and a way to run a series of tasks in order on it.
#ifndef SHARDWELL_BASE_TASK_QUEUE_H_
#define SHARDWELL_BASE_TASK_QUEUE_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/any_invocable.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace shardwell {

// Runs tasks on its own threads. With one thread, they run in the order of posting. Thread-safe.
class TaskQueue {
 public:
  // Background threads get the smaller share of a core that they compete for. They are for long
  // work on behalf of one client, which must not slow the others.
  enum class Priority : uint8_t { kNormal, kBackground };

  explicit TaskQueue(int threads = 1, Priority priority = Priority::kNormal);
  // Runs the tasks that are still queued, and then joins the threads.
  ~TaskQueue();

  void Post(absl::AnyInvocable<void()> task);

  // Waits until no task is queued or running. Returns false if `deadline` comes first.
  bool Drain(absl::Time deadline = absl::InfiniteFuture());

 private:
  // Runs queued tasks until the queue closes and is empty. Each thread calls it.
  void Serve();

  absl::Mutex mutex_;
  std::deque<absl::AnyInvocable<void()>> tasks_ ABSL_GUARDED_BY(mutex_);
  // The number of tasks that are queued or running.
  int unfinished_ ABSL_GUARDED_BY(mutex_) = 0;
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_;
};

// Runs its tasks in order, one at a time, on a TaskQueue's threads. Each task goes to the back of
// the queue, so a busy strand cannot keep a thread from the others. It must be owned by a
// std::shared_ptr, and the queue must outlive it. Thread-safe.
class Strand : public std::enable_shared_from_this<Strand> {
 public:
  explicit Strand(TaskQueue& queue) : queue_(queue) {}

  void Post(absl::AnyInvocable<void()> task);

 private:
  void QueueNext();
  void RunNext();

  TaskQueue& queue_;
  absl::Mutex mutex_;
  // The first task stays here until it has finished, so RunNext is queued or running exactly when
  // this is not empty.
  std::deque<absl::AnyInvocable<void()>> tasks_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace shardwell

#endif  // SHARDWELL_BASE_TASK_QUEUE_H_
