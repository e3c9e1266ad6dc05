// The flags of `vllm serve` that are not also shardwell's own.
#ifndef SHARDWELL_CLI_LAUNCH_VLLM_FLAGS_H_
#define SHARDWELL_CLI_LAUNCH_VLLM_FLAGS_H_

#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "cli/command.h"

namespace shardwell {

// A flag that is accepted without effect, or refused. One is accepted only if ignoring it can
// change neither an answer nor who may get one.
struct VllmFlag {
  // Returns an error that gives the reason and the alternative, unless `value` can be ignored.
  // The error calls the flag `spelling`.
  absl::Status Check(std::string_view spelling, const std::string& value) const;

  std::string name;
  Arity arity = Arity::kNone;
  // What shardwell does or lacks.
  std::string_view reason;
  // What to do instead of a flag that is refused. It is empty for one that is always accepted.
  std::string_view alternative;
  // The values with which a refused flag asks for nothing, and is accepted.
  std::vector<std::string_view> harmless_values;
};

std::span<const VllmFlag> VllmFlags();

// Returns vLLM's other names for flags, each with the flag or dotted key that it means.
std::span<const std::pair<std::string_view, std::string_view>> VllmAliases();

}  // namespace shardwell

#endif  // SHARDWELL_CLI_LAUNCH_VLLM_FLAGS_H_
