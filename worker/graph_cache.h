#ifndef SHARDWELL_WORKER_GRAPH_CACHE_H_
#define SHARDWELL_WORKER_GRAPH_CACHE_H_

#include <cstdint>
#include <map>
#include <memory>
#include <tuple>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "kernels/accelerator.h"
#include "worker/kv_binding.h"

namespace shardwell {

// Runs passes from graphs, one for each binding and bucket. A bucket's first pass runs eagerly,
// which loads what it needs, and its second is captured. So nothing is captured before a rank is
// ready, in any epoch, and all ranks capture in the same steps.
class GraphCache {
 public:
  using Pass = absl::FunctionRef<absl::Status(const BatchView&)>;

  // With a null `accelerator`, every pass runs eagerly.
  explicit GraphCache(Accelerator* accelerator) : accelerator_(accelerator) {}

  // `pass` must queue the same work whenever it is given the same view. After a capture has
  // failed, other than by an abort or a lost peer, no other is tried.
  absl::Status Run(const GpuKvBinding& binding, Pass pass);

  void Clear() { graphs_.clear(); }

  int64_t replays() const { return replays_; }

 private:
  Accelerator* const accelerator_;
  // By binding, bucket and BatchView::single_tokens. Null until the second pass.
  std::map<std::tuple<const GpuKvBinding*, int, bool>, std::unique_ptr<Graph>> graphs_;
  bool failed_ = false;
  bool lost_peer_ = false;
  int64_t replays_ = 0;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_GRAPH_CACHE_H_
