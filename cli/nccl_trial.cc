// Starts the processes of an NCCL trial, passes NCCL's unique id between them, and collects the
// results.
#include "cli/nccl_trial.h"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <memory>
#include <thread>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "base/status.h"
#include "cli/spawn.h"
#include "proto/rank.pb.h"
#include "worker/diagnostics/nccl_trial_rank.h"

namespace shardwell {
namespace {

// Beyond its timeout, a rank has this long to open its GPU and to give up on a collective.
constexpr absl::Duration kRankGrace = absl::Minutes(1);

// The processes of one trial. None outlives it.
class TrialGroup {
 public:
  TrialGroup() = default;
  TrialGroup(const TrialGroup&) = delete;
  TrialGroup& operator=(const TrialGroup&) = delete;

  ~TrialGroup() {
    for (const pid_t pid : pids_) kill(pid, SIGKILL);
    for (const pid_t pid : pids_) waitpid(pid, nullptr, 0);
  }

  // Starts the ranks and waits until each has reported, rank 0 with the unique id. Then sends that
  // id to all, and waits for the results of their collectives.
  absl::Status Run(int gpus, absl::Duration timeout, bool no_peer_access) {
    for (int rank = 0; rank < gpus; ++rank) {
      std::vector<std::string> arguments = {
          "shardwell",      "doctor",
          "--nccl-timeout", absl::StrCat(absl::ToInt64Seconds(timeout)),
          "--nccl-rank",    absl::StrCat(rank),
          "--nccl-size",    absl::StrCat(gpus),
          "--parent-pid",   absl::StrCat(getpid())};
      if (no_peer_access) arguments.emplace_back("--nccl-no-peer-access");
      arguments.emplace_back("--parent-fd");
      RETURN_IF_ERROR(Start(std::move(arguments)));
    }
    ASSIGN_OR_RETURN(const rank::WorkerMessage first, ReceiveFromAll());
    rank::Join join;
    join.set_unique_id(first.unique_id().id());
    for (const auto& socket : sockets_) socket->Send(join);
    return ReceiveFromAll().status();
  }

 private:
  // Starts one rank's process, with a socket to this one.
  absl::Status Start(std::vector<std::string> arguments) {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
      return absl::ErrnoToStatus(errno, "cannot start a worker");
    }
    sockets_.push_back(std::make_unique<LocalSocket>(UniqueFd(ends[0])));
    ASSIGN_OR_RETURN(const pid_t pid, SpawnSelf(std::move(arguments), UniqueFd(ends[1])));
    pids_.push_back(pid);
    return absl::OkStatus();
  }

  // Waits for a message from each rank, and returns rank 0's. The first failure ends the group,
  // since the other ranks would only wait for that one.
  absl::StatusOr<rank::WorkerMessage> ReceiveFromAll() {
    std::vector<rank::WorkerMessage> messages(sockets_.size());
    absl::Mutex mutex;
    absl::Status first_failure;
    const auto receive = [&](size_t gpu) {
      const bool received = sockets_[gpu]->Read(messages[gpu], kMaxNcclTrialMessageBytes);
      if (received && !messages[gpu].has_failure()) return;
      const absl::MutexLock lock(mutex);
      first_failure.Update(absl::UnavailableError(absl::StrCat(
          "GPU ", gpu, ": ",
          received ? messages[gpu].failure().message() : "its process hung or crashed")));
      for (const auto& socket : sockets_) socket->Close();
    };
    std::vector<std::jthread> listeners(sockets_.size());
    for (size_t gpu = 0; gpu < listeners.size(); ++gpu) listeners[gpu] = std::jthread(receive, gpu);
    listeners.clear();
    RETURN_IF_ERROR(first_failure);
    return messages[0];
  }

  std::vector<pid_t> pids_;
  std::vector<std::unique_ptr<LocalSocket>> sockets_;
};

}  // namespace

absl::StatusOr<std::string> CheckNccl(int gpus, absl::Duration timeout) {
  absl::Status status = TrialGroup().Run(gpus, timeout, /*no_peer_access=*/false);
  if (status.ok()) return absl::StrCat("a group of ", gpus, " joined, gathered and summed");
  if (gpus == 1) return status;
  if (!TrialGroup().Run(gpus, timeout, /*no_peer_access=*/true).ok()) {
    return Annotate(status, "it fails with and without NCCL_P2P_DISABLE=1");
  }
  return absl::UnavailableError(
      "peer access between the GPUs is broken: NCCL works only with NCCL_P2P_DISABLE=1. Set that "
      "for the server, which makes its collectives slower, or turn off the host's PCIe ACS or "
      "IOMMU");
}

void AddNcclRankFlags(Flags& flags, NcclRankOptions& options) {
  constexpr char kHelp[] = "Set by `doctor`";
  flags.Section("");
  flags.Add("--nccl-rank", &options.rank, 0, 1023, kHelp);
  flags.Add("--nccl-size", &options.size, 1, 1024, kHelp);
  flags.Add("--nccl-no-peer-access", &options.no_peer_access, kHelp);
  flags.Add("--parent-pid", &options.parent_pid, 1, 1 << 30, kHelp);
  flags.Add("--parent-fd", &options.parent_fd, 0, 1 << 30, kHelp);
}

void RunAsNcclRank(const NcclRankOptions& options, absl::Duration timeout) {
  DieWithParent(options.parent_pid);
  // If the driver holds this process for good, the alarm ends it, and so the parent's wait.
  alarm(absl::ToInt64Seconds(timeout + kRankGrace));
  if (options.no_peer_access) setenv("NCCL_P2P_DISABLE", "1", /*overwrite=*/1);
  LocalSocket parent{UniqueFd(options.parent_fd)};
  RunNcclTrialRank({options.rank, options.size, timeout}, parent);
}

}  // namespace shardwell
