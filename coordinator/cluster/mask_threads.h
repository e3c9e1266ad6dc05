// The threads that make token masks, arranged so that slow masks never hold up fast ones.
#ifndef SHARDWELL_COORDINATOR_CLUSTER_MASK_THREADS_H_
#define SHARDWELL_COORDINATOR_CLUSTER_MASK_THREADS_H_

#include <deque>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "base/task_queue.h"
#include "coordinator/cluster/mask_job.h"

namespace shardwell {

// Jobs start on a few *fast* threads, under a watchdog. A request whose jobs use more CPU time than
// a step will wait for is *slow* until it has no job left. All its jobs are then overdue, and those
// that have not begun go to one background thread, on which slow requests take turns. A mask
// that is made ahead of its step goes there too if the sequence's last one was slow, and otherwise
// to a second background thread, so that one late mask does not put an ordinary grammar behind the
// costly ones.
//
// A mask cannot be paused. So a fast thread that is caught in a slow request's job is
// *demoted*: it finishes that job in the background, and a new thread takes its place. While there
// are such threads, all slow work is confined to one core. Thread-safe.
class MaskThreads {
 public:
  static constexpr int kFastThreads = 4;
  // With this many threads, no more are started, and jobs that find no fast one count as slow.
  static constexpr int kMaxThreads = 20;

  // The jobs' callbacks are run through `call`, with no lock of this class held.
  explicit MaskThreads(std::function<void(absl::FunctionRef<void()>)> call);
  // Drops the jobs that have not begun, and waits for the others.
  ~MaskThreads();

  // The jobs of one request among `jobs` share their patience.
  void Post(std::vector<MaskJob> jobs);

 private:
  struct Thread;

  struct FastJob {
    MaskJob job;
    // The CPU time that the request's jobs of the same Post may still use.
    std::shared_ptr<absl::Duration> allowance;
  };

  struct SlowRequest {
    std::deque<MaskJob> queued;
    // The number of its jobs that are queued or running.
    int unfinished = 0;
  };

  void ServeFast(Thread& self);
  void ServeModerate(const MaskJob& job);
  void ServeSlow();
  void Watch();
  void DemoteSlowThreads() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ReplaceThreads() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void MarkSlow(SequenceId request) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void QueueSlow(MaskJob job) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void FinishSlow(SequenceId request) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::function<void(absl::FunctionRef<void()>)> call_;
  absl::Mutex mutex_;
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;
  std::deque<FastJob> fast_jobs_ ABSL_GUARDED_BY(mutex_);
  // The real time at which a fast thread last began a job.
  absl::Duration last_start_ ABSL_GUARDED_BY(mutex_);
  // The fast threads and the demoted ones, and how many are in a job as fast and as demoted.
  std::list<Thread> threads_ ABSL_GUARDED_BY(mutex_);
  int busy_threads_ ABSL_GUARDED_BY(mutex_) = 0;
  int demoted_threads_ ABSL_GUARDED_BY(mutex_) = 0;
  std::map<SequenceId, SlowRequest> slow_requests_ ABSL_GUARDED_BY(mutex_);
  // The slow requests that have queued jobs, in the order of their turns, and the CPU time that the
  // first has used in its turn.
  std::deque<SequenceId> turns_ ABSL_GUARDED_BY(mutex_);
  absl::Duration turn_time_ ABSL_GUARDED_BY(mutex_);
  // The `overdue` callbacks that the watchdog has yet to run.
  std::vector<std::function<void()>> notices_ ABSL_GUARDED_BY(mutex_);
  // It has a ServeSlow for each queued slow job.
  TaskQueue background_{1, TaskQueue::Priority::kBackground};
  TaskQueue moderate_{1, TaskQueue::Priority::kBackground};
  std::jthread watchdog_;
};

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_CLUSTER_MASK_THREADS_H_
