// Implements TaskQueue and Strand. Tasks run, and are destroyed, with no lock held.
#include "base/task_queue.h"

#include <sys/resource.h>

#include <utility>

namespace shardwell {
namespace {

// Lowers the calling thread's priority, so that it gets about a quarter of a core that a normal
// thread also wants. On Linux, a nice value belongs to one thread.
void LowerThreadPriority() {
  constexpr int kNiceIncrement = 5;
  setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + kNiceIncrement);
}

}  // namespace

TaskQueue::TaskQueue(int threads, Priority priority) {
  for (int i = 0; i < threads; ++i) {
    threads_.emplace_back([this, priority] {
      if (priority == Priority::kBackground) LowerThreadPriority();
      Serve();
    });
  }
}

TaskQueue::~TaskQueue() {
  const absl::MutexLock lock(mutex_);
  closing_ = true;
}

void TaskQueue::Post(absl::AnyInvocable<void()> task) {
  const absl::MutexLock lock(mutex_);
  tasks_.push_back(std::move(task));
  ++unfinished_;
}

bool TaskQueue::Drain(absl::Time deadline) {
  const auto idle = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return unfinished_ == 0; };
  const absl::MutexLock lock(mutex_);
  return mutex_.AwaitWithDeadline(absl::Condition(&idle), deadline);
}

void TaskQueue::Serve() {
  const auto has_task_or_closing = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return closing_ || !tasks_.empty();
  };
  const absl::MutexLock lock(mutex_);
  while (true) {
    mutex_.Await(absl::Condition(&has_task_or_closing));
    if (tasks_.empty()) return;
    absl::AnyInvocable<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    mutex_.unlock();
    task();
    // Destroy the task before locking, because a destructor of its captures may call Post.
    task = nullptr;
    mutex_.lock();
    --unfinished_;
  }
}

void Strand::Post(absl::AnyInvocable<void()> task) {
  const absl::MutexLock lock(mutex_);
  tasks_.push_back(std::move(task));
  if (tasks_.size() == 1) QueueNext();
}

void Strand::QueueNext() {
  queue_.Post([self = shared_from_this()] { self->RunNext(); });
}

void Strand::RunNext() {
  const absl::MutexLock lock(mutex_);
  absl::AnyInvocable<void()> task = std::move(tasks_.front());
  mutex_.unlock();
  task();
  task = nullptr;
  mutex_.lock();
  tasks_.pop_front();
  if (!tasks_.empty()) QueueNext();
}

}  // namespace shardwell
