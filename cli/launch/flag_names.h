// Finds the flag that a spelling means, under vLLM's rules.
#ifndef SHARDWELL_CLI_LAUNCH_FLAG_NAMES_H_
#define SHARDWELL_CLI_LAUNCH_FLAG_NAMES_H_

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/command.h"
#include "cli/launch/vllm_flags.h"

namespace shardwell {

// The name under which the model is declared, as a positional argument.
inline constexpr char kModel[] = "MODEL";

// What a spelling means.
struct FlagName {
  // The name that the flag was declared with, or has in vLLM's table.
  std::string name;
  Arity arity = Arity::kOne;
  // The one word that a flag with no value may take besides true and false, or empty.
  std::string word;
  // Whether the spelling switches the flag off, as --no-enforce-eager does.
  bool negated = false;
  // For a member of a JSON flag, this is the rest of the spelling, such as ".rope_scaling.factor".
  std::string path;
  // This is null for a flag of the command's own.
  const VllmFlag* vllm = nullptr;

  // Returns whether the flag's values are keys that callers of the server must send.
  bool is_access_key() const { return name == "--api-key" || name == "--admin-api-key"; }
  // Returns whether the flag's values must never be logged.
  bool is_secret() const { return is_access_key() || name == "--hf-token"; }
};

// Knows a command's own flags and vLLM's other ones. Each may be written with underscores, by an
// alias such as -tp, or by a start of its name that no other has. One that takes no value has a
// --no- form, and --enable-X and --disable-X are opposites.
class FlagNames {
 public:
  explicit FlagNames(const Flags& own_flags);

  // `spelling` has its dashes, and no "=value".
  std::optional<FlagName> Find(std::string_view spelling) const;
  // Returns the known spelling that is nearest to one that Find did not know, if any is near.
  std::optional<std::string> Nearest(std::string_view spelling) const;
  // Returns the message for a spelling that Find did not know.
  std::string DescribeUnknown(std::string_view spelling) const;

 private:
  void AddOpposites(const FlagName& flag);
  // Returns the spellings that begin with `start`, one for each meaning.
  std::vector<std::string> Completions(const std::string& start) const;

  std::map<std::string, FlagName> spellings_;
};

}  // namespace shardwell

#endif  // SHARDWELL_CLI_LAUNCH_FLAG_NAMES_H_
