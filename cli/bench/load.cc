// Runs conversations on a pool of threads that grows as they arrive.
#include "cli/bench/load.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <random>
#include <thread>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/synchronization/mutex.h"

namespace shardwell::bench {
namespace {

// Returns when each conversation arrives, in seconds from the start. As in vLLM, the times are
// scaled so that the mean rate is exact.
std::vector<double> ArrivalTimes(const Load& load, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::gamma_distribution<double> gap(load.burstiness);
  std::vector<double> times(load.conversations);
  double sum = 0;
  for (double& time : times) {
    sum += gap(random);
    time = sum;
  }
  for (double& time : times) time = time / sum * load.conversations / *load.rate;
  return times;
}

// One run. The caller's thread marks conversations as arrived, and a pool of threads takes them in
// order.
class Runner {
 public:
  Runner(const Target& target, const Workload& workload, const Load& load)
      : target_(target), workload_(workload), load_(load) {}

  Measurements Run() && {
    const std::vector<double> times =
        load_.rate ? ArrivalTimes(load_, workload_.seed) : std::vector<double>();
    start_ = Clock::now();
    if (!load_.rate) Arrive(load_.conversations);
    for (const double time : times) {
      if (SleepUnlessAbandoned(time)) break;
      Arrive(1);
    }
    // This joins the threads.
    threads_.clear();
    const absl::MutexLock lock(mutex_);
    measured_.seconds = Elapsed();
    ShowProgress("\n");
    return std::move(measured_);
  }

 private:
  double Elapsed() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

  // Sleeps until `time` seconds after the start. Returns true, early, if the run is abandoned.
  bool SleepUnlessAbandoned(double time) {
    const absl::MutexLock lock(mutex_);
    return mutex_.AwaitWithTimeout(absl::Condition(&abandoned_), absl::Seconds(time - Elapsed()));
  }

  // Lets more conversations begin, and starts the threads that they need, up to the concurrency
  // limit.
  void Arrive(int conversations) {
    int threads_needed = 0;
    {
      const absl::MutexLock lock(mutex_);
      arrived_ += conversations;
      threads_needed = std::min(arrived_ - ended_, load_.max_concurrency);
    }
    while (std::ssize(threads_) < threads_needed)
      threads_.emplace_back([this] { RunConversations(); });
  }

  // Runs conversations on one connection until none is left.
  void RunConversations() {
    const Connection connection = target_.connect();
    while (const std::optional<int> conversation = TakeConversation()) {
      Request request = workload_.FirstRequest(*conversation);
      for (int turn = 1;; ++turn) {
        const absl::StatusOr<Reply> reply = connection(request);
        if (!Record(reply) || turn == workload_.turns) break;
        workload_.Continue(*reply, request);
      }
      const absl::MutexLock lock(mutex_);
      ++ended_;
    }
  }

  bool HasWorkOrIsDone() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return abandoned_ || begun_ < arrived_ || begun_ == load_.conversations;
  }

  // Waits for the next conversation to arrive and returns its number, or nullopt if the run has no
  // more.
  std::optional<int> TakeConversation() {
    const absl::MutexLock lock(mutex_);
    mutex_.Await(absl::Condition(this, &Runner::HasWorkOrIsDone));
    if (abandoned_ || begun_ == load_.conversations) return std::nullopt;
    measured_.peak_concurrency = std::max(measured_.peak_concurrency, begun_ + 1 - ended_);
    return load_.first_conversation + begun_++;
  }

  // Counts a reply or a failure, and returns whether its conversation may continue.
  bool Record(const absl::StatusOr<Reply>& reply) {
    const absl::MutexLock lock(mutex_);
    if (reply.ok()) {
      measured_.Add(*reply);
      failures_in_a_row_ = 0;
    } else {
      ++measured_.failed;
      measured_.first_failure.Update(reply.status());
      if (!absl::IsResourceExhausted(reply.status())) ++failures_in_a_row_;
      abandoned_ |= failures_in_a_row_ >= kMaxFailuresInARow;
    }
    if (Elapsed() >= shown_at_ + (terminal_ ? 0.2 : 5)) ShowProgress(terminal_ ? "\r" : "\n");
    return reply.ok() && !abandoned_;
  }

  void ShowProgress(std::string_view ending) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (load_.progress_label.empty()) return;
    shown_at_ = Elapsed();
    absl::FPrintF(stderr, "%s: %d of %d requests, %d failed, %.1f s%s", load_.progress_label,
                  measured_.completed + measured_.failed,
                  int64_t{load_.conversations} * workload_.turns, measured_.failed, shown_at_,
                  ending);
  }

  const Target& target_;
  const Workload& workload_;
  const Load& load_;
  const bool terminal_ = isatty(STDERR_FILENO) != 0;
  Clock::time_point start_;

  absl::Mutex mutex_;
  // These three count conversations.
  int arrived_ ABSL_GUARDED_BY(mutex_) = 0;
  int begun_ ABSL_GUARDED_BY(mutex_) = 0;
  int ended_ ABSL_GUARDED_BY(mutex_) = 0;
  int failures_in_a_row_ ABSL_GUARDED_BY(mutex_) = 0;
  bool abandoned_ ABSL_GUARDED_BY(mutex_) = false;
  double shown_at_ ABSL_GUARDED_BY(mutex_) = 0;
  Measurements measured_ ABSL_GUARDED_BY(mutex_);

  std::vector<std::jthread> threads_;  // Only the caller's thread touches it.
};

}  // namespace

Measurements Run(const Target& target, const Workload& workload, const Load& load) {
  return Runner(target, workload, load).Run();
}

}  // namespace shardwell::bench
