// One process of the group with which `shardwell doctor` tests NCCL.
#ifndef SHARDWELL_WORKER_DIAGNOSTICS_NCCL_TRIAL_RANK_H_
#define SHARDWELL_WORKER_DIAGNOSTICS_NCCL_TRIAL_RANK_H_

#include "absl/time/time.h"
#include "base/net/local_socket.h"

namespace shardwell {

// The process's place in that group.
struct NcclTrialOptions {
  int rank = 0;  // This is also the number of its GPU.
  int size = 0;
  absl::Duration timeout;
};

// Speaks a small part of the rank protocol with `parent`. It sends a UniqueId, which is empty
// unless this is rank 0, waits for a Join, runs every collective that a server may use, and sends
// Joined. A Failure may replace either message. It returns only when the parent closes the socket,
// since exiting earlier could break a slower rank's collective.
void RunNcclTrialRank(const NcclTrialOptions& place, LocalSocket& parent);

inline constexpr size_t kMaxNcclTrialMessageBytes = size_t{1} << 16;

}  // namespace shardwell

#endif  // SHARDWELL_WORKER_DIAGNOSTICS_NCCL_TRIAL_RANK_H_
