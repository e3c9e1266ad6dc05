// Reads a YAML file of settings, on top of yaml-cpp.
#ifndef SHARDWELL_CLI_LAUNCH_YAML_FILE_H_
#define SHARDWELL_CLI_LAUNCH_YAML_FILE_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/json.h"

namespace shardwell {

// One key of the file's mapping, with its value.
struct YamlEntry {
  std::string key;
  // The file and the key's line, as in "serve.yaml:3".
  std::string place;
  // The value, in which a scalar without quotes is a boolean or a number if it looks like one.
  Json value;
  // The value as text, or each item's text if it is a list. A scalar is exactly as it was written,
  // so that 1.10 is not 1.1, and anything else is JSON.
  std::vector<std::string> texts;
};

// Reads a file that is empty or holds one mapping. Aliases and merge keys are expanded, and a
// repeated key keeps its last value. An error gives the file and the line, and quotes nothing from
// the file, which may hold secrets.
absl::StatusOr<std::vector<YamlEntry>> ReadYamlFile(const std::string& path);

}  // namespace shardwell

#endif  // SHARDWELL_CLI_LAUNCH_YAML_FILE_H_
