// Builds the rules for the members of an object and the items of an array, given a rule for each.
#ifndef SHARDWELL_TEXT_GRAMMAR_LIST_RULES_H_
#define SHARDWELL_TEXT_GRAMMAR_LIST_RULES_H_

#include <optional>
#include <span>

#include "text/grammar/ebnf_builder.h"
#include "text/grammar/value_spelling.h"

namespace shardwell::grammar {

// A member that an object may have, as a rule for its key and value.
struct Member {
  Symbol rule;
  bool is_required = false;
};

// Each method adds alternatives to `rule`, for the lists that have `min_size` to `max_size`
// entries.
struct ListRules {
  // Adds the objects that have some of `members` in order, and then any number of `other`. Since
  // those may repeat a name, they count as one towards `min_size` if it can be reached so.
  void AddMembers(std::span<const Member> members, const std::optional<Symbol>& other) const;
  // Adds the arrays that start as `prefix` does, and go on with any number of `rest`.
  void AddItems(std::span<const Symbol> prefix, const Symbol& rest) const;
  // Adds the arrays that have each of `values` at most once. It makes a rule for each subset.
  void AddUniqueItems(std::span<const Symbol> values) const;

  EbnfBuilder& grammar;
  const Brackets& brackets;
  Symbol rule;
  int min_size;
  int max_size;
};

}  // namespace shardwell::grammar

#endif  // SHARDWELL_TEXT_GRAMMAR_LIST_RULES_H_
