#ifndef SHARDWELL_KERNELS_COLLECTIVE_H_
#define SHARDWELL_KERNELS_COLLECTIVE_H_

#include <span>

#include "absl/status/status.h"
#include "base/types.h"
#include "kernels/views.h"

namespace shardwell {

// The ranks of one group, for one epoch. Every rank makes the same calls in the same order, and
// gets the same bits. Every wait has a deadline. After an error the object is of no further use.
// On an accelerator the calls are queued like its other operations.
class Collective {
 public:
  virtual ~Collective() = default;

  // Sums `values`, whose rows lie together, over the ranks: in fp32 and in rank order, except on
  // an accelerator that is not deterministic.
  virtual absl::Status AllReduce(View values) = 0;

  // Puts each rank r's `own` in `columns[r]` of `all`. Both are float32, and `own` has the same
  // stride on every rank.
  virtual absl::Status AllGather(View own, View all, std::span<const Range> columns) = 0;

  // Makes waits, now and later, fail with ABORTED. Any thread may call it.
  virtual void Abort() = 0;
};

}  // namespace shardwell

#endif  // SHARDWELL_KERNELS_COLLECTIVE_H_
