// What the planners for FlashInfer's two kernels share. Those kernels do not claim work as they go,
// so the host gives each thread block its list of items.
#ifndef SHARDWELL_KERNELS_CUDA_ATTENTION_LIBRARY_PLAN_H_
#define SHARDWELL_KERNELS_CUDA_ATTENTION_LIBRARY_PLAN_H_

#include <algorithm>
#include <cstdint>
#include <functional>
#include <queue>
#include <span>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "kernels/cuda/attention/attention_params.h"
#include "kernels/cuda/runtime/queue.h"

namespace shardwell::cuda {

// Deals `items` to `workers`, so that all get about the same sum of Item::cost(). The dearest go
// first, each to the worker that has least. Reorders the items by worker, and returns the index of
// each worker's first item, followed by their number.
template <typename Item>
std::vector<int32_t> DealItems(std::vector<Item>& items, int workers) {
  std::ranges::stable_sort(items, std::greater(), &Item::cost);
  using Load = std::pair<int64_t, int>;
  std::priority_queue<Load, std::vector<Load>, std::greater<>> loads;
  for (int worker = 0; worker < workers; ++worker) loads.emplace(0, worker);
  std::vector<std::vector<Item>> lists(workers);
  for (const Item& item : items) {
    const auto [load, worker] = loads.top();
    loads.pop();
    loads.emplace(load + item.cost(), worker);
    lists[worker].push_back(item);
  }
  items.clear();
  std::vector<int32_t> starts = {0};
  for (const std::vector<Item>& list : lists) {
    items.insert(items.end(), list.begin(), list.end());
    starts.push_back(static_cast<int32_t>(items.size()));
  }
  return starts;
}

// An array of a plan in device memory. It stays at one address, so a graph can read it.
template <typename T = int32_t>
class PlanArray {
 public:
  absl::Status Allocate(Device& device, size_t capacity) {
    capacity_ = capacity;
    ASSIGN_OR_RETURN(buffer_, device.Allocate(capacity * sizeof(T)));
    return absl::OkStatus();
  }

  // Uploads `field`, which is a member or a function, of each of `items`.
  template <typename Items, typename Field = std::identity>
  void Upload(Queue& queue, const Items& items, Field field = {}) const {
    CHECK_LE(items.size(), capacity_);
    std::vector<T> values(items.size());
    std::ranges::transform(items, values.begin(), field);
    queue.Upload(values.data(), data(), std::span(values).size_bytes());
  }

  T* data() const { return static_cast<T*>(buffer_.get()); }

 private:
  Buffer buffer_;
  size_t capacity_ = 0;
};

}  // namespace shardwell::cuda

#endif  // SHARDWELL_KERNELS_CUDA_ATTENTION_LIBRARY_PLAN_H_
