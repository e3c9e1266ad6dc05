// Implements TaskQueue and Strand. Tasks run, and are destroyed, with no lock held.
#include "base/task_queue.h"

#include <utility>

namespace shardwell {

TaskQueue::TaskQueue(int threads) {
  for (int i = 0; i < threads; ++i) threads_.emplace_back([this] { Serve(); });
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
  if (tasks_.size() == 1) queue_.Post([self = shared_from_this()] { self->RunAll(); });
}

void Strand::RunAll() {
  const absl::MutexLock lock(mutex_);
  for (; !tasks_.empty(); tasks_.pop_front()) {
    absl::AnyInvocable<void()> task = std::move(tasks_.front());
    mutex_.unlock();
    task();
    task = nullptr;
    mutex_.lock();
  }
}

}  // namespace shardwell
