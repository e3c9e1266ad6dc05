// A lock-free parallel loop with work stealing.
#include "kernels/cpu/thread_pool.h"

#include <optional>

#include "kernels/cpu/spin.h"

namespace shardwell::cpu {
namespace {

// TaskQueue::unclaimed holds the end of its range from this bit up.
constexpr int kEndShift = 32;

// Removes the first or the last task from a queue's range. Returns nothing if the range is empty.
std::optional<int> Claim(std::atomic<uint64_t>& unclaimed, bool from_front) {
  uint64_t seen = unclaimed.load(std::memory_order_relaxed);
  while (true) {
    const auto first = static_cast<int>(seen);
    const auto end = static_cast<int>(seen >> kEndShift);
    if (first == end) return std::nullopt;
    const uint64_t rest = from_front ? seen + 1 : seen - (uint64_t{1} << kEndShift);
    if (unclaimed.compare_exchange_weak(seen, rest, std::memory_order_acquire)) {
      return from_front ? first : end - 1;
    }
  }
}

}  // namespace

ThreadPool::ThreadPool(int threads) : queues_(threads) {
  for (int thread = 1; thread < threads; ++thread) {
    background_threads_.emplace_back([this, thread] { ThreadMain(thread); });
  }
}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  ++generation_;
  generation_.notify_all();
}

void ThreadPool::Run(int tasks, Body body) {
  if (tasks <= 1 || background_threads_.empty()) {
    for (int task = 0; task < tasks; ++task) body(task, 0);
    return;
  }
  body_ = &body;
  unfinished_.store(tasks, std::memory_order_relaxed);
  const uint64_t count = queues_.size();
  const auto first_task_of = [&](uint64_t queue) { return (queue * tasks + count - 1) / count; };
  for (uint64_t queue = 0; queue < count; ++queue) {
    queues_[queue].unclaimed.store(first_task_of(queue) | (first_task_of(queue + 1) << kEndShift),
                                   std::memory_order_release);
  }
  ++generation_;
  generation_.notify_all();
  RunTasks(/*thread=*/0);
  while (!SpinUntil([this] { return unfinished_.load(std::memory_order_acquire) == 0; })) {
    if (const int seen = unfinished_; seen != 0) unfinished_.wait(seen);
  }
}

void ThreadPool::ThreadMain(int thread) {
  for (uint32_t seen = 0;;) {
    if (!SpinUntil([&] { return generation_ != seen; })) generation_.wait(seen);
    seen = generation_;
    if (stopping_) return;
    RunTasks(thread);
  }
}

void ThreadPool::RunTasks(int thread) {
  int done = 0;
  for (size_t i = 0; i < queues_.size(); ++i) {
    TaskQueue& queue = queues_[(thread + i) % queues_.size()];
    const bool is_own_queue = i == 0;
    while (const std::optional<int> task = Claim(queue.unclaimed, /*from_front=*/is_own_queue)) {
      (*body_)(*task, thread);
      ++done;
    }
  }
  if (done == 0) return;
  const int still_unfinished = unfinished_.fetch_sub(done) - done;
  if (still_unfinished == 0) unfinished_.notify_one();
}

}  // namespace shardwell::cpu
