#include "cli/local_workers.h"

#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "absl/strings/str_cat.h"

namespace shardwell {

LocalWorkers::~LocalWorkers() {
  for (const pid_t pid : pids_) kill(pid, SIGKILL);
  for (const pid_t pid : pids_) waitpid(pid, nullptr, 0);
}

absl::Status LocalWorkers::Start(const std::string& coordinator, const DeviceOptions& device) {
  std::vector<std::string> words = {"shardwell",     "worker",
                                    "--coordinator", coordinator,
                                    "--device",      device.device,
                                    "--threads",     absl::StrCat(device.threads),
                                    "--parent-pid",  absl::StrCat(getpid())};
  std::vector<char*> argv(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) argv[i] = words[i].data();

  // In a session of its own, Ctrl-C reaches only the coordinator, which stops the workers in order.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
  pid_t pid = 0;
  const int error = posix_spawn(&pid, "/proc/self/exe", nullptr, &attributes, argv.data(), environ);
  posix_spawnattr_destroy(&attributes);
  if (error != 0) return absl::ErrnoToStatus(error, "cannot start a worker");
  pids_.push_back(pid);
  return absl::OkStatus();
}

absl::Status LocalWorkers::Check() {
  for (const pid_t pid : pids_) {
    int status = 0;
    if (waitpid(pid, &status, WNOHANG) != pid) continue;
    const std::string how = WIFSIGNALED(status) ? strsignal(WTERMSIG(status))
                                                : absl::StrCat("exit code ", WEXITSTATUS(status));
    std::erase(pids_, pid);
    return absl::UnavailableError(absl::StrCat("the worker with pid ", pid, " ended: ", how));
  }
  return absl::OkStatus();
}

void DieWithParent(pid_t parent) {
  prctl(PR_SET_NAME, "shardwell");  // It was started as /proc/self/exe.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) raise(SIGKILL);
}

}  // namespace shardwell
