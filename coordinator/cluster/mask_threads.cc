#include "coordinator/cluster/mask_threads.h"

#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"

namespace shardwell {
namespace {

// Each mask adds this to its request's allowance, so that fast ones are never overdue, however many
// choices and drafts a step has.
constexpr absl::Duration kFastMaskTime = absl::Milliseconds(1);
// A job is also overdue after this much real time, in case it waits for a lock and not for the CPU.
constexpr absl::Duration kMaxWait = absl::Milliseconds(200);
constexpr absl::Duration kWatchPeriod = absl::Milliseconds(2);
// The watchdog stays awake this long after a job has begun, so that short steps need not wake it.
constexpr absl::Duration kStayAwake = absl::Milliseconds(20);
// A slow request's turn ends with the job that brings it to this much CPU time. A mask that takes
// more is MaskCost::kSlow.
constexpr absl::Duration kTurnTime = absl::Milliseconds(20);
// A demoted thread gets the priority of a TaskQueue's background threads.
constexpr int kNiceIncrement = 5;

absl::Duration Read(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return absl::DurationFromTimespec(time);
}

// Lets a thread run on all of the process's cores, or only on the last. A `thread` of 0 is the
// caller.
void Confine(pid_t thread, bool to_one_core) {
  cpu_set_t cores;
  if (sched_getaffinity(getpid(), sizeof(cores), &cores) != 0) return;
  for (int core = 0; to_one_core && CPU_COUNT(&cores) > 1; ++core) CPU_CLR(core, &cores);
  sched_setaffinity(thread, sizeof(cores), &cores);
}

struct Outcome {
  std::vector<std::string> masks;
  absl::Duration cpu_time;
};

// `start` is the calling thread's CPU time.
Outcome Run(const MaskQuery& query, absl::Duration start) {
  if (query.wanted.expired()) return {};
  std::vector<std::string> masks = query.source(query.first, query.output, query.drafts);
  return {std::move(masks), Read(CLOCK_THREAD_CPUTIME_ID) - start};
}

void Report(const MaskJob& job, Outcome& outcome) {
  MaskCost cost = outcome.cpu_time > kTurnTime ? MaskCost::kSlow : MaskCost::kModerate;
  if (outcome.cpu_time <= job.patience / 2) cost = MaskCost::kQuick;
  job.done(std::move(outcome.masks), cost);
}

}  // namespace

struct MaskThreads::Thread {
  pid_t id = 0;
  clockid_t cpu_clock{};
  // The job that it runs, if any, and its CPU time and the real time when it began that.
  const FastJob* job = nullptr;
  absl::Duration cpu_at_start;
  absl::Duration started_at;
  bool demoted = false;
  bool has_exited = false;
  std::jthread thread;
};

MaskThreads::MaskThreads(std::function<void(absl::FunctionRef<void()>)> call)
    : call_(std::move(call)), watchdog_([this] { Watch(); }) {}

MaskThreads::~MaskThreads() {
  std::list<Thread> threads;
  {
    const absl::MutexLock lock(mutex_);
    closing_ = true;
    threads.swap(threads_);
  }
  watchdog_.join();
}

void MaskThreads::Post(std::vector<MaskJob> jobs) {
  absl::flat_hash_map<SequenceId, std::shared_ptr<absl::Duration>> allowances;
  const absl::MutexLock lock(mutex_);
  if (closing_) return;
  for (MaskJob& job : jobs) {
    if (job.query.last_cost && job.query.last_cost != MaskCost::kSlow) {
      moderate_.Post([this, job = std::move(job)] { ServeModerate(job); });
      continue;
    }
    if (job.query.last_cost || slow_requests_.contains(job.query.request)) {
      QueueSlow(std::move(job));
      continue;
    }
    std::shared_ptr<absl::Duration>& allowance = allowances[job.query.request];
    if (allowance == nullptr) allowance = std::make_shared<absl::Duration>(job.patience);
    fast_jobs_.push_back({std::move(job), allowance});
  }
}

void MaskThreads::ServeFast(Thread& self) {
  const auto has_work = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return closing_ || !fast_jobs_.empty();
  };
  const absl::MutexLock lock(mutex_);
  self.id = static_cast<pid_t>(syscall(SYS_gettid));
  pthread_getcpuclockid(pthread_self(), &self.cpu_clock);
  while (!self.demoted) {
    mutex_.Await(absl::Condition(&has_work));
    if (closing_) break;
    const FastJob fast = std::move(fast_jobs_.front());
    fast_jobs_.pop_front();
    const MaskQuery& query = fast.job.query;
    *fast.allowance += kFastMaskTime * (std::ssize(query.drafts) + 1);
    self.job = &fast;
    self.cpu_at_start = Read(self.cpu_clock);
    self.started_at = last_start_ = Read(CLOCK_MONOTONIC);
    ++busy_threads_;
    mutex_.unlock();
    Outcome outcome = Run(query, self.cpu_at_start);
    mutex_.lock();
    self.job = nullptr;
    *fast.allowance -= outcome.cpu_time;
    if (self.demoted) {
      --demoted_threads_;
      FinishSlow(query.request);
    } else {
      --busy_threads_;
      if (*fast.allowance < absl::ZeroDuration() && !closing_) MarkSlow(query.request);
    }
    mutex_.unlock();
    call_([&] { Report(fast.job, outcome); });
    mutex_.lock();
  }
  self.has_exited = true;
}

