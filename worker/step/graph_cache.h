#ifndef SHARDWELL_WORKER_STEP_GRAPH_CACHE_H_
#define SHARDWELL_WORKER_STEP_GRAPH_CACHE_H_

#include <cstdint>
#include <map>
#include <memory>
#include <tuple>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "kernels/accelerator.h"
#include "worker/step/kv_binding.h"

namespace shardwell {

// Runs passes from graphs, one for each binding and bucket. All are captured before a group is
// ready, so no request waits for a capture, and the ranks cannot come to differ in what they have
// captured, which NCCL forbids. A pass that has no graph runs eagerly.
class GraphCache {
 public:
  using Pass = absl::FunctionRef<absl::Status(const BatchView&)>;

  explicit GraphCache(Backend& backend) : backend_(backend) {}

  // Captures `pass` for the buckets from the bound batch's up to that of `tokens` tokens, on an
  // accelerator. It runs eagerly first in each, which loads what it needs. It must queue the same
  // work whenever it is given the same view. The smallest graphs are also replayed, and it is
  // DATA_LOSS if they leave other bits in `result`, whose rows lie together, than the eager pass
  // did.
  absl::Status Capture(GpuKvBinding& binding, int tokens, Pass pass, View result);

  // `pass` is the one that was captured for this binding.
  absl::Status Run(const GpuKvBinding& binding, Pass pass);

  void Clear() { graphs_.clear(); }

  size_t size() const { return graphs_.size(); }
  int64_t replays() const { return replays_; }

 private:
  absl::Status CompareReplay(Graph& graph, View result);

  Backend& backend_;
  // By binding, bucket and BatchView::single_tokens.
  std::map<std::tuple<const GpuKvBinding*, int, bool>, std::unique_ptr<Graph>> graphs_;
  int64_t replays_ = 0;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_STEP_GRAPH_CACHE_H_
