// Most regular expressions become rules, part by part, which unlike an automaton cannot grow
// exponentially. Rules cannot express assertions, and are slow to compile for a class such as
// \p{L}.
#include "text/grammar/regex_grammar.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "text/grammar/regex.h"
#include "text/grammar/regex_dfa.h"

namespace shardwell::grammar {
namespace {

using Kind = Regex::Kind;

// Returns whether rules can express `regex`. The flags say whether it is sure to be at the start
// and at the end of the text, where an anchor means nothing.
bool SuitsRules(const Regex& regex, bool at_start, bool at_end) {
  constexpr size_t kMaxRanges = 32;
  if (regex.kind == Kind::kStart) return at_start;
  if (regex.kind == Kind::kEnd) return at_end;
  if (regex.kind == Kind::kLookahead || regex.kind == Kind::kWordBoundary) return false;
  for (size_t i = 0; i < regex.parts.size(); ++i) {
    const bool is_sequence = regex.kind == Kind::kSequence;
    const bool is_first = regex.kind == Kind::kChoice || (is_sequence && i == 0);
    const bool is_last =
        regex.kind == Kind::kChoice || (is_sequence && i + 1 == regex.parts.size());
    if (!SuitsRules(regex.parts[i], at_start && is_first, at_end && is_last)) return false;
  }
  return regex.characters.ranges().size() <= kMaxRanges;
}

// Appends the symbols for `regex` to `sequence`.
void AddSymbols(const Regex& regex, EbnfBuilder& grammar, Sequence& sequence) {
  if (regex.kind == Kind::kCharacter) {
    std::vector<CharSet::Range> others = regex.characters.Complement().ranges();
    others.emplace_back(kFirstSurrogate, kLastSurrogate);
    const CharSet characters = CharSet(std::move(others)).Complement();
    sequence.push_back(characters.ranges().empty() ? grammar.Rule() : Symbol::OneOf(characters));
  } else if (regex.kind == Kind::kSequence) {
    for (const Regex& part : regex.parts) AddSymbols(part, grammar, sequence);
  } else if (!regex.parts.empty()) {
    std::vector<Sequence> alternatives;
    for (const Regex& part : regex.parts) AddSymbols(part, grammar, alternatives.emplace_back());
    const Symbol rule = grammar.Rule(std::move(alternatives));
    sequence.push_back(regex.kind == Kind::kRepeat ? rule.Repeated(regex.min, regex.max) : rule);
  }
}

}  // namespace

absl::StatusOr<std::string> RegexToEbnf(std::string_view pattern, NamedAutomata& automata) {
  ASSIGN_OR_RETURN(Regex regex, ParseRegex(pattern, /*dot_matches_all=*/true));
  EbnfBuilder grammar(automata);
  Sequence whole;
  if (SuitsRules(regex, /*at_start=*/true, /*at_end=*/true)) {
    AddSymbols(regex, grammar, whole);
  } else {
    const Regex anchored{.parts = {{.kind = Kind::kStart}, std::move(regex), {.kind = Kind::kEnd}}};
    ASSIGN_OR_RETURN(const DfaPtr dfa, SearchDfa(anchored));
    ASSIGN_OR_RETURN(whole.emplace_back(), grammar.Text({.dfa = dfa, .followed_by = {}}));
  }
  const Symbol root = grammar.Rule({std::move(whole)});
  if (!grammar.MatchesAnything(root)) return Invalid("no text matches it");
  return grammar.Print(root);
}

}  // namespace shardwell::grammar
