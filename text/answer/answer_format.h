// How a family of models marks its reasoning and its tool calls.
#ifndef SHARDWELL_TEXT_ANSWER_ANSWER_FORMAT_H_
#define SHARDWELL_TEXT_ANSWER_ANSWER_FORMAT_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace shardwell {

struct Tool {
  std::string name;
  std::string parameters;  // A JSON schema; empty if it takes none.
  bool strict = false;     // Its arguments must fit the schema even if the model chose to call it.
};

struct ToolFormat {
  enum class Syntax : uint8_t {
    kJson,       // {"name": "f", "arguments": {"x": 1}}
    kNamedJson,  // That, or f[ARGS]{"x": 1}
    kGlm,        // f<arg_key>x</arg_key><arg_value>1</arg_value>
    kQwenXml,    // <function=f><parameter=x>1</parameter></function>
    kGemma,      // call:f{x:1}
  };

  std::string_view name;  // For --tool-call-parser.
  Syntax syntax;
  // Around a call. Without `begin`, calls can only open the answer.
  std::string_view begin;
  std::string_view end;
  // A call that is forced is `before_name`, the name, `after_name`, the arguments and
  // `after_arguments`.
  std::string_view before_name;
  std::string_view after_name;
  std::string_view after_arguments;
  std::string_view separator;
};

struct ReasoningFormat {
  std::string_view name;  // For --reasoning-parser.
  std::string_view begin;
  std::string_view end;
};

// Each is null for a model that has none.
struct AnswerFormat {
  const ToolFormat* tools = nullptr;
  const ReasoningFormat* reasoning = nullptr;

  // Whether a special token with this text must reach the parser.
  bool IsMarker(std::string_view token) const;
};

// For a model that must call a tool, and has no format of its own.
const ToolFormat& PlainToolFormat();

// Takes the values of --tool-call-parser and --reasoning-parser, with vLLM's names for them. "auto"
// goes by the source of the chat template.
absl::StatusOr<AnswerFormat> ChooseAnswerFormat(std::string_view tool_parser,
                                                std::string_view reasoning_parser,
                                                std::string_view chat_template);

// What one answer may hold.
struct AnswerRules {
  AnswerFormat format;  // Its `tools` is null unless the answer may call one.
  std::vector<Tool> tools;
  bool starts_in_reasoning = false;  // The prompt has opened it.
  bool must_call = false;
  bool parallel_calls = true;
  bool has_output_format =
      false;  // The answer is calls or else such text, which may hold anything.
};

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_ANSWER_ANSWER_FORMAT_H_
