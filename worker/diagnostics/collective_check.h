#ifndef SHARDWELL_WORKER_DIAGNOSTICS_COLLECTIVE_CHECK_H_
#define SHARDWELL_WORKER_DIAGNOSTICS_COLLECTIVE_CHECK_H_

#include <vector>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "kernels/collective.h"
#include "worker/model/sharding.h"

namespace shardwell {

// Runs each collective on small whole numbers, whose sums are exact in any order, and compares the
// results with what the host works out. Every rank of the group must make the same calls.
class CollectiveCheck {
 public:
  // It allocates all that it needs now, since freeing could later wait for a stuck collective.
  // `gpu` must outlive the check.
  static absl::StatusOr<CollectiveCheck> Create(Backend& gpu, const Sharding& sharding,
                                                int hidden_size, int vocab_size);

  absl::Status CheckGather(Collective& collective) const;
  // Sums a decode step's row in each type, and a message as large as a prefill's.
  absl::Status CheckSums(Collective& collective, bool from_graphs = false) const;

 private:
  CollectiveCheck(Backend& gpu, const Sharding& sharding) : gpu_(&gpu), sharding_(sharding) {}

  absl::Status CheckSum(Collective& collective, View values, bool from_graph) const;

  Backend* gpu_;
  Sharding sharding_;
  OwnedView activations_;
  OwnedView embedding_;  // The one sum that is float32.
  OwnedView own_logits_;
  OwnedView logits_;
};

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_DIAGNOSTICS_COLLECTIVE_CHECK_H_
