// Turns the source of a grammar into an xgrammar structural tag, which is a JSON description of the
// allowed text.
#ifndef SHARDWELL_TEXT_GRAMMAR_ANSWER_TAG_H_
#define SHARDWELL_TEXT_GRAMMAR_ANSWER_TAG_H_

#include <string>

#include "absl/status/statusor.h"
#include "text/grammar/answer_grammar.h"
#include "text/grammar/ebnf_builder.h"

namespace shardwell::grammar {

struct AnswerTag {
  std::string json;
  // The automata that match some of its rules.
  NamedAutomata automata;
};

// Returns the tag for the whole answer, including its reasoning and tool calls. Fails if a schema,
// pattern or grammar is invalid or cannot be enforced. It may take long, so run it under a meter.
absl::StatusOr<AnswerTag> BuildAnswerTag(const GrammarSource& source);

}  // namespace shardwell::grammar

#endif  // SHARDWELL_TEXT_GRAMMAR_ANSWER_TAG_H_
