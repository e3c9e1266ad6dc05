// Declares the flags that `serve` shares with `coordinator` or with `worker`. Each function binds
// flags to the fields of its options, which must outlive the parsing.
#ifndef SHARDWELL_CLI_SERVER_FLAGS_H_
#define SHARDWELL_CLI_SERVER_FLAGS_H_

#include <map>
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

// What the flags of `coordinator`, and those that `serve` shares with it, are parsed into.
struct CoordinatorFlags {
  CoordinatorOptions options;
  LogOptions log;
  DeviceOptions device;  // Only `serve` has flags for this.
  std::string config_file;
  std::string hf_token;
  // The file and line of each flag that came from --config.
  std::map<std::string, std::string> places;
};

// Declares all of the coordinator's flags, including those for trust and the log, and has the
// command read its words as vLLM would.
void AddCoordinatorFlags(Flags& flags, CoordinatorFlags& parsed);
// Opens the log, checks all that needs no model, and applies --hf-token. Call it first, once the
// flags are parsed. Of several faults, it logs all but the last, which it returns.
absl::Status ApplyCoordinatorFlags(const CoordinatorFlags& parsed);

// Declares the flags for the cluster's token and TLS.
void AddTrustFlags(Flags& flags, TrustOptions& options);
// Returns the command-line arguments that give a child process the same TrustOptions.
std::vector<std::string> TrustFlags(const TrustOptions& options);
// Declares --device and --threads.
void AddDeviceFlags(Flags& flags, DeviceOptions& options);

}  // namespace shardwell

#endif  // SHARDWELL_CLI_SERVER_FLAGS_H_
