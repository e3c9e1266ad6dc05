// The captured graphs of a rank's forward passes.
#ifndef SHARDWELL_WORKER_STEP_GRAPH_CACHE_H_
#define SHARDWELL_WORKER_STEP_GRAPH_CACHE_H_

#include <map>
#include <memory>
#include <tuple>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "kernels/accelerator.h"
#include "worker/step/kv_binding.h"

namespace shardwell {

// Holds a graph for each binding and bucket, and another for batches with adapters, so that the
// base model alone pays nothing for those. All are captured before a group is ready. So no request
// waits for a capture, and the ranks cannot come to differ in what they have captured, which NCCL
// forbids. A pass that has no graph runs eagerly.
class GraphCache {
 public:
  // Queues a forward pass. It must queue the same work whenever it is given the same view.
  using QueuePass = absl::FunctionRef<absl::Status(const BatchView&)>;

  explicit GraphCache(Backend& backend) : backend_(backend) {}

  // Captures `pass` for each bucket from that of the bound batch up to that of `tokens` tokens. The
  // pass first runs eagerly in each, which loads the kernels that it needs.
  //
  // The smallest graphs are also replayed. If one leaves other bits in `result` than the eager pass
  // did, the error is DATA_LOSS. `result` must have whole rows of its buffer.
  absl::Status Capture(GpuKvBinding& binding, int tokens, QueuePass pass, View result);

  // Replays the graph of the bound batch, or else calls `pass`, which must be the one that was
  // captured for this binding.
  absl::Status Run(const GpuKvBinding& binding, QueuePass pass);

  void Clear() { graphs_.clear(); }
  size_t size() const { return graphs_.size(); }

 private:
  // The binding, the bucket, BatchView::one_token_per_sequence, and whether there are adapters.
  using Key = std::tuple<const GpuKvBinding*, int, bool, bool>;

  static Key KeyOf(const GpuKvBinding& binding, int bucket) {
    return {&binding, bucket, binding.view().one_token_per_sequence,
            !binding.token_adapters().empty()};
  }

  // Clears `result`, replays the graph, and requires that it writes what was there.
  absl::Status CompareReplay(Graph& graph, View result);

  Backend& backend_;
  std::map<Key, std::unique_ptr<Graph>> graphs_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_STEP_GRAPH_CACHE_H_
