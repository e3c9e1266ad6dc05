// The operations by which the tensor-parallel ranks of a group exchange data.
#ifndef SHARDWELL_KERNELS_COLLECTIVE_H_
#define SHARDWELL_KERNELS_COLLECTIVE_H_

#include "absl/status/status.h"
#include "kernels/shares.h"
#include "kernels/views.h"

namespace shardwell {

// Connects the ranks of one group for one epoch. Every rank must make the same calls in the same
// order, and every rank gets the same bits. Every wait has a deadline. After an error the object
// cannot be used again. On an accelerator the calls are queued like the backend's other operations.
class Collective {
 public:
  virtual ~Collective() = default;

  // Replaces `values` by their sum over the ranks. The view must be contiguous in memory. The sum
  // is taken in float32 and in rank order, except on an accelerator that is not deterministic.
  virtual absl::Status AllReduce(View values) = 0;

  // Copies the `own` of each rank r to the columns `columns.Of(r)` of `all`, on every rank. Both
  // views have one type, and `own` must have the same stride on every rank. In host memory,
  // `own` may be this rank's columns of `all`, which saves a copy.
  virtual absl::Status AllGather(View own, View all, const Shares& columns) = 0;

  // Completes `rows`, which has a row for each choice in `routes`. Rank r has written the rows of
  // the experts `experts.Of(r)`, which are its routes.held. Every rank gets all the rows unchanged.
  virtual absl::Status AllGatherExperts(View rows, const Routes& routes, const Shares& experts) = 0;

  // Speeds up the later calls on memory from Backend::AllocateSummed, where the backend can. It
  // waits for the other ranks, and cannot be undone.
  virtual absl::Status RegisterSymmetricMemory() { return absl::OkStatus(); }

  // Makes current and later waits fail with ABORTED. Any thread may call it.
  virtual void Abort() = 0;
};

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_COLLECTIVE_H_
