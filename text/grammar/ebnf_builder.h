// Collects the rules of a context-free grammar, and prints them in xgrammar's EBNF.
#ifndef SHARDWELL_TEXT_GRAMMAR_EBNF_BUILDER_H_
#define SHARDWELL_TEXT_GRAMMAR_EBNF_BUILDER_H_

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "text/grammar/char_set.h"
#include "text/grammar/text_automaton.h"

namespace shardwell::grammar {

// The automata that match rules, by the names of those rules.
using NamedAutomata = std::map<std::string, TextAutomaton, std::less<>>;

// An element of a sequence: a terminal, or a rule and how often it is repeated.
struct Symbol {
  static Symbol Literal(std::string_view text);
  static Symbol OneOf(const CharSet& characters);

  // Returns this rule, repeated `min_count` to `max_count` times.
  Symbol Repeated(int min_count, int max_count) const { return {"", rule, min_count, max_count}; }

  // The terminal as EBNF writes it. It is empty for a rule.
  std::string terminal;
  int rule = -1;
  int min = 1;
  int max = 1;
};

using Sequence = std::vector<Symbol>;

// A rule may match nothing, as that for a property with contradictory bounds does. Such a rule is
// left out with all that needs it, so that every start of an output can be completed.
class EbnfBuilder {
 public:
  // `automata` receives those that the printed grammar uses.
  explicit EbnfBuilder(NamedAutomata& automata) : used_automata_(automata) {}

  // Returns a new rule, which matches any of `alternatives` and of those that are added later.
  Symbol Rule(std::vector<Sequence> alternatives = {});
  void Add(const Symbol& rule, Sequence alternative);
  // Returns a rule for the texts of `form`. Equal forms share one.
  absl::StatusOr<Symbol> Text(const TextForm& form);

  // Returns whether `rule` matches any text. No alternative may be added later to a rule that
  // exists.
  bool MatchesAnything(const Symbol& rule);
  // Returns the grammar whose root is `root`, which must match something.
  std::string Print(const Symbol& root);

 private:
  // Decides for each rule that is new since the last call whether it matches anything.
  void FindProductiveRules();
  bool IsProductive(const Symbol& symbol) const {
    return symbol.rule < 0 || symbol.min == 0 || productive_[symbol.rule];
  }

  NamedAutomata& used_automata_;
  // The alternatives of each rule.
  std::vector<std::vector<Sequence>> rules_;
  std::vector<bool> productive_;
  NamedAutomata automata_;
  std::map<Digest, Symbol> texts_;
};

}  // namespace shardwell::grammar

#endif  // SHARDWELL_TEXT_GRAMMAR_EBNF_BUILDER_H_
