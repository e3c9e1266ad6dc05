// Starts copies of this program as child processes, and ties their lives to the parent's.
#ifndef SHARDWELL_CLI_SPAWN_H_
#define SHARDWELL_CLI_SPAWN_H_

#include <sys/types.h>

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/file.h"

namespace shardwell {

// Starts this program with `arguments` as its argv, and returns the child's pid. The child inherits
// `channel`, whose descriptor number is appended to `arguments`, so the last of those should be the
// flag that takes it. The child has its own session, so Ctrl-C reaches only this process. Only one
// thread may start children, or another's child could inherit `channel` too.
absl::StatusOr<pid_t> SpawnSelf(std::vector<std::string> arguments, const UniqueFd& channel);

// Makes the kernel kill this process when `parent` exits, or kills it at once if `parent` already
// has. The child calls it as it starts.
void DieWithParent(pid_t parent);

}  // namespace shardwell

#endif  // SHARDWELL_CLI_SPAWN_H_
