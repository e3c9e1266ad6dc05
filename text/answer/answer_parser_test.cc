// Tests AnswerParser on the calls that models really write. Every text is parsed both whole and in
// pieces. Each family's format is tested on a server in tests/api/test_tools.py.
#include "text/answer/answer_parser.h"

#include "absl/strings/str_cat.h"
#include "base/testing/testing.h"
#include "text/answer/answer_properties.h"

namespace shardwell {
namespace {

using ::testing::EndsWith;

// The schema has the forms that Pydantic and zod write.
constexpr char kParameters[] = R"({"type": "object", "properties": {
    "s": {"type": "string"}, "t": {"$ref": "#/properties/s"}, "n": {"type": "integer"},
    "b": {"type": "boolean"}, "limit": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
    "note": {"type": ["string", "null"]}, "id": {"anyOf": [{"type": "string"}, {"type": "integer"}]},
    "e": {"allOf": [{"$ref": "#/$defs/E"}]}, "any": {}, "maybe": {"anyOf": [{}, {"type": "null"}]},
    "env": {"type": "object", "additionalProperties": {"type": "string"}},
    "list": {"type": "array", "items": {"$ref": "#"}}},
    "$defs": {"E": {"enum": ["1", "None", 2, null]}}})";

AnswerRules RulesFor(std::string_view tools, AnswerRules rules = {}) {
  rules.format = Unwrap(ChooseAnswerFormat(tools, tools == "gemma4" ? tools : "qwen3", ""));
  rules.tools = {{"f", kParameters}};
  return rules;
}

// Formats the result as "reasoning|content|name(arguments)". An unfinished call lacks its ")".
std::string Parse(const AnswerRules& rules, std::string_view text, bool cut_short = false) {
  const ParsedAnswer answer = ParseAndCheck(rules, text, cut_short);
  std::string result = absl::StrCat(answer.reasoning, "|", answer.content, "|");
  for (const auto& [name, arguments] : answer.calls)
    absl::StrAppend(&result, name, "(", arguments, ")");
  if (answer.has_unfinished_call) result.pop_back();
  return result;
}

// Each case is a text and its result. A null result means that the text is all content.
using Cases = std::initializer_list<std::pair<const char*, const char*>>;

void Expect(const AnswerRules& rules, Cases cases, bool cut_short = false) {
  for (const auto& [text, result] : cases) {
    EXPECT_EQ(Parse(rules, text, cut_short),
              result != nullptr ? result : absl::StrCat("|", text, "|"))
        << text;
  }
}

TEST(AnswerParserTest, TextSurroundsSeveralCalls) {
  constexpr char kText[] =
      "A \n<tool_call>{\"name\": \"f\"}</tool_call>\n<tool_call>{\"arguments\": {\"a\": "
      "\"</tool_call>\"}, \"name\": \"g\"}\n</tool_call>";
  Expect(RulesFor("hermes"), {{kText, R"(|A|f({})g({"a": "</tool_call>"}))"}});
  Expect(RulesFor("hermes", {.parallel_calls = false}), {{kText, "|A|f({})"}});
  Expect(RulesFor("llama3_json"),
         {{R"({"name": "f", "parameters": {}}; {"name": "f"} B)", "|B|f({})f({})"}});
  Expect(RulesFor("mistral"),
         {{R"([TOOL_CALLS][{"name": "f", "arguments": {}, "id": "1"}, {"name": "g"}])",
           "||f({})g({})"},
          {"[TOOL_CALLS]f[CALL_ID]a1[ARGS]{}[TOOL_CALLS]g{} Done {}", "|Done {}|f({})g({})"}});
}