void MaskThreads::ServeModerate(const MaskJob& job) {
  {
    const absl::MutexLock lock(mutex_);
    if (closing_) return;
  }
  Outcome outcome = Run(job.query, Read(CLOCK_THREAD_CPUTIME_ID));
  call_([&] { Report(job, outcome); });
}

// Runs the next job of the slow request whose turn it is.
void MaskThreads::ServeSlow() {
  const absl::MutexLock lock(mutex_);
  if (closing_) return;
  const SequenceId id = turns_.front();
  SlowRequest& request = slow_requests_.at(id);
  // The job keeps its place while it runs, so that its request keeps its one entry in turns_.
  const MaskJob job = std::move(request.queued.front());
  Confine(/*thread=*/0, /*to_one_core=*/demoted_threads_ > 0);
  mutex_.unlock();
  Outcome outcome = Run(job.query, Read(CLOCK_THREAD_CPUTIME_ID));
  mutex_.lock();
  request.queued.pop_front();
  turn_time_ += outcome.cpu_time;
  if (request.queued.empty() || turn_time_ >= kTurnTime) {
    turn_time_ = absl::ZeroDuration();
    turns_.pop_front();
    if (!request.queued.empty()) turns_.push_back(id);
  }
  FinishSlow(id);
  mutex_.unlock();
  call_([&] { Report(job, outcome); });
  mutex_.lock();
}

void MaskThreads::Watch() {
  const auto is_urgent = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return closing_ || !notices_.empty();
  };
  const auto has_work = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return is_urgent() || busy_threads_ > 0 || !fast_jobs_.empty();
  };
  const absl::MutexLock lock(mutex_);
  while (true) {
    if (Read(CLOCK_MONOTONIC) - last_start_ > kStayAwake) mutex_.Await(absl::Condition(&has_work));
    if (closing_) return;
    DemoteSlowThreads();
    ReplaceThreads();
    if (const auto notices = std::exchange(notices_, {}); !notices.empty()) {
      mutex_.unlock();
      call_([&] {
        for (const std::function<void()>& overdue : notices) overdue();
      });
      mutex_.lock();
    }
    mutex_.AwaitWithTimeout(absl::Condition(&is_urgent), kWatchPeriod);
  }
}

void MaskThreads::DemoteSlowThreads() {
  for (const Thread& thread : threads_) {
    if (thread.job == nullptr || thread.demoted) continue;
    if (Read(thread.cpu_clock) - thread.cpu_at_start > *thread.job->allowance ||
        Read(CLOCK_MONOTONIC) - thread.started_at > kMaxWait) {
      MarkSlow(thread.job->job.query.request);
    }
  }
}

// Joins the threads that have ended, and starts as many as are missing.
void MaskThreads::ReplaceThreads() {
  threads_.remove_if([](const Thread& thread) { return thread.has_exited; });
  auto fast = std::ranges::count(threads_, false, &Thread::demoted);
  for (; fast < kFastThreads && threads_.size() < kMaxThreads; ++fast) {
    Thread& thread = threads_.emplace_back();
    thread.thread = std::jthread([this, &thread] { ServeFast(thread); });
  }
  while (fast == 0 && !fast_jobs_.empty()) MarkSlow(fast_jobs_.front().job.query.request);
}

// Takes all of a request's jobs off the fast threads.
void MaskThreads::MarkSlow(SequenceId request) {
  for (Thread& thread : threads_) {
    if (thread.job == nullptr || thread.demoted || thread.job->job.query.request != request)
      continue;
    thread.demoted = true;
    --busy_threads_;
    ++demoted_threads_;
    ++slow_requests_[request].unfinished;
    notices_.push_back(thread.job->job.overdue);
    setpriority(PRIO_PROCESS, thread.id, getpriority(PRIO_PROCESS, thread.id) + kNiceIncrement);
    Confine(thread.id, /*to_one_core=*/true);
  }
  for (FastJob& fast : std::exchange(fast_jobs_, {})) {
    if (fast.job.query.request == request) {
      QueueSlow(std::move(fast.job));
    } else {
      fast_jobs_.push_back(std::move(fast));
    }
  }
}

void MaskThreads::QueueSlow(MaskJob job) {
  SlowRequest& request = slow_requests_[job.query.request];
  if (request.queued.empty()) turns_.push_back(job.query.request);
  ++request.unfinished;
  notices_.push_back(job.overdue);
  request.queued.push_back(std::move(job));
  background_.Post([this] { ServeSlow(); });
}

void MaskThreads::FinishSlow(SequenceId request) {
  if (--slow_requests_.at(request).unfinished == 0) slow_requests_.erase(request);
}

}  // namespace shardwell
