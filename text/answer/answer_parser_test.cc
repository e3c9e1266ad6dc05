// Tests AnswerParser on edge cases. Each family's format is tested on a server in
// tests/api/test_tools.py.
#include "text/answer/answer_parser.h"

#include "absl/strings/str_cat.h"
#include "base/testing/testing.h"

namespace shardwell {
namespace {

AnswerParser ParserFor(const char* tools, AnswerRules rules = {}) {
  rules.format = Unwrap(ChooseAnswerFormat(tools, "qwen3", ""));
  rules.tools = {
      {"f",
       R"({"properties": {"s": {"type": "string"}, "o": {"anyOf": [{"type": "string"}, {"type": "null"}]}, "r": {"$ref": "#/$defs/r"}},
                           "$defs": {"r": {"enum": ["1"]}}})"}};
  return AnswerParser(std::make_shared<const AnswerRules>(std::move(rules)));
}

// Formats `parts` as "reasoning|content|name(arguments)".
std::string Summarize(const AnswerParser::Parts& parts) {
  std::string text = absl::StrCat(parts.reasoning, "|", parts.content, "|");
  for (const auto& call : parts.calls) absl::StrAppend(&text, call.name, "(", call.arguments, ")");
  return text;
}

std::string ParseWhole(const char* tools, std::string_view text, AnswerRules rules = {}) {
  return Summarize(ParserFor(tools, std::move(rules)).Add(text, /*last=*/true));
}

TEST(AnswerParserTest, TextSurroundsSeveralCalls) {
  constexpr char kText[] =
      "A \n<tool_call>{\"name\": \"f\"}</tool_call>\n<tool_call>{\"arguments\": {\"a\": "
      "\"</tool_call>\"}, \"name\": \"g\"}\n</tool_call>";
  EXPECT_EQ(ParseWhole("hermes", kText), R"(|A|f({})g({"a": "</tool_call>"}))");
  EXPECT_EQ(ParseWhole("hermes", kText, {.parallel_calls = false}), "|A|f({})");
  EXPECT_EQ(ParseWhole("llama3_json", R"({"name": "f", "parameters": {}}; {"name": "f"} B)"),
            "|B|f({})f({})");
  EXPECT_EQ(ParseWhole("mistral", R"([TOOL_CALLS][{"name": "f"}, {"name": "g"}])"), "||f({})g({})");
}

TEST(AnswerParserTest, MalformedCallsAreContent) {
  for (const char* text : {"a <tool_call> b", "<tool_call>{\"name\": 1}", "a <tool_c",
                           "x<think>a</think>", "<tool_call>{\"name\": \"f\""}) {
    EXPECT_EQ(ParseWhole("hermes", text), absl::StrCat("|", text, "|"));
  }
  EXPECT_EQ(ParseWhole("llama3_json", R"({"name": "Ann"})"), R"(|{"name": "Ann"}|)");
  EXPECT_EQ(ParseWhole("hermes", R"("<tool_call>{"name": "f"}")", {.has_output_format = true}),
            R"(|"<tool_call>{"name": "f"}"|)");
}

TEST(AnswerParserTest, StreamsOutputAsSoonAsItIsCertain) {
  AnswerParser parser = ParserFor("llama3_json");
  EXPECT_EQ(Summarize(parser.Add("<think>\na </th", /*last=*/false)), "a||");
  EXPECT_EQ(Summarize(parser.Add(R"(ink> {"name": "f", "parameters": {"s)", /*last=*/false)),
            R"(||f({"s))");
  EXPECT_EQ(Summarize(parser.Add(R"(": 1}})", /*last=*/false)), R"(||(": 1}))");
  EXPECT_EQ(Summarize(ParserFor("llama3_json").Add(R"({"age": 1)", /*last=*/false)),
            R"(|{"age": 1|)");
}

TEST(AnswerParserTest, SchemaDecidesTheTypesOfTaggedArguments) {
  std::string call = "<tool_call>f";
  for (const auto& [key, value] :
       {std::pair{"s", " 1"}, {"o", "null"}, {"r", " 1"}, {"x", "[1]"}, {"y", "a"}}) {
    absl::StrAppend(&call, "<arg_key>", key, "</arg_key><arg_value>", value, "</arg_value>");
  }
  EXPECT_EQ(ParseWhole("glm47", call + "</tool_call>"),
            R"(||f({"s": " 1", "o": null, "r": "1", "x": [1], "y": "a"}))");
}

}  // namespace
}  // namespace shardwell
