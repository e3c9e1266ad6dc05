// The part of the GPU self-check that covers what the ranks do together.
#ifndef SHARDWELL_WORKER_DIAGNOSTICS_COLLECTIVE_CHECK_H_
#define SHARDWELL_WORKER_DIAGNOSTICS_COLLECTIVE_CHECK_H_

#include <vector>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "kernels/collective.h"
#include "worker/model/sharding.h"

namespace shardwell {

// Runs each collective and compares its result, bit for bit, with what the host works out. The sums
// are of small integers, and so are exact in any order. Every rank of the group must make the same
// calls.
class CollectiveCheck {
 public:
  // Allocates every buffer in advance, because freeing one during a check could wait forever for a
  // stuck collective. `gpu` must outlive the check.
  static absl::StatusOr<CollectiveCheck> Create(Backend& gpu, const Sharding& sharding,
                                                int hidden_size, int vocab_size, bool has_experts);

  // Checks an all-gather of logits, and one of activations if the model makes those.
  absl::Status CheckGathers(Collective& collective) const;
  // Checks Collective::AllGatherExperts and the order of the experts' rows, if the ranks exchange
  // such rows.
  absl::Status CheckExpertGather(Collective& collective) const;
  // Checks that sampling from the ranks' shares of the logits gives the tokens of the whole rows.
  absl::Status CheckSampling(Collective& collective) const;
  // Checks all-reduces of one row in the activations' type, of one row in float32, and of a message
  // as large as a prefill's. With `from_graphs`, each is captured in a graph and replayed.
  absl::Status CheckSums(Collective& collective, bool from_graphs = false) const;

 private:
  struct Gather {
    OwnedView own;  // This rank's columns of `all`.
    OwnedView all;
  };

  CollectiveCheck(Backend& gpu, const Sharding& sharding) : gpu_(&gpu), sharding_(sharding) {}

  absl::StatusOr<Gather> AllocateGather(int columns, DType dtype) const;
  absl::Status CheckSum(Collective& collective, View values, bool from_graph) const;

  Backend* gpu_;
  Sharding sharding_;
  OwnedView activations_;
  OwnedView embedding_;          // Embeddings are the only values that a model sums in float32.
  std::vector<Gather> gathers_;  // The first is of logits.
  // These four are allocated only for CheckExpertGather.
  OwnedRoutes routes_;
  OwnedView router_logits_;
  OwnedView token_rows_;
  OwnedView expert_rows_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_DIAGNOSTICS_COLLECTIVE_CHECK_H_
