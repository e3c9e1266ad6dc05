#include "kernels/cpu/thread_pool.h"

#include <optional>

#include "kernels/cpu/spin.h"

namespace shardwell::cpu {
namespace {

std::optional<int> Claim(std::atomic<uint64_t>& left, bool from_front) {
  uint64_t seen = left.load(std::memory_order_relaxed);
  while (true) {
    const auto first = static_cast<int>(seen);
    const auto end = static_cast<int>(seen >> 32);
    if (first == end) return std::nullopt;
    const uint64_t rest = from_front ? seen + 1 : seen - (uint64_t{1} << 32);
    if (left.compare_exchange_weak(seen, rest, std::memory_order_acquire)) {
      return from_front ? first : end - 1;
    }
  }
}

}  // namespace

ThreadPool::ThreadPool(int threads) : lanes_(threads) {
  for (int thread = 1; thread < threads; ++thread) {
    workers_.emplace_back([this, thread] { Serve(thread); });
  }
}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  ++generation_;
  generation_.notify_all();
}

void ThreadPool::Run(int tasks, Body body) {
  if (tasks <= 1 || workers_.empty()) {
    for (int task = 0; task < tasks; ++task) body(task, 0);
    return;
  }
  body_ = &body;
  unfinished_.store(tasks, std::memory_order_relaxed);
  const uint64_t count = lanes_.size();
  const auto edge = [&](uint64_t lane) { return (lane * tasks + count - 1) / count; };
  for (uint64_t lane = 0; lane < count; ++lane) {
    lanes_[lane].left.store(edge(lane) | edge(lane + 1) << 32, std::memory_order_release);
  }
  ++generation_;
  generation_.notify_all();
  Work(0);
  while (!SpinUntil([this] { return unfinished_.load(std::memory_order_acquire) == 0; })) {
    if (const int seen = unfinished_; seen != 0) unfinished_.wait(seen);
  }
}

void ThreadPool::Serve(int thread) {
  for (uint32_t seen = 0;;) {
    if (!SpinUntil([&] { return generation_ != seen; })) generation_.wait(seen);
    seen = generation_;
    if (stopping_) return;
    Work(thread);
  }
}

void ThreadPool::Work(int thread) {
  int done = 0;
  for (size_t i = 0; i < lanes_.size(); ++i) {
    Lane& lane = lanes_[(thread + i) % lanes_.size()];
    for (std::optional<int> task; (task = Claim(lane.left, /*from_front=*/i == 0)); ++done) {
      (*body_)(*task, thread);
    }
  }
  if (done > 0 && unfinished_.fetch_sub(done) == done) unfinished_.notify_one();
}

}  // namespace shardwell::cpu
