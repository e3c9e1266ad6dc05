#ifndef SHARDWELL_WORKER_DIAGNOSTICS_NCCL_TRIAL_RANK_H_
#define SHARDWELL_WORKER_DIAGNOSTICS_NCCL_TRIAL_RANK_H_

#include "absl/time/time.h"
#include "base/net/local_socket.h"

namespace shardwell {

struct NcclTrialPlace {
  int rank = 0;  // Also the number of its GPU.
  int size = 0;
  absl::Duration timeout;
};

// One process of the group with which `shardwell doctor` tries NCCL. It speaks a little of the rank
// protocol with `parent`: it sends a UniqueId, which is empty unless it is rank 0, waits for a
// Join, runs every collective that a server may, and sends Joined. A Failure may replace either
// message. It returns only when the parent hangs up, since leaving would cut a slower rank short.
void RunNcclTrialRank(const NcclTrialPlace& place, LocalSocket& parent);

inline constexpr size_t kMaxNcclTrialMessageBytes = size_t{1} << 16;

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_DIAGNOSTICS_NCCL_TRIAL_RANK_H_
