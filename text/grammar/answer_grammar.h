// What an answer may be, in the terms of xgrammar's structural tags.
#ifndef SHARDWELL_TEXT_GRAMMAR_ANSWER_GRAMMAR_H_
#define SHARDWELL_TEXT_GRAMMAR_ANSWER_GRAMMAR_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "text/answer/answer_format.h"

namespace shardwell {

// A run of white space between the parts of JSON. It leaves room to indent.
inline constexpr int kMaxJsonSpaces = 24;

// At most one is set.
struct OutputFormat {
  std::optional<std::string> json_schema;
  std::optional<std::string> regex;
  std::vector<std::string> choices;

  bool empty() const { return !json_schema && !regex && choices.empty(); }
};

struct GrammarSource {
  std::string tag;
  // The parts of it that xgrammar must enforce in full.
  std::vector<std::string> strict_parts;
};

// Whether an answer is held to anything.
bool NeedsGrammar(const OutputFormat& output, const AnswerRules& rules);
absl::StatusOr<GrammarSource> DescribeAnswer(const OutputFormat& output, const AnswerRules& rules);

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_GRAMMAR_ANSWER_GRAMMAR_H_
