// Builds the grammar for the texts that match a regular expression as a whole.
#ifndef SHARDWELL_TEXT_GRAMMAR_REGEX_GRAMMAR_H_
#define SHARDWELL_TEXT_GRAMMAR_REGEX_GRAMMAR_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "text/grammar/ebnf_builder.h"

namespace shardwell::grammar {

// Returns the grammar in EBNF, and adds the automata that it uses. `.` matches any character.
absl::StatusOr<std::string> RegexToEbnf(std::string_view pattern, NamedAutomata& automata);

}  // namespace shardwell::grammar

#endif  // SHARDWELL_TEXT_GRAMMAR_REGEX_GRAMMAR_H_
