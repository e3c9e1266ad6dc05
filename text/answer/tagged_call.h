// Tool calls whose arguments are not JSON: GLM's, Qwen3 Coder's and Gemma's.
#ifndef SHARDWELL_TEXT_ANSWER_TAGGED_CALL_H_
#define SHARDWELL_TEXT_ANSWER_TAGGED_CALL_H_

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "text/answer/answer_format.h"

namespace shardwell {

struct WholeCall {
  std::string name;
  std::string arguments;  // A JSON object.
};

// Takes what stands between a call's markers; none if that is no call. Where the syntax does not
// tell 12 from "12", the tool's schema does.
std::optional<WholeCall> ParseTaggedCall(ToolFormat::Syntax syntax, std::string_view text,
                                         std::span<const Tool> tools);

// Whether a model could mean `name` as that of a tool.
bool IsToolName(std::string_view name);

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_ANSWER_TAGGED_CALL_H_
