// Implements child processes with posix_spawn and prctl.
#include "cli/spawn.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "coordinator/api/key_set.h"

namespace shardwell {
namespace {

// Returns this process's environment without the clients' keys, of which no child has any need.
std::vector<char*> EnvironmentWithoutKeys() {
  std::vector<char*> kept;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::string_view name = text.substr(0, text.find('='));
    if (std::ranges::count(kApiKeyVariables, name) + std::ranges::count(kAdminKeyVariables, name) ==
        0)
      kept.push_back(*entry);
  }
  kept.push_back(nullptr);
  return kept;
}

}  // namespace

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
  const int error = posix_spawn(&pid, "/proc/self/exe", nullptr, &attributes, argv.data(),
                                EnvironmentWithoutKeys().data());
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
