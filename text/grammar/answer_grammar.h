// Turns a request's output format and tools into the source of a grammar: an xgrammar structural
// tag, which is a JSON description of the allowed text.
#ifndef SHARDWELL_TEXT_GRAMMAR_ANSWER_GRAMMAR_H_
#define SHARDWELL_TEXT_GRAMMAR_ANSWER_GRAMMAR_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "text/answer/answer_format.h"

namespace shardwell {

// The longest run of white space that is allowed between JSON tokens. It leaves room to indent.
inline constexpr int kMaxJsonSpaces = 24;

// The structured output that a request asks for. At most one member is set.
struct OutputFormat {
  std::optional<std::string> json_schema;
  std::optional<std::string> regex;
  std::vector<std::string> choices;
  // A context-free grammar in EBNF.
  std::optional<std::string> grammar;

  bool empty() const { return !json_schema && !regex && choices.empty() && !grammar; }
};

// The input of GrammarCompiler.
struct GrammarSource {
  // The structural tag for the whole answer.
  std::string tag;
  // A structural tag for each schema or pattern in `tag` that xgrammar must enforce in full.
  std::vector<std::string> strict_parts;
};

// Returns whether the answer is constrained by an output format, a forced call, a strict tool or a
// tool that it must not call.
bool NeedsGrammar(const OutputFormat& output, const AnswerRules& rules);

// Returns the grammar of the whole answer, including its reasoning and tool calls. Fails if a
// schema or pattern is invalid, too large or cannot be enforced. Requires NeedsGrammar().
absl::StatusOr<GrammarSource> DescribeAnswer(const OutputFormat& output, const AnswerRules& rules);

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_GRAMMAR_ANSWER_GRAMMAR_H_
