// Chains a rule for each place in a list. The punctuation has rules of its own, so that no mask
// needs to look into all the members that may come next.
#include "text/grammar/list_rules.h"

#include <algorithm>
#include <bit>
#include <map>
#include <utility>
#include <vector>

namespace shardwell::grammar {
namespace {

// Adds to `after` the rest of a list that has `count` entries, and goes on with any number of
// `entry`.
void AddRepeats(const ListRules& list, const Symbol& after, int count, const Symbol& entry) {
  const Symbol further = list.grammar.Rule({{list.brackets.separator, entry}});
  const int most = list.max_size == kUnbounded ? kUnbounded : list.max_size - count;
  list.grammar.Add(
      after, {further.Repeated(std::max(list.min_size - count, 0), most), list.brackets.close});
}

}  // namespace

void ListRules::AddMembers(std::span<const Member> members,
                           const std::optional<Symbol>& other) const {
  int required_left = static_cast<int>(std::ranges::count_if(members, &Member::is_required));
  // Members are counted only for a bound that could be broken.
  ListRules list = *this;
  if (min_size <= required_left) list.min_size = 0;
  if (!other && max_size >= std::ssize(members)) list.max_size = kUnbounded;
  if (list.min_size == 0 && required_left == 0) grammar.Add(rule, {brackets.empty});
  if (max_size == 0) return;
  // For each count of the members so far, the rule for the rest of an object that has a further
  // one.
  std::map<int, Symbol> rests = {{0, grammar.Rule()}};
  grammar.Add(rule, {brackets.open, rests[0]});
  for (const Member& member : members) {
    required_left -= member.is_required ? 1 : 0;
    std::map<int, Symbol> next_rests;
    const auto next_rest = [&](int count) {
      const auto [entry, is_new] = next_rests.try_emplace(count);
      if (is_new) entry->second = grammar.Rule();
      return entry->second;
    };
    for (const auto& [count, rest] : rests) {
      const int new_count =
          list.max_size == kUnbounded ? std::min(count + 1, list.min_size) : count + 1;
      const Symbol after = grammar.Rule();
      if (new_count < list.max_size) grammar.Add(after, {brackets.separator, next_rest(new_count)});
      if (required_left == 0 && new_count >= list.min_size) grammar.Add(after, {brackets.close});
      grammar.Add(rest, {member.rule, after});
      if (!member.is_required) grammar.Add(rest, {next_rest(count)});
    }
    rests = std::move(next_rests);
  }
  for (const auto& [count, rest] : rests) {
    if (!other || (count + 1 < list.min_size && list.min_size <= std::ssize(members) + 1)) continue;
    const Symbol after = grammar.Rule();
    grammar.Add(rest, {*other, after});
    AddRepeats(list, after, count + 1, *other);
  }
}

void ListRules::AddItems(std::span<const Symbol> prefix, const Symbol& rest) const {
  if (min_size == 0) grammar.Add(rule, {brackets.empty});
  if (max_size == 0) return;
  // This is the rule for what follows `count` items.
  Symbol after = grammar.Rule();
  grammar.Add(rule, {brackets.open, prefix.empty() ? rest : prefix[0], after});
  int count = 1;
  for (; count < std::ssize(prefix) && count < max_size; ++count) {
    if (count >= min_size) grammar.Add(after, {brackets.close});
    const Symbol next = grammar.Rule();
    grammar.Add(after, {brackets.separator, prefix[count], next});
    after = next;
  }
  AddRepeats(*this, after, count, rest);
}

void ListRules::AddUniqueItems(std::span<const Symbol> values) const {
  if (min_size == 0) grammar.Add(rule, {brackets.empty});
  // For each set of values, as bits, the rule for what follows once the array has them.
  std::vector<Symbol> after(size_t{1} << values.size());
  for (Symbol& one : after) one = grammar.Rule();
  for (size_t used = 0; used < after.size(); ++used) {
    const int count = std::popcount(used);
    if (count >= min_size) grammar.Add(after[used], {brackets.close});
    for (size_t i = 0; i < values.size() && count < max_size; ++i) {
      const size_t with_value = used | size_t{1} << i;
      if (with_value == used) continue;
      grammar.Add(used == 0 ? rule : after[used],
                  {used == 0 ? brackets.open : brackets.separator, values[i], after[with_value]});
    }
  }
}

}  // namespace shardwell::grammar
