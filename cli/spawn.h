#ifndef SHARDWELL_CLI_SPAWN_H_
#define SHARDWELL_CLI_SPAWN_H_

#include <sys/types.h>

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/file.h"

namespace shardwell {

// Starts this program again, with `words` as its command line, and returns the child's pid. The
// child inherits `channel`, and gets its number as the value of the last word. It has a session of
// its own, so Ctrl-C reaches only this process. Only one thread may start children.
absl::StatusOr<pid_t> SpawnSelf(std::vector<std::string> words, const UniqueFd& channel);

// For the child's own process: dies with `parent`, even if that has gone already.
void DieWithParent(pid_t parent);

}  // namespace shardwell

#endif  // SHARDWELL_CLI_SPAWN_H_
