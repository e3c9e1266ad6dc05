// A small vocabulary, and grammars of any size, for this package's tests.
#ifndef SHARDWELL_TEXT_GRAMMAR_TEST_GRAMMARS_H_
#define SHARDWELL_TEXT_GRAMMAR_TEST_GRAMMARS_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/testing/testing.h"
#include "text/grammar/answer_grammar.h"
#include "text/grammar/grammar.h"

namespace shardwell {

// Returns a vocabulary in which a byte's id is its value, and 0 is the stop token.
inline GrammarCompiler::Vocabulary ByteVocabulary() {
  GrammarCompiler::Vocabulary vocabulary{.tokens = {""}, .stop_tokens = {0}};
  for (int byte = 1; byte < 256; ++byte) vocabulary.tokens.emplace_back(1, static_cast<char>(byte));
  for (const char* token : {",\"", "\":", "><", "\n<", "  "}) vocabulary.tokens.emplace_back(token);
  return vocabulary;
}

// Returns the schema of an object with `count` properties, whose names start with `prefix`.
inline std::string ObjectSchema(int count, bool required, std::string_view prefix = "p") {
  std::vector<std::string> names;
  std::vector<std::string> properties;
  for (int i = 0; i < count; ++i) {
    names.push_back(absl::StrCat("\"", prefix, i, "\""));
    properties.push_back(
        absl::StrCat(names.back(), R"(:{"type":")", i % 2 == 0 ? "string" : "integer", "\"}"));
  }
  return absl::StrCat(R"({"properties":{)", absl::StrJoin(properties, ","), R"(},"required":[)",
                      required ? absl::StrJoin(names, ",") : "", "]}");
}

inline GrammarSource SchemaSource(const std::string& schema) {
  return Unwrap(DescribeAnswer({.json_schema = schema}, {}));
}

inline GrammarSource RegexSource(const std::string& regex) {
  return Unwrap(DescribeAnswer({.regex = regex}, {}));
}

// Returns the grammar of calls to `count` strict tools, each with `parameters` optional ones.
inline GrammarSource ToolsSource(std::string_view format, bool must_call, int count,
                                 int parameters) {
  AnswerRules rules{.format = Unwrap(ChooseAnswerFormat(format, "none", "")),
                    .must_call = must_call};
  for (int i = 0; i < count; ++i) {
    const std::string name = absl::StrCat("f", i);
    rules.tools.push_back({name, ObjectSchema(parameters, false, name + "_"), /*strict=*/true});
  }
  return Unwrap(DescribeAnswer({}, rules));
}

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_GRAMMAR_TEST_GRAMMARS_H_
