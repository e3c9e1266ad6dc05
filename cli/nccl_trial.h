// The NCCL test of `shardwell doctor`. It uses one process for each GPU, as a server does.
#ifndef SHARDWELL_CLI_NCCL_TRIAL_H_
#define SHARDWELL_CLI_NCCL_TRIAL_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "cli/command.h"

namespace shardwell {

// Forms a group of the first `gpus` GPUs and runs collectives on it. Returns a line for the report,
// or an error with advice. If a group of several fails, it tries again with NCCL_P2P_DISABLE=1, to
// tell whether peer access is at fault.
absl::StatusOr<std::string> CheckNccl(int gpus, absl::Duration timeout);

// The hidden flags with which CheckNccl starts `doctor` as one of its ranks.
struct NcclRankOptions {
  int rank = 0;
  // The number of ranks in the trial. It is 0 unless this process is one of them.
  int size = 0;
  bool no_peer_access = false;
  int parent_pid = 0;
  int parent_fd = -1;
};

void AddNcclRankFlags(Flags& flags, NcclRankOptions& options);
// Runs this process as one rank of a trial, and reports the outcome over `options.parent_fd`.
void RunAsNcclRank(const NcclRankOptions& options, absl::Duration timeout);

}  // namespace shardwell

#endif  // SHARDWELL_CLI_NCCL_TRIAL_H_
