// Handles the signals that ask a server to stop.
#ifndef SHARDWELL_CLI_STOP_SIGNAL_H_
#define SHARDWELL_CLI_STOP_SIGNAL_H_

#include <functional>

namespace shardwell {

// If this process has pid 1, as in a container, makes SIGTERM and SIGINT exit it until OnStopSignal
// is called. The kernel drops signals for which pid 1 has no handler.
void ExitOnStopSignalAsInit();

// Makes the first SIGTERM, SIGINT or SIGHUP call `action` on a separate thread. A second SIGINT
// ends the process. Also ignores SIGPIPE and SIGXFSZ. Call it once. The thread is never joined, so
// what `action` uses must never be destroyed.
void OnStopSignal(std::function<void()> action);

}  // namespace shardwell

#endif  // SHARDWELL_CLI_STOP_SIGNAL_H_
