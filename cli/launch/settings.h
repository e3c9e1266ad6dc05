// Splits a command line, or a --config file, into the flags that it gives.
#ifndef SHARDWELL_CLI_LAUNCH_SETTINGS_H_
#define SHARDWELL_CLI_LAUNCH_SETTINGS_H_

#include <span>
#include <string>
#include <vector>

#include "cli/launch/flag_names.h"

namespace shardwell {

// One use of a flag.
struct Setting {
  FlagName flag;
  // The flag as it was written.
  std::string spelling;
  // There are several only if the flag takes a list. A flag that takes no value has "true" or
  // "false", which already accounts for a negated spelling.
  std::vector<std::string> values;
  // The file and line, or empty for the command line.
  std::string place;
};

// These return the settings in their order. They append a message to `faults` for each that they
// cannot read, and go on. No message has a secret's value, or that of an unknown flag.
std::vector<Setting> SettingsFromWords(std::span<const std::string> words, const FlagNames& names,
                                       std::vector<std::string>& faults);
std::vector<Setting> SettingsFromFile(const std::string& path, const FlagNames& names,
                                      std::vector<std::string>& faults);

}  // namespace shardwell

#endif  // SHARDWELL_CLI_LAUNCH_SETTINGS_H_
