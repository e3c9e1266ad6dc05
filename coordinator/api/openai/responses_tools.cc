// Reads `tools` and `tool_choice` of the Responses API.
#include "coordinator/api/openai/responses_tools.h"

#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "base/status.h"
#include "coordinator/api/limits.h"
#include "coordinator/api/openai/chat_translation.h"
#include "text/answer/answer_format.h"

namespace shardwell {
namespace {

constexpr char kCustomInputKey[] = "input";

// Returns the function for a custom tool. The description shows the model the tool's grammar, if it
// has one. A regular expression is also enforced.
absl::StatusOr<Json> CustomFunction(std::string_view name, const Json& tool) {
  std::string description;
  std::string syntax;
  std::string grammar;
  RETURN_IF_ERROR(ReadField(tool, "description", &description));
  RETURN_IF_ERROR(ReadField(MemberOrNull(tool, "format"), "syntax", &syntax));
  RETURN_IF_ERROR(ReadField(MemberOrNull(tool, "format"), "definition", &grammar));
  if (!grammar.empty()) {
    absl::StrAppend(&description, description.empty() ? "" : "\n\n", "Write `", kCustomInputKey,
                    "` in this ", syntax, " grammar:\n", grammar);
  }
  JsonObject input = {{"type", "string"}};
  const bool is_enforced = syntax == "regex";
  if (is_enforced) input["pattern"] = absl::StrCat("^(?:", grammar, ")$");
  JsonObject parameters = {{"type", "object"}};
  parameters["properties"].emplace_object()[kCustomInputKey] = std::move(input);
  parameters["required"].emplace_array().emplace_back(kCustomInputKey);
  parameters["additionalProperties"] = false;
  return FunctionTool(name, description.empty() ? Json() : Json(description), std::move(parameters),
                      is_enforced ? Json(true) : Json());
}

// Reads a tool that is no namespace, and belongs to the namespace `space`, which may be empty.
absl::Status ReadTool(const Json& tool, const std::string& space, DeclaredTools& declared,
                      JsonArray& functions) {
  std::string type = "function";
  RETURN_IF_ERROR(ReadField(tool, "type", &type));
  if (type != "function" && type != "custom") {
    return UnsupportedType(type,
                           "this server has no built-in tools, so give only function, custom and "
                           "namespace tools");
  }
  DeclaredTool entry{.space = space, .is_custom = type == "custom"};
  RETURN_IF_ERROR(RequireField(tool, "name", &entry.name));
  const std::string name = FunctionName(space, entry.name);
  // The length is checked this early because a namespace's name is repeated for each tool.
  if (name.size() > kMaxToolNameBytes)
    return InvalidField("name", "may have at most ", kMaxToolNameBytes,
                        " bytes, with its namespace");
  if (!declared.emplace(name, std::move(entry)).second)
    return Invalid("two tools have the name `", name, "`");
  if (declared.size() > kMaxTools) return Invalid("there are more than ", kMaxTools, " tools");
  if (type == "function") {
    functions.push_back(FunctionTool(name, MemberOrNull(tool, "description"),
                                     MemberOrNull(tool, "parameters"),
                                     MemberOrNull(tool, "strict")));
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(Json function, CustomFunction(name, tool));
  functions.push_back(std::move(function));
  return absl::OkStatus();
}

absl::Status ReadNamespace(const Json& tool, DeclaredTools& declared, JsonArray& functions) {
  std::string space;
  RETURN_IF_ERROR(RequireField(tool, "name", &space));
  for (const Json& member : AsList(MemberOrNull(tool, "tools")))
    RETURN_IF_ERROR(ReadTool(member, space, declared, functions));
  return absl::OkStatus();
}

// Returns the functions that an entry of `tool_choice` names: one tool, or those of a namespace. A
// tool's namespace may be left out.
absl::StatusOr<std::vector<std::string_view>> FunctionsNamedBy(const Json& entry,
                                                               const DeclaredTools& declared) {
  std::string type;
  std::string space;
  std::string name;
  RETURN_IF_ERROR(RequireField(entry, "type", &type));
  if (type != "function" && type != "custom" && type != "namespace")
    return UnsupportedType(type, "name a function or a custom tool");
  RETURN_IF_ERROR(ReadField(entry, "namespace", &space));
  RETURN_IF_ERROR(RequireField(entry, "name", &name));
  const bool is_namespace = type == "namespace";
  if (const auto found = declared.find(FunctionName(space, name));
      found != declared.end() && !is_namespace)
    return std::vector<std::string_view>{found->first};
  std::vector<std::string_view> functions;
  for (const auto& [function, tool] : declared) {
    if (is_namespace ? tool.space == name : space.empty() && tool.name == name)
      functions.push_back(function);
  }
  if (functions.empty()) return Invalid("`tools` has no `", name.substr(0, kMaxToolNameBytes), "`");
  return functions;
}

absl::Status ReadAllowedTools(const Json& choice, const DeclaredTools& declared, v1::Chat& out) {
  std::string mode = "auto";
  RETURN_IF_ERROR(ReadField(choice, "mode", &mode));
  if (mode != "auto" && mode != "required") return InvalidField("mode", "must be auto or required");
  const auto entries = AsList(MemberOrNull(choice, "tools"));
  if (entries.size() > kMaxTools) return Invalid("it allows more than ", kMaxTools, " tools");
  std::set<std::string_view> allowed;
  for (const Json& entry : entries) {
    ASSIGN_OR_RETURN(const auto functions, FunctionsNamedBy(entry, declared));
    allowed.insert(functions.begin(), functions.end());
  }
  for (const std::string_view name : allowed) out.add_allowed_tools(name);
  if (mode == "required") {
    if (allowed.empty()) return Invalid("it requires a call, and allows no tool");
    out.set_tool_choice(v1::TOOL_CHOICE_REQUIRED);
  } else if (allowed.empty()) {
    out.set_tool_choice(v1::TOOL_CHOICE_NONE);
  }
  return absl::OkStatus();
}

}  // namespace

std::string FunctionName(std::string_view space, std::string_view name) {
  return absl::StrCat(space, space.empty() ? "" : "__", name);
}

std::string ArgumentsOfCustomInput(std::string_view input) {
  return absl::StrCat("{\"", kCustomInputKey, "\": ", QuoteJson(input), "}");
}

std::string CustomInputOfArguments(const std::string& arguments) {
  const absl::StatusOr<Json> parsed = ParseJson(arguments);
  std::string input;
  return parsed.ok() && RequireField(*parsed, kCustomInputKey, &input).ok() ? input : arguments;
}

absl::Status ReadResponsesTools(const Json& tools, DeclaredTools& declared, JsonArray& functions) {
  if (!tools.is_null() && !tools.is_array()) return InvalidField("tools", "must be a list");
  int index = 0;
  for (const Json& tool : AsList(tools)) {
    const absl::Status read = MemberOrNull(tool, "type") == "namespace"
                                  ? ReadNamespace(tool, declared, functions)
                                  : ReadTool(tool, /*space=*/"", declared, functions);
    RETURN_IF_ERROR(AnnotateField(read, absl::StrCat("tools[", index++, "]")));
  }
  return absl::OkStatus();
}

absl::Status ReadResponsesToolChoice(const Json& choice, const DeclaredTools& declared,
                                     v1::Chat& out) {
  if (choice.is_null() || choice == "auto") return absl::OkStatus();
  if (choice == "none" || choice == "required") {
    out.set_tool_choice(choice == "none" ? v1::TOOL_CHOICE_NONE : v1::TOOL_CHOICE_REQUIRED);
    return absl::OkStatus();
  }
  if (!choice.is_object()) return Invalid(R"(it must be "auto", "none", "required" or an object)");
  if (MemberOrNull(choice, "type") == "allowed_tools")
    return ReadAllowedTools(choice, declared, out);
  ASSIGN_OR_RETURN(const auto functions, FunctionsNamedBy(choice, declared));
  if (functions.size() > 1)
    return Invalid("it names several tools; give a `name` and its `namespace`");
  out.set_tool_name(functions[0]);
  return absl::OkStatus();
}

}  // namespace shardwell
