// Lets `serve` and `coordinator` accept a command line that was written for `vllm serve`.
#ifndef SHARDWELL_CLI_VLLM_FLAGS_H_
#define SHARDWELL_CLI_VLLM_FLAGS_H_

#include <string>
#include <vector>

#include "cli/command.h"

namespace shardwell {

// Rewrites the arguments of `serve` or `coordinator` into the form that our parser takes. It
// handles underscores in flags, aliases such as -tp, --model, counts such as 32k, and flags with
// several values. The arguments of other commands are returned unchanged.
std::vector<std::string> TranslateVllmArguments(const std::vector<std::string>& arguments);

// Declares the vLLM flags that are accepted and ignored, because what they ask for is always done
// or never needed. Each one that is given appends an explanation to `notices`.
void AddIgnoredVllmFlags(Flags& flags, std::vector<std::string>& notices);

}  // namespace shardwell

#endif  // SHARDWELL_CLI_VLLM_FLAGS_H_
