#include "cli/spawn.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>

#include "absl/strings/str_cat.h"

namespace shardwell {

absl::StatusOr<pid_t> SpawnSelf(std::vector<std::string> words, const UniqueFd& channel) {
  fcntl(channel.get(), F_SETFD, 0);
  words.push_back(absl::StrCat(channel.get()));
  std::vector<char*> argv(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) argv[i] = words[i].data();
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
  prctl(PR_SET_NAME, "shardwell");  // It was started as /proc/self/exe.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) raise(SIGKILL);
}

}  // namespace shardwell
