// Parses the tool calls whose arguments are not JSON: those of GLM, Qwen3 Coder and Gemma.
#ifndef SHARDWELL_TEXT_ANSWER_TAGGED_CALL_H_
#define SHARDWELL_TEXT_ANSWER_TAGGED_CALL_H_

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "text/answer/answer_format.h"

namespace shardwell {

// A complete tool call.
struct WholeCall {
  std::string name;
  std::string arguments;  // The arguments are the text of a JSON object.
};

// Parses `text`, which stood between a call's markers, or returns nullopt if it is not a call.
// Where the syntax does not tell the number 12 from the string "12", the schema in `tools` decides.
std::optional<WholeCall> ParseTaggedCall(ToolFormat::Syntax syntax, std::string_view text,
                                         std::span<const Tool> tools);

// Returns whether `name` is plausible as the name of a tool, whether or not such a tool exists.
bool IsToolName(std::string_view name);

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_ANSWER_TAGGED_CALL_H_
