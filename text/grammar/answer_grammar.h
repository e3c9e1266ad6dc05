// Gathers what decides the grammar of an answer: a request's output format and its tools.
#ifndef SHARDWELL_TEXT_GRAMMAR_ANSWER_GRAMMAR_H_
#define SHARDWELL_TEXT_GRAMMAR_ANSWER_GRAMMAR_H_

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/sha256.h"
#include "text/answer/answer_format.h"

namespace shardwell {

// The limit on the total size of the schemas, patterns, grammars and choices for one answer.
inline constexpr size_t kMaxSchemaBytes = 256 << 10;

// The structured output that a request asks for. At most one member is set.
struct OutputFormat {
  std::optional<std::string> json_schema;
  std::optional<std::string> regex;
  std::vector<std::string> choices;
  // A context-free grammar, in EBNF or in Lark's syntax.
  std::optional<std::string> grammar;

  bool empty() const { return !json_schema && !regex && choices.empty() && !grammar; }
};

// The input of GrammarCompiler.
struct GrammarSource {
  OutputFormat output;
  AnswerRules rules;

  // Returns a digest of all that the grammar depends on.
  Digest Key() const;
  // Returns about how much memory the source takes.
  size_t Bytes() const;
};

// Returns the source of the answer's grammar, or fails if it is too large. Whether its schemas can
// be enforced is found out when it is compiled. The answer must be constrained.
absl::StatusOr<GrammarSource> DescribeAnswer(const OutputFormat& output, const AnswerRules& rules);

}  // namespace shardwell

#endif  // SHARDWELL_TEXT_GRAMMAR_ANSWER_GRAMMAR_H_
