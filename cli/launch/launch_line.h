// Reads the command line of `serve` or `coordinator`, and its --config file, with the meaning that
// `vllm serve` gives them.
#ifndef SHARDWELL_CLI_LAUNCH_LAUNCH_LINE_H_
#define SHARDWELL_CLI_LAUNCH_LAUNCH_LINE_H_

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "cli/command.h"

namespace shardwell {

struct LaunchReport {
  // A message for each flag that is unknown, has a bad value, or needs a feature that is lacking.
  std::vector<std::string> faults;
  // A message for each of vLLM's flags that is accepted and has no effect.
  std::vector<std::string> notices;
  // The file and line of each flag whose value came from --config.
  std::map<std::string, std::string> places;
};

// Passes each good value to `flags`, which must have declared MODEL and --config.
LaunchReport ReadLaunchLine(std::span<const std::string> words, Flags& flags);

// Returns `message` with `place`, a file and line, before it, unless that is empty.
inline std::string AtPlace(std::string_view place, std::string_view message) {
  return absl::StrCat(place, place.empty() ? "" : ": ", message);
}

}  // namespace shardwell

#endif  // SHARDWELL_CLI_LAUNCH_LAUNCH_LINE_H_
