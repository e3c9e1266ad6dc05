// Flags that `serve` shares with `coordinator`, and with `worker`.
#ifndef SHARDWELL_CLI_SERVER_FLAGS_H_
#define SHARDWELL_CLI_SERVER_FLAGS_H_

#include <string>
#include <vector>

#include "cli/command.h"
#include "coordinator/options.h"
#include "worker/device.h"

namespace shardwell {

struct LogOptions {
  std::string format = "text";
  std::vector<std::string> notices;
};

void AddLogFlags(Flags& flags, LogOptions& options);
// Call first, once the flags are parsed.
absl::Status OpenLog(const LogOptions& options);

void AddCoordinatorFlags(Flags& flags, CoordinatorOptions& options, LogOptions& log);
void AddTrustFlags(Flags& flags, TrustOptions& options);
// Those that give a child process the same trust.
std::vector<std::string> TrustFlags(const TrustOptions& options);
void AddDeviceFlags(Flags& flags, DeviceOptions& options);

}  // namespace shardwell

#endif  // SHARDWELL_CLI_SERVER_FLAGS_H_
