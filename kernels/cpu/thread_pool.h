// The threads on which the CPU backend runs its kernels.
#ifndef SHARDWELL_KERNELS_CPU_THREAD_POOL_H_
#define SHARDWELL_KERNELS_CPU_THREAD_POOL_H_

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"

namespace shardwell::cpu {

// A parallel for loop, made for loops that last microseconds. Each thread starts on its own range
// of consecutive tasks, so that it streams through memory, and then steals from the ends of the
// other threads' ranges. There is no barrier: a thread that the OS has descheduled delays only the
// task that it holds. That matters because the coordinator shares these cores.
class ThreadPool {
 public:
  // `thread` is below threads(), and no two calls with the same `thread` run at once.
  using Body = absl::FunctionRef<void(int task, int thread)>;

  // The caller of Run is thread 0, and counts as one of `threads`.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int threads() const { return static_cast<int>(queues_.size()); }

  // Calls `body` for each task from 0 to `tasks` - 1, and returns when all have finished. Only one
  // thread at a time may call Run.
  void Run(int tasks, Body body);

 private:
  // The range of one thread's tasks that nobody has claimed. Its start is in the low 32 bits and
  // its end is in the high 32, so that one compare-and-swap claims a task from either side.
  struct alignas(64) TaskQueue {
    std::atomic<uint64_t> unclaimed = 0;
  };

  // The main loop of a background thread: it waits for each call of Run, and helps with its tasks.
  void ThreadMain(int thread);
  // Runs this thread's tasks and then steals others, until none is left unclaimed.
  void RunTasks(int thread);

  // Each thread has one queue.
  std::vector<TaskQueue> queues_;
  // The body of the current Run. A thread may read it only while it holds a task.
  const Body* body_ = nullptr;
  // Incrementing this wakes the background threads, to work or to stop.
  alignas(64) std::atomic<uint32_t> generation_ = 0;
  std::atomic<bool> stopping_ = false;
  // The number of tasks of the current Run that have not been counted as finished.
  alignas(64) std::atomic<int> unfinished_ = 0;
  // This is the last member, so that the threads are joined before the rest is destroyed.
  std::vector<std::jthread> background_threads_;
};

}  // namespace shardwell::cpu

#endif  // SHARDWELL_KERNELS_CPU_THREAD_POOL_H_