TEST(AnswerParserTest, WhatOnlyResemblesACallIsContent) {
  Expect(RulesFor("hermes"), {{"a <tool_call> b", nullptr},
                              {R"(<tool_call>{"name": 1})", nullptr},
                              {"a <tool_c", nullptr},
                              {"x<think>a</think>", nullptr},
                              {R"(<tool_call>{"name": "f")", nullptr},
                              {R"(<tool_call>{"name": "f", "n": 1}</tool_call>)", nullptr},
                              {R"(<tool_call>{"name": "f", "arguments": "{\"n\": "})", nullptr},
                              {R"(<tool_call>{"name": "f", "arguments": [1]})", nullptr},
                              {R"([{"name": "Ann"}])", nullptr}});
  Expect(RulesFor("llama3_json"),
         {{R"({"name": "Ann"})", nullptr}, {R"(a {"name": "f"})", nullptr}});
  Expect(RulesFor("glm47"), {{"Write <tool_call> and </tool_call>.", nullptr}});
  Expect(RulesFor("qwen3_coder"), {{"<function=g></function>", nullptr}});
  Expect(RulesFor("pythonic"), {{"[1, 2]", nullptr},
                                {"[]", nullptr},
                                {"[f(x) for x in y]", nullptr},
                                {"[dict(a=1)]", nullptr},
                                {"Try [f(n=1)]", nullptr}});
}

TEST(AnswerParserTest, WrappersMayBeMissingDoubledOrLists) {
  constexpr char kCall[] = R"(||f({"n": 1}))";
  Expect(RulesFor("hermes"),
         {{R"(<tool_call><tool_call>{"name": "f", "arguments": {"n": 1}}</tool_call></tool_call>)",
           kCall},
          {R"({"name": "f", "arguments": {"n": 1}}</tool_call>)", kCall},
          {R"(<tool_call>{"name": "f", "arguments": {"n": 1}})", kCall},
          {R"(<tool_call>{"name": "f", "arguments": {"n": 1}</tool_call>)", kCall},
          {R"(<tool_call>{"name": "f", "arguments": {"n": 1</tool_call>)", kCall},
          {R"(<tool_call>{"name": "f", "arguments": {"n": 1}}}</tool_call>)", kCall},
          {R"(<tool_call>{"name": "f", "arguments": "{\"n\": 1}"}</tool_call>)", kCall},
          {R"(<tool_call>{"arguments": {"n": "1"}, "name": "f"</tool_call>)", kCall},
          {R"(<tool_call>[{"name": "f", "arguments": null}, {"name": "g"}]</tool_call>)",
           "||f({})g({})"},
          {"<tool_call>[]</tool_call> No.", "|No.|"}});
  Expect(RulesFor("qwen3_coder"),
         {{"So:\n<function=f>\n<parameter=n>\n1\n</parameter>\n</function>\n</tool_call>",
           R"(|So:|f({"n": 1}))"},
          {"<tool_call>\n<function=f>\n<parameter=n>\n1\n</parameter>\n</function>", kCall},
          {"<tool_call>\n<function=f>\n<parameter=n>\n1\n</parameter>\n</tool_call>", kCall},
          {"<tool_call>\n<function=f>\n<parameter=n>\n1\n</parameter>", kCall},
          {R"(<tool_call>{"name": "f", "arguments": {"n": 1}}</tool_call>)", kCall},
          {"<tool_call><function=f</function><function=f></tool_call>", "||f({})f({})"}});
  Expect(RulesFor("glm47"), {{"<tool_call>f<arg_key>n</arg_key><arg_value>1</arg_value>", kCall}});
  Expect(RulesFor("gemma4"), {{"<|tool_call>:f{n:1}<tool_call|>", kCall},
                              {"<|tool_call>call:f(n=1)<tool_call|><tool_call|>", kCall},
                              {"call:f{n:1}", kCall}});
  Expect(RulesFor("llama3_json"),
         {{R"(Saving. <|python_tag|>{"name": "f", "parameters": {"n": 1}})",
           R"(|Saving.|f({"n": 1}))"},
          {"<|python_tag|>print(1)", "|print(1)|"}});
  Expect(RulesFor("pythonic"), {{"<|python_start|>[f(n=1)]<|python_end|>", kCall},
                                {"[f(), a.b(),]\nDone.", "|Done.|f({})a.b({})"}});
}

