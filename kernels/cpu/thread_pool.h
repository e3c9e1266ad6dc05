#ifndef SHARDWELL_KERNELS_CPU_THREAD_POOL_H_
#define SHARDWELL_KERNELS_CPU_THREAD_POOL_H_

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"

namespace shardwell::cpu {

// A parallel loop for regions that last microseconds. Each thread starts on its own run of
// consecutive tasks, so that it streams through memory, and then steals from the ends of the
// others'. There is no barrier: a thread that the OS has set aside delays only the task it holds,
// which matters because the coordinator shares these cores.
class ThreadPool {
 public:
  using Body = absl::FunctionRef<void(int task, int thread)>;

  // The caller of Run is thread 0, and counts as one of `threads`.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int threads() const { return static_cast<int>(lanes_.size()); }

  // Returns when tasks 0 to `tasks` - 1 have all run. One caller at a time.
  void Run(int tasks, Body body);

 private:
  // The tasks left to a thread: the first in the low half, the end in the high half.
  struct alignas(64) Lane {
    std::atomic<uint64_t> left = 0;
  };

  void Serve(int thread);
  void Work(int thread);

  std::vector<Lane> lanes_;
  const Body* body_ = nullptr;  // Read only by a thread that holds a task.
  alignas(64) std::atomic<uint32_t> generation_ = 0;
  std::atomic<bool> stopping_ = false;
  alignas(64) std::atomic<int> unfinished_ = 0;
  std::vector<std::jthread> workers_;
};

}  // namespace shardwell::cpu

#endif  // SHARDWELL_KERNELS_CPU_THREAD_POOL_H_
