// The tools of the Responses API, as the functions that a chat has. A function in a namespace is
// named NAMESPACE__NAME. A custom tool, which takes free text, is a function of one string.
#ifndef SHARDWELL_COORDINATOR_API_OPENAI_RESPONSES_TOOLS_H_
#define SHARDWELL_COORDINATOR_API_OPENAI_RESPONSES_TOOLS_H_

#include <map>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "base/json.h"
#include "proto/shardwell.pb.h"

namespace shardwell {

// A tool as the client knows it.
struct DeclaredTool {
  // It is empty if the tool is in no namespace.
  std::string space;
  std::string name;
  bool is_custom = false;
};

// The tools of one request, by the names of their functions.
using DeclaredTools = std::map<std::string, DeclaredTool>;

// Returns the name of the function for the tool `name` in the namespace `space`.
std::string FunctionName(std::string_view space, std::string_view name);

// These convert between a custom tool's text and its function's arguments. Arguments of another
// shape are taken as the text.
std::string ArgumentsOfCustomInput(std::string_view input);
std::string CustomInputOfArguments(const std::string& arguments);

// Reads a list of tools. It adds each to `declared`, and its function to `functions`.
absl::Status ReadResponsesTools(const Json& tools, DeclaredTools& declared, JsonArray& functions);

// Reads `tool_choice`, which may be null.
absl::Status ReadResponsesToolChoice(const Json& choice, const DeclaredTools& declared,
                                     v1::Chat& out);

}  // namespace shardwell

#endif  // SHARDWELL_COORDINATOR_API_OPENAI_RESPONSES_TOOLS_H_
