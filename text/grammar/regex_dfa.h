// Turns a regular expression into a deterministic automaton.
#ifndef SHARDWELL_TEXT_GRAMMAR_REGEX_DFA_H_
#define SHARDWELL_TEXT_GRAMMAR_REGEX_DFA_H_

#include "absl/status/statusor.h"
#include "text/grammar/dfa.h"
#include "text/grammar/regex.h"

namespace shardwell::grammar {

// Returns the automaton for the texts in which a search finds `regex`. Fails if it is too large.
absl::StatusOr<DfaPtr> SearchDfa(const Regex& regex);

}  // namespace shardwell::grammar

#endif  // SHARDWELL_TEXT_GRAMMAR_REGEX_DFA_H_
