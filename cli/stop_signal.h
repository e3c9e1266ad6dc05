#ifndef SHARDWELL_CLI_STOP_SIGNAL_H_
#define SHARDWELL_CLI_STOP_SIGNAL_H_

#include <functional>

namespace shardwell {

// The kernel drops a signal that a container's first process has no handler for. This gives it one
// that exits, until OnStopSignal takes its place.
void ExitOnStopSignalAsInit();

// From now on, the first SIGTERM, SIGINT or SIGHUP calls `action` on a thread of its own, and a
// second SIGINT ends the process. Call once; what `action` uses must never be destroyed.
void OnStopSignal(std::function<void()> action);

}  // namespace shardwell

#endif  // SHARDWELL_CLI_STOP_SIGNAL_H_
