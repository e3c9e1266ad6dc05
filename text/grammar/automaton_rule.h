// Lets a TextAutomaton match a rule of a grammar, through
// third_party/xgrammar_edits/external_rules.txt.
#ifndef SHARDWELL_TEXT_GRAMMAR_AUTOMATON_RULE_H_
#define SHARDWELL_TEXT_GRAMMAR_AUTOMATON_RULE_H_

#include <xgrammar/xgrammar.h>

#include <memory>

#include "text/grammar/text_automaton.h"

namespace shardwell::grammar {

// Finds which tokens an automaton can read from a position, and caches that for all grammars of one
// vocabulary. The cache takes 256 bytes for each token, but at least 1 MiB and at most 32.
// Thread-safe.
class TokenScanner;
std::shared_ptr<TokenScanner> MakeTokenScanner(xgrammar::TokenizerInfo tokenizer);

// Returns a rule that matches the texts of `automaton`, except the empty one.
std::shared_ptr<const xgrammar::ExternalRule> MakeAutomatonRule(
    TextAutomaton automaton, std::shared_ptr<TokenScanner> scanner);

}  // namespace shardwell::grammar

#endif  // SHARDWELL_TEXT_GRAMMAR_AUTOMATON_RULE_H_
