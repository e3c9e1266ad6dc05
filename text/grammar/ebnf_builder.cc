// Prunes and prints a grammar, in time that is linear in its size.
#include "text/grammar/ebnf_builder.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/status.h"

namespace shardwell::grammar {
namespace {

std::string PrintSymbol(const Symbol& symbol) {
  if (symbol.rule < 0) return symbol.terminal;
  if (symbol.min == 1 && symbol.max == 1) return absl::StrCat("r", symbol.rule);
  return absl::StrCat("r", symbol.rule, "{", symbol.min, ",",
                      symbol.max == kUnbounded ? "" : absl::StrCat(symbol.max), "}");
}

}  // namespace

Symbol Symbol::Literal(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\' || static_cast<unsigned char>(c) < ' ') {
      absl::StrAppendFormat(&quoted, "\\u%04x", c);
    } else {
      quoted += c;
    }
  }
  return {quoted + '"'};
}

Symbol Symbol::OneOf(const CharSet& characters) {
  std::string text = "[";
  for (const auto& [first, last] : characters.ranges())
    absl::StrAppendFormat(&text, "\\U%08x-\\U%08x", uint32_t{first}, uint32_t{last});
  return {text + "]"};
}

Symbol EbnfBuilder::Rule(std::vector<Sequence> alternatives) {
  rules_.push_back(std::move(alternatives));
  return {.rule = static_cast<int>(rules_.size()) - 1};
}

void EbnfBuilder::Add(const Symbol& rule, Sequence alternative) {
  rules_[rule.rule].push_back(std::move(alternative));
}

absl::StatusOr<Symbol> EbnfBuilder::Text(const TextForm& form) {
  const Digest digest = form.FullDigest();
  if (const auto known = texts_.find(digest); known != texts_.end()) return known->second;
  ASSIGN_OR_RETURN(TextAutomaton automaton, TextAutomaton::Make(form));
  const Symbol rule = Rule();
  if (automaton.CanFinish({})) {
    if (automaton.CanEnd({})) Add(rule, {});
    // No rule of a user's grammar has such a name by chance.
    const std::string name = absl::StrCat("text-", ToHex(digest));
    Add(rule, {Symbol{name}});
    automata_.emplace(name, std::move(automaton));
  }
  return texts_[digest] = rule;
}

bool EbnfBuilder::MatchesAnything(const Symbol& rule) {
  FindProductiveRules();
  return IsProductive(rule);
}

void EbnfBuilder::FindProductiveRules() {
  const auto first_new = static_cast<int>(productive_.size());
  productive_.resize(rules_.size());
  // For each alternative, its rule and the number of its symbols that are not known to match.
  std::vector<std::pair<int, int>> alternatives;
  std::multimap<int, size_t> waiting_for_rule;
  std::vector<int> found;
  for (int rule = first_new; rule < std::ssize(rules_); ++rule) {
    for (const Sequence& sequence : rules_[rule]) {
      int unknown = 0;
      for (const Symbol& symbol : sequence) {
        if (IsProductive(symbol)) continue;
        waiting_for_rule.emplace(symbol.rule, alternatives.size());
        ++unknown;
      }
      alternatives.emplace_back(rule, unknown);
      if (unknown == 0) found.push_back(rule);
    }
  }
  while (!found.empty()) {
    const int rule = found.back();
    found.pop_back();
    if (productive_[rule]) continue;
    productive_[rule] = true;
    for (auto [it, end] = waiting_for_rule.equal_range(rule); it != end; ++it) {
      auto& [waiting_rule, unknown] = alternatives[it->second];
      if (--unknown == 0) found.push_back(waiting_rule);
    }
  }
}

std::string EbnfBuilder::Print(const Symbol& root) {
  FindProductiveRules();
  std::string text = absl::StrCat("root ::= ", PrintSymbol(root), "\n");
  std::vector<bool> is_queued(rules_.size());
  std::vector<int> queue = {root.rule};
  is_queued[root.rule] = true;
  for (size_t i = 0; i < queue.size(); ++i) {
    absl::StrAppend(&text, "r", queue[i]);
    std::string_view separator = " ::=";
    for (const Sequence& sequence : rules_[queue[i]]) {
      if (!std::ranges::all_of(sequence, [&](const Symbol& one) { return IsProductive(one); }))
        continue;
      text += std::exchange(separator, " |");
      const size_t start = text.size();
      for (const Symbol& symbol : sequence) {
        if (symbol.rule >= 0 && (!productive_[symbol.rule] || symbol.max == 0)) continue;
        absl::StrAppend(&text, " ", PrintSymbol(symbol));
        if (symbol.rule < 0 || is_queued[symbol.rule]) continue;
        is_queued[symbol.rule] = true;
        queue.push_back(symbol.rule);
      }
      if (text.size() == start) text += " \"\"";
    }
    text += '\n';
  }
  // Such a rule's body is never matched. It has the form that xgrammar's edit asks for.
  for (const auto& [name, automaton] : automata_)
    absl::StrAppend(&text, name, R"( ::= "\u0001" )", name, R"( | "\u0002")", "\n");
  used_automata_.merge(automata_);
  return text;
}

}  // namespace shardwell::grammar
