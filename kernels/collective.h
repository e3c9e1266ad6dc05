// The operations by which the tensor-parallel ranks of a group exchange data.
#ifndef SHARDWELL_KERNELS_COLLECTIVE_H_
#define SHARDWELL_KERNELS_COLLECTIVE_H_

#include <span>

#include "absl/status/status.h"
#include "base/types.h"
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

  // Copies the `own` of each rank r to the columns `columns[r]` of `all`, on every rank. Both views
  // are float32, and `own` must have the same stride on every rank.
  virtual absl::Status AllGather(View own, View all, std::span<const Range> columns) = 0;

  // Makes current and later waits fail with ABORTED. Any thread may call it.
  virtual void Abort() = 0;
};

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_COLLECTIVE_H_
