// Matches the names of modules against the patterns that the config of a quantised checkpoint, or
// of an adapter, lists.
#ifndef SHARDWELL_CHECKPOINT_MODULE_PATTERNS_H_
#define SHARDWELL_CHECKPOINT_MODULE_PATTERNS_H_

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

struct pcre2_real_code_8;

namespace shardwell {

// Returns a tensor's name without the parts that training adds when it saves a model that is still
// wrapped: by torch.compile, FSDP, activation checkpointing, DistributedDataParallel or PEFT.
std::string UnwrapTensorName(std::string_view stored_name);

// Returns `name` with 0 in place of its expert's number, if it has one.
std::string WithFirstExpert(std::string_view name);

// A regular expression that matches at the start of a name, as under Python's re.match.
class NameRegex {
 public:
  // Returns nothing if the pattern is not valid.
  static std::optional<NameRegex> Compile(std::string_view pattern);

  // Returns nothing if it gives up, as it does within milliseconds on a pattern that backtracks
  // without end.
  std::optional<bool> Matches(std::string_view name) const;

 private:
  NameRegex() = default;

  std::shared_ptr<const pcre2_real_code_8> code_;
};

// A set of patterns, of the three kinds that the formats use. A plain name matches whole parts of a
// module's name, so `mlp.gate` does not match `mlp.gate_proj`.
// A pattern with `*`, and a regular expression, must match from the start of the name.
class ModulePatterns {
 public:
  static constexpr std::string_view kRegexPrefix = "re:";

  // Adds a pattern. A regular expression that is not valid gets a warning, and matches nothing.
  void Add(std::string_view pattern);
  // Returns whether a pattern matches `module`, which must have been through WithFirstExpert. All
  // experts of a layer are held in one encoding, so the name of any of them counts for all.
  bool Match(std::string_view module) const;

 private:
  bool MatchSpelling(const std::string& module) const;

  std::set<std::string, std::less<>> names_;
  std::set<std::string> globs_;
  std::vector<NameRegex> regexes_;
};

}  // namespace shardwell

#endif  // SHARDWELL_CHECKPOINT_MODULE_PATTERNS_H_
