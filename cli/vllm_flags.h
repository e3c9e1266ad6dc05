// What it takes for a `vllm serve` line to start.
#ifndef SHARDWELL_CLI_VLLM_FLAGS_H_
#define SHARDWELL_CLI_VLLM_FLAGS_H_

#include <string>
#include <vector>

#include "cli/command.h"

namespace shardwell {

// Puts the arguments of `serve` and `coordinator` in our own spelling; leaves others alone.
std::vector<std::string> RespellVllmLine(const std::vector<std::string>& arguments);

// Flags that ask for what is done anyway, or never needed. Each that is given adds a notice.
void AddInertVllmFlags(Flags& flags, std::vector<std::string>& notices);

}  // namespace shardwell

#endif  // SHARDWELL_CLI_VLLM_FLAGS_H_
