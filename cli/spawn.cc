// Implements child processes with posix_spawn and prctl.
#include "cli/spawn.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>

#include "absl/strings/str_cat.h"

namespace shardwell {

absl::StatusOr<pid_t> SpawnSelf(std::vector<std::string> arguments, const UniqueFd& channel) {
  // Clear close-on-exec, so that the child inherits the descriptor.
  fcntl(channel.get(), F_SETFD, 0);
  arguments.push_back(absl::StrCat(channel.get()));
  std::vector<char*> argv(arguments.size() + 1);
  for (size_t i = 0; i < arguments.size(); ++i) argv[i] = arguments[i].data();
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
  pid_t pid = 0;
  const int error = posix_spawn(&pid, "/proc/self/exe", nullptr, &attributes, argv.data(), environ);
  posix_spawnattr_destroy(&attributes);
  if (error != 0) return absl::ErrnoToStatus(error, "cannot start a worker");
  return pid;
}

void DieWithParent(pid_t parent) {
  // The child was started as /proc/self/exe, so `ps` would call it "exe".
  prctl(PR_SET_NAME, "shardwell");
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) raise(SIGKILL);
}

}  // namespace shardwell