TEST(AnswerParserTest, TagsInValuesAreTextAndMissingTagsLoseNothing) {
  constexpr char kBoth[] = R"(||f({"s": "todo.md", "n": 2}))";
  Expect(
      RulesFor("qwen3_coder"),
      {{"<function=f>\n<parameter=s>\ntodo.md\n<parameter=n>\n2\n</parameter>\n</function>", kBoth},
       {"<function=f><parameter=s>todo.md<parameter=n>2</function></tool_call>", kBoth},
       {"<function=f>< parameter = s>todo.md< /parameter ><parameter=n>2</tool_call>", kBoth},
       {"<function=f><parameter=s>\ntodo.md\n</parameter>\n</parameter>\n<parameter=n>2</function>",
        kBoth},
       {"<function=f><parameter=s>\na\n<parameter=x>\nb\n</function>",
        R"(||f({"s": "a", "x": "b"}))"},
       {"<function=f><parameter=s>\n</tool_call> </function> "
        "<parameter=x></parameter>.\n</parameter></function>",
        R"(||f({"s": "</tool_call> </function> <parameter=x></parameter>."}))"},
       {R"(<function=f><parameter=env>{"a": "</parameter></function>"}</parameter></function>)",
        R"(||f({"env": {"a": "</parameter></function>"}}))"}});
  Expect(RulesFor("glm47"), {{"<tool_call>f<arg_key>s</arg_key><arg_value>todo.md<arg_key>n</"
                              "arg_key><arg_value>2</tool_call>",
                              kBoth},
                             {"<tool_call>f<arg_key>s</arg_key><arg_value></tool_call></"
                              "arg_value></arg_value></tool_call>",
                              R"(||f({"s": "</tool_call></arg_value>"}))"}});
}

