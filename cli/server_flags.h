// Declares the flags that `serve` shares with `coordinator` or with `worker`. Each function binds
// flags to the fields of its options, which must outlive the parsing.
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
  // Messages that parsing produced, which OpenLog logs once the format is known.
  std::vector<std::string> notices;
};

void AddLogFlags(Flags& flags, LogOptions& options);
// Applies --log-format and logs the notices. Call it first, once the flags are parsed.
absl::Status OpenLog(const LogOptions& options);

// Declares all of the coordinator's flags, including those for trust and the log.
void AddCoordinatorFlags(Flags& flags, CoordinatorOptions& options, LogOptions& log);
// Declares the flags for the cluster's token and TLS.
void AddTrustFlags(Flags& flags, TrustOptions& options);
// Returns the command-line arguments that give a child process the same TrustOptions.
std::vector<std::string> TrustFlags(const TrustOptions& options);
// Declares --device and --threads.
void AddDeviceFlags(Flags& flags, DeviceOptions& options);

}  // namespace shardwell

#endif  // SHARDWELL_CLI_SERVER_FLAGS_H_
