// How `shardwell doctor` tries NCCL: with a process for each GPU, as a server runs it.
#ifndef SHARDWELL_CLI_NCCL_TRIAL_H_
#define SHARDWELL_CLI_NCCL_TRIAL_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "cli/command.h"

namespace shardwell {

// Says in words what it found. If the group fails, it tries again with NCCL_P2P_DISABLE=1.
absl::StatusOr<std::string> CheckNccl(int gpus, absl::Duration timeout);

// The hidden flags with which CheckNccl starts `doctor` as one of its ranks.
struct NcclRankOptions {
  int rank = 0;
  int size = 0;  // 0 unless this process is such a rank.
  bool no_peer_access = false;
  int parent_pid = 0;
  int parent_fd = -1;
};

void AddNcclRankFlags(Flags& flags, NcclRankOptions& options);
void RunAsNcclRank(const NcclRankOptions& options, absl::Duration timeout);

}  // namespace shardwell

#endif  // SHARDWELL_CLI_NCCL_TRIAL_H_