TEST(AnswerParserTest, ValuesMayBeInAnySyntax) {
  Expect(
      RulesFor("hermes"),
      {{"<tool_call>{'name': 'f', 'arguments': {'a': None, 'c': [True, (1, 'it\\'s'),],}}",
        R"(||f({"a": null, "c": [true, [1, "it's"]]}))"},
       {"<tool_call>{\"name\": \"f\", \"arguments\": {\"s\": \"a\n\tb\"}}",
        R"(||f({"s": "a\n\tb"}))"},
       {R"(<tool_call>{"name": "f", "arguments": {"s": "\d C:\users\apps \ud83d\ude00 \ud83d."}})",
        "||f({\"s\": \"\\\\d C:\\\\users\\\\apps 😀 \uFFFD.\"})"}});
  Expect(RulesFor("gemma4"),
         {{R"(<|tool_call>call:f{env:{"TZ": "UTC"},limit:None,s:New York,a b:12:30}<tool_call|>)",
           R"(||f({"env": {"TZ": "UTC"}, "limit": null, "s": "New York", "a b": "12:30"}))"}});
  Expect(
      RulesFor("pythonic"),
      {{R"([f(from='\x41\101\U0001F600', a=r"\n", c="""say "a" """, d=[-.5, +1, 007, 1.e3, null])])",
        R"(||f({"from": "AA😀", "a": "\\n", "c": "say \"a\" ", "d": [-0.5, 1, 7, 1.0e3, null]}))"}});
}

// Returns the JSON that `text` becomes as the tagged argument `key`.
std::string TaggedValue(std::string_view key, std::string_view text, AnswerRules rules = {}) {
  const ParsedAnswer answer =
      ParseAndCheck(RulesFor("glm47", std::move(rules)),
                    absl::StrCat("<tool_call>f<arg_key>", key, "</arg_key><arg_value>", text,
                                 "</arg_value></tool_call>"));
  const std::string& json = answer.calls.at(0).second;
  return json.substr(key.size() + 5, json.size() - key.size() - 6);
}

TEST(AnswerParserTest, TheSchemaDecidesTypes) {
  constexpr std::string_view kCases[][3] = {
      {"s", " 1", R"(" 1")"},
      {"s", "None", R"("None")"},
      {"t", "[1]", R"("[1]")"},
      {"n", " 007 ", "7"},
      {"n", "many", R"("many")"},
      {"b", "True", "true"},
      {"b", "0", "false"},
      {"n", "1e99999999999999999999", "1e99999999999999999999"},
      {"limit", "None", "null"},
      {"note", "None", "null"},
      {"note", "12", R"("12")"},
      {"id", "12", "12"},
      {"id", "1.5", R"("1.5")"},
      {"id", "007", R"("007")"},
      {"e", " 1", R"("1")"},
      {"e", "2", "2"},
      {"e", "None", R"("None")"},
      {"any", "[1, 'a']", R"([1, "a"])"},
      {"any", "[INFO]", R"("[INFO]")"},
      {"any", "+49", R"("+49")"},
      {"maybe", "[a", R"("[a")"},
      {"env", "{'a': 1}", R"({"a": "1"})"}};
  for (const auto& [key, text, json] : kCases) EXPECT_EQ(TaggedValue(key, text), json) << key;
  Expect(
      RulesFor("llama3_json"),
      {{R"({"name": "f", "parameters": {"s": 80, "t": null, "list": "[{\"n\": \"2\"}]", "id": "3"}})",
        R"(||f({"s": "80", "t": null, "list": [{"n": 2}], "id": "3"}))"}});
}

TEST(AnswerParserTest, ACallInReasoningCountsOnlyIfTheReasoningDoesNotGoOn) {
  Expect(RulesFor("hermes"),
         {{"<think>\nSaving now.\n<tool_call>{\"name\": \"f\"}</tool_call>", "Saving now.||f({})"},
          {"<think>a<tool_call>{\"name\": \"f\"}</tool_call>\n</think>\n", "a||f({})"},
          {R"(<think><tool_call>{"name": "f"}</tool_call> No.</think>b)",
           R"(<tool_call>{"name": "f"}</tool_call> No.|b|)"},
          {R"(<think>a <tool_call>{"</think>b)", R"(a <tool_call>{"|b|)"},
          {"<think>a <tool_call>{1} b", "a <tool_call>{1} b||"}});
  Expect(RulesFor("qwen3_coder", {.starts_in_reasoning = true}),
         {{"a\n<function=f></function>", "a||f({})"}, {"<think>a</think></think>b", "a|b|"}});
  Expect(RulesFor("hermes"),
         {{R"(<think><tool_call>{"name": "f"})", R"(<tool_call>{"name": "f"}||)"}},
         /*cut_short=*/true);
}

TEST(AnswerParserTest, GemmaMayReasonAtAnyPoint) {
  AnswerRules rules = RulesFor("gemma4");
  Expect(rules, {{"a<|channel>thought\nb<channel|>c<channel|>", "b|ac|"}});
  rules.unprompted_reasoning = std::exchange(rules.format.reasoning, nullptr);
  Expect(rules, {{"<|channel>thought\nb<channel|>c", "b|c|"}});
  rules.has_output_format = true;
  Expect(rules, {{"<|channel>thought\nb<channel|>c", nullptr}});
}

TEST(AnswerParserTest, AnUnfinishedCallDoesNotLookComplete) {
  Expect(RulesFor("hermes"),
         {{R"(<tool_call>{"name": "f", "arguments": {"s": "a)", R"(||f({"s": "a)"},
          {R"(<tool_call>{"name": "f", "arguments": {"s": "a")", R"(||f({"s": "a")"},
          {R"(<tool_call>{"name": "f", "arguments": {"s": "say "a" <tool_call>{"name": "f"})",
           R"(|a" <tool_call>{"name": "f"}|f({"s": "say ")"}});
  Expect(RulesFor("pythonic"), {{"[f(s=a n=2)]", R"(|)]|f({"s": )"}});
  Expect(RulesFor("qwen3_coder"),
         {{"<function=f><parameter=s>some text", R"(||f({"s": "some text)"}});
  Expect(RulesFor("glm47"),
         {{"<tool_call>f<arg_key>s</arg_key><arg_value>some text</arg_value>",
           R"(||f({"s": "some text)"},
          {"<tool_call>f<arg_key>s", nullptr},
          {"<tool_call>f</tool_call><tool_call>f<arg_key>n</arg_key><arg_value>1",
           R"(||f({})f({"n": )"}},
         /*cut_short=*/true);
}

TEST(AnswerParserTest, AConstrainedAnswerHasCallsOnlyWhereItsGrammarDoes) {
  const auto strict = [](std::string_view tools) {
    AnswerRules rules = RulesFor(tools);
    rules.tools[0].strict = true;
    return rules;
  };
  Expect(strict("qwen3_coder"), {{"<function=f>\n</function>", nullptr},
                                 {"<think><tool_call>\n<function=f>\n</function>",
                                  "<tool_call>\n<function=f>\n</function>||"},
                                 {"<tool_call>\n<function=f>\n<parameter=s>\na\n<parameter=n>\n</"
                                  "parameter>\n</function>\n</tool_call><function=f></function>",
                                  R"(|<function=f></function>|f({"s": "a\n<parameter=n>"}))"}});
  Expect(strict("hermes"), {{R"({"name": "f", "arguments": {}})", nullptr}});
  Expect(strict("llama3_json"), {{R"(</think>{"name": "f", "parameters": {}})", nullptr},
                                 {R"(a<|python_tag|>{"name": "f", "parameters": {}})", nullptr}});
  Expect(strict("pythonic"), {{" [ f(n=1)]", nullptr}, {"[f(n=1), f()]", R"(||f({"n": 1})f({}))"}});
  Expect(strict("mistral"), {{R"([TOOL_CALLS][{"name": "f", "arguments": {}}], {"name": "f"})",
                              R"(|{"name": "f"}|f({}))"}});
  Expect(
      RulesFor("hermes", {.has_output_format = true}),
      {{"\"<tool_call>\n{\"name\": \"f\", \"arguments\": {}}\"", nullptr}, {"</think>", nullptr}});
  Expect(RulesFor("llama3_json", {.has_output_format = true}), {{R"({"name": "f"})", nullptr}});
  EXPECT_EQ(TaggedValue("note", "None", {.must_call = true}), R"("None")");
  EXPECT_EQ(TaggedValue("note", "null", {.must_call = true}), "null");
}

TEST(AnswerParserTest, StreamsOutputAsSoonAsItIsCertain) {
  const auto first_parts = [](std::string_view tools, std::string_view text) {
    return AnswerParser(std::make_shared<const AnswerRules>(RulesFor(tools)))
        .Add(text, /*last=*/false);
  };
  EXPECT_EQ(first_parts("hermes", "<think>\na </th").reasoning, "a");
  EXPECT_EQ(first_parts("hermes", "<think>In <tool_call> tags.").reasoning, "In <tool_call> tags.");
  EXPECT_EQ(first_parts("llama3_json", R"({"age": 1)").content, R"({"age": 1)");
  for (const auto& [tools, start] :
       {std::pair{"hermes", R"(<tool_call>{"name": "f", "arguments": {"s": ")"},
        {"llama3_json", R"({"name": "f", "parameters": {"s": ")"},
        {"mistral", R"([TOOL_CALLS]f[ARGS]{"s": ")"},
        {"glm47", "<tool_call>f<arg_key>note</arg_key><arg_value>"},
        {"qwen3_coder", "<function=f><parameter=any>\n"},
        {"qwen3_coder", "<function=f><parameter=list>\n[{\"s\": \""},
        {"gemma4", R"(<|tool_call>call:f{s:<|"|>)"},
        {"pythonic", "[f(s='"}}) {
    EXPECT_THAT(first_parts(tools, absl::StrCat(start, "Once upon")).calls.at(0).arguments,
                EndsWith("\"Once upon"));
  }
}

// Quadratic time or unbounded recursion would run into the test's time limit, or overflow its
// stack.
TEST(AnswerParserTest, LongAndDeepInputsAreCheap) {
  const auto repeated = [](std::string text, std::string_view part) {
    while (text.size() < 100'000) text += part;
    return text;
  };
  EXPECT_THAT(Parse(RulesFor("pythonic"), repeated("[f(any=", "[")),
              EndsWith(absl::StrCat("f({\"any\": ", std::string(kMaxJsonDepth - 1, '['))));
  for (const char* part : {"<tool_call>{\"a\": [", "<tool_call>", " ", "</parameter> ", "1"}) {
    for (const char* start : {"", "<think>", "<function=f><parameter=id>"})
      ParseAndCheck(RulesFor("qwen3_coder"), repeated(start, part));
  }
}

TEST(AnswerFormatTest, TemplatesAndVllmsNamesChooseFormats) {
  const auto chosen = [](std::string_view name, std::string_view chat_template) {
    return Unwrap(ChooseAnswerFormat(name, "none", chat_template)).tools->name;
  };
  EXPECT_EQ(chosen("auto", "ipython [func_name1(a=1)]"), "pythonic");
  EXPECT_EQ(chosen("llama4_pythonic", ""), "pythonic");
  EXPECT_EQ(chosen("qwen3_json", ""), "hermes");
  EXPECT_THAT(ChooseAnswerFormat("kimi_k2", "none", ""), FailsWith("use one of"));
}

}  // namespace
}  // namespace shardwell
